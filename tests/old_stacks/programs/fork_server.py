"""Imports a framework once, then runs each case that stdin names in a fork, and answers with its exit status.

usage: python -m forcecpu fork_server.py FRAMEWORK
"""

import importlib
import json
import os
import runpy
import signal
import sys

from forcecpu.accounting import console

LIMIT_S = 400


def serve():
    """Returns only in a fork, with the case that it is to run."""
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    importlib.import_module(sys.argv[1])
    # The first message loads the logger, which takes as long as a case.
    console.info("serving")
    print(0, file=answers, flush=True)
    for line in sys.stdin:
        if not os.fork():
            answers.close()
            return json.loads(line)
        print(os.wait()[1], file=answers, flush=True)
    sys.exit()


case, folder = serve()
signal.alarm(LIMIT_S)
os.chdir(folder)
os.environ["FAKE_GPU_LOG"] = os.path.abspath("gpu.log")
os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
os.dup2(os.open("output", os.O_WRONLY | os.O_CREAT), 2)
os.dup2(2, 1)
sys.argv, sys.path[0] = [case], os.path.dirname(case)
runpy.run_path(case, run_name="__main__")
