"""Runs the programs in a folder, each as if it were the only one, and prints what became of them as JSON."""

import contextlib
import io
import json
import runpy
import sys
import threading
from pathlib import Path

import forcecpu

results = {}


def ending(arguments):
    results[arguments.thread.name]["error"] = f"{arguments.exc_type.__name__}: {arguments.exc_value}"


threading.excepthook = ending
for program in sorted(Path(sys.argv[1]).glob("*.py")):
    forcecpu.disable()
    forcecpu.enable()
    earlier = len(forcecpu.attempts())
    result = results[program.stem] = {"error": None}
    # In a thread, no handler of this file's is above the program.
    thread = threading.Thread(target=runpy.run_path, args=(str(program), None, "__main__"), name=program.stem)
    with contextlib.redirect_stdout(io.StringIO()) as output:
        thread.start()
        thread.join()
    result["output"] = output.getvalue().strip()
    result["told"] = any(getattr(attempt, "pretended", False) for attempt in forcecpu.attempts()[earlier:])
print(json.dumps(results))
