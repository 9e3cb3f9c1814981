"""Runs each of several programs in a child of its own, so that torch is imported once. Prints those that fail.

usage: with-fake-gpu LOG python gpu_kernels.py fork_each.py SCRIPT...
"""

import multiprocessing
import runpy
import sys

# Many programs would import this, which takes longer than they do.
import torch._dynamo  # noqa: F401


def run(script):
    sys.argv, sys.stdout = [script], sys.stderr
    runpy.run_path(script, run_name="__main__")


for script in sys.argv[1:]:
    child = multiprocessing.get_context("fork").Process(target=run, args=(script,), name=script)
    child.start()
    child.join(120)
    if child.exitcode != 0:
        child.kill()
        print(script, flush=True)
