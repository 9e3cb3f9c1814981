"""Runs each `check_*` function of a program in a forked process, so that each starts with the GPU unused."""

import contextlib
import os
import sys
import traceback
import warnings

import torch

import forcecpu

VERSION = tuple(int(part) for part in torch.__version__.split(".")[:2])


def since(*version):
    """For API that older releases lack. The tests' own environments run every check."""
    return lambda check: check if version <= VERSION else None


def before(*version):
    return lambda check: check if version > VERSION else None


@contextlib.contextmanager
def raises(kind, *words):
    try:
        yield
    except kind as error:
        assert all(word in str(error) for word in words), error
    else:
        raise AssertionError(f"{kind} was not raised")


def logged(kind="allocation"):
    return [(attempt.api, attempt.bytes) for attempt in forcecpu.attempts() if attempt.kind == kind]


def shared(first, second):
    return first.data_ptr() == second.data_ptr()


def run_all(namespace):
    warnings.simplefilter("ignore")
    names = sys.argv[1:] or [name for name, check in namespace.items() if name.startswith("check_") and check]
    failed = []
    for name in names:
        pid = os.fork()
        if pid == 0:
            try:
                namespace[name]()
            except BaseException:
                traceback.print_exc(limit=-12)
                os._exit(1)
            os._exit(0)
        if os.waitpid(pid, 0)[1]:
            failed.append(name)
    print(f"{len(names) - len(failed)} of {len(names)} checks passed")
    sys.exit(f"failed: {', '.join(failed)}" if failed or not names else 0)
