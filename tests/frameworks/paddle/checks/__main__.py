"""Runs the checks of the modules named, each in a fork of one process, because importing Paddle is slow.

usage: python checks RESULTS.json [--late] MODULE[.CHECK]...

A check is a function whose name starts with `check_`. RESULTS.json maps each to its output if it failed, or to null.
"""

import importlib
import json
import os
import signal
import sys
import tempfile
import traceback
from pathlib import Path

import paddle  # noqa: F401

LIMIT_S = 400


def failure_of(check):
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("w+") as output:
        child = os.fork()
        if child == 0:
            os.dup2(output.fileno(), 1)
            os.dup2(output.fileno(), 2)
            os.chdir(folder)
            # os._exit skips the finalisers that would remove a check's temporary files.
            tempfile.tempdir = folder
            signal.alarm(LIMIT_S)
            try:
                check()
            except BaseException:
                traceback.print_exc()
                sys.stderr.flush()
                os._exit(1)
            os._exit(0)
        status = os.waitpid(child, 0)[1]
        output.seek(0)
        return f"status {status}\n{output.read()[-4000:]}" if status else None


if "--late" in sys.argv:
    sys.argv.remove("--late")
    import forcecpu  # noqa: F401

results = {}
for wanted in sys.argv[2:]:
    module, _, only = wanted.partition(".")
    for name, check in vars(importlib.import_module(module)).items():
        if name.startswith("check_") and check and only in ("", name):
            results[f"{module}.{name}"] = failure_of(check)
Path(sys.argv[1]).write_text(json.dumps(results))
