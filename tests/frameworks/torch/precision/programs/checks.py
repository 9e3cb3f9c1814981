"""Runs a program's `check_*` functions in order, in one process, and prints each one's failure as JSON."""

import json
import sys
import traceback


def run(namespace):
    failures = {}
    for name, check in list(namespace.items()):
        if name.startswith("check_") and (len(sys.argv) == 1 or name in sys.argv):
            try:
                check()
                failures[name] = None
            except Exception:
                failures[name] = traceback.format_exc()
    print(json.dumps(failures))


def raises(kind, text, action):
    try:
        action()
    except kind as error:
        assert text in str(error), error
    else:
        raise AssertionError(f"no {kind.__name__} was raised")
