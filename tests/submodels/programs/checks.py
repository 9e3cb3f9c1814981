"""Runs each of a program's checks in a child of its own, so that the framework is imported once."""

import json
import multiprocessing
import os
import re
import sys
import tempfile
from pathlib import Path


def run_all(namespace):
    """Prints, as JSON, each `check_*` function's exit status and what it wrote to stderr."""
    results = {}
    for name, check in list(namespace.items()):
        if name.startswith("check_") and (not sys.argv[1:] or name[6:] in sys.argv):
            with tempfile.TemporaryFile("w+") as stderr:
                child = multiprocessing.get_context("fork").Process(target=_run, args=(check, stderr.fileno()))
                child.start()
                child.join(300)
                child.kill()
                stderr.seek(0)
                results[name[6:]] = {"status": child.exitcode, "stderr": stderr.read(), "pid": child.pid}
    print(json.dumps(results))


def _run(check, stderr):
    os.dup2(stderr, 2)
    os.dup2(stderr, 1)
    check()


def names_in(program):
    return re.findall(r"^def check_(\w+)", Path(__file__).with_name(f"{program}.py").read_text(), re.MULTILINE)


def only(*names):
    return [word for name in names for word in ("--only", f"__main__.{name}")]
