"""Runs a few lines of code that ask questions, with this file in the part of a framework's wrappers."""

import argparse
import contextlib
import functools
import itertools
import logging
import os
import sys
import textwrap
import threading
import unittest

import pytest

import forcecpu
from forcecpu.accounting import policy
from forcecpu.introspection import frames
from forcecpu.queries import answers

NUMBERS = itertools.count()


@pytest.fixture(scope="module", autouse=True)
def enabled():
    frames.owners[__file__] = frames.OURS
    forcecpu.enable("redirect", quiet=True)
    yield
    forcecpu.disable()
    del frames.owners[__file__]


def unreadable():
    """A function that the reader cannot look into, as a compiled one is."""
    return functools.partial(lambda *arguments, **keywords: True)


class Program:
    def __init__(self):
        # A program commits itself to one kind of device, so each has its own.
        self.device = f"gpu{next(NUMBERS)}"
        self.given = []

    def ask(self, question, *arguments):
        self.given.append(question("torch", "question", self.device, *arguments))
        return self.given[-1]

    def tensor(self, on_gpu):
        def answer(truth, gpu_answer):
            return property(lambda _: self.ask(answers.answer_for_gpu_tensor, truth, gpu_answer) if on_gpu else truth)

        members = {name: staticmethod(unreadable()) for name in ("cpu", "cuda", "float", "numpy", "relu", "new_zeros")}
        members.update(is_cuda=property(lambda _: self.ask(answers.is_on_gpu, on_gpu)))
        members.update(is_cpu=answer(True, False), kind=answer("cpu", "cuda"), __mul__=lambda self, other: self)
        return type("Tensor", (), members)()

    def run(self, source, file="shape.py"):
        """The answers that `source` is given, in order."""
        self.given = []
        scope = {
            "__name__": "__main__",
            "available": functools.partial(self.ask, answers.available, bool),
            "count": functools.partial(self.ask, answers.count, int),
            "request": functools.partial(policy.request, "transfer", "torch", "request", f"{self.device}:0"),
            "work": unreadable(),
            "kernel": unreadable(),
            "given": self.given,
            "tensor": self.tensor(True),
            "other": self.tensor(True),
            "host": self.tensor(False),
            "case": unittest.TestCase(),
            "args": argparse.Namespace(cuda=True, off=False, device="cuda:0", rank=3, gpus="0,1"),
            "config": {"cuda": True},
            "parser": argparse.ArgumentParser(),
            "log": logging.getLogger("shape"),
            **{module.__name__: module for module in (sys, os, contextlib, logging, pytest, unittest)},
        }
        # A new thread has no frames of pytest's above the shape, whose handlers would be taken for the program's.
        thread = threading.Thread(target=execute, args=[compile(source, file, "exec"), scope])
        thread.start()
        thread.join()
        return self.given


def execute(code, scope):
    with contextlib.suppress(BaseException):
        exec(code, scope)


def assert_answer(source, expected, file="shape.py"):
    """At the top of a script and in a function, every question gets `expected`."""
    assert set(Program().run(source, file)) == {expected}
    assert set(Program().run(f"def main():\n{textwrap.indent(source, '    ')}\nmain()", file)) == {expected}
