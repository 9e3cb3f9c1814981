"""What "is there a GPU?" answers, in many shapes of code."""

import argparse
import contextlib
import itertools
import sys
import textwrap
import threading
import types
import unittest

import pytest

import forcecpu
from forcecpu.introspection import frames
from forcecpu.queries import answers

NUMBERS = itertools.count()

GUARDS = [
    "assert available()",
    "assert available(), f'no GPU on {sys.platform}'",
    "assert args.cuda and available() and work()",
    "assert available() or work()",
    "assert available() is True",
    "assert available() == True",
    "assert bool(available())",
    "assert tensor.is_cuda",
    "assert tensor.is_cuda and tensor.is_cuda",
    "assert all(t.is_cuda for t in [tensor, tensor])",
    "for t in [tensor]:\n    if not t.is_cuda:\n        raise NotImplementedError",
    "if not available():\n    raise RuntimeError('no GPU')",
    "if not available():\n    raise SystemExit('no GPU')",
    "if not available():\n    print('no GPU')\n    sys.exit(1)",
    "if not available():\n    print('no GPU', file=sys.stderr)\n    sys.exit()",
    "if not available():\n    work()\n    sys.exit(2)",
    "if not available():\n    message = 'no {}'.format('GPU')\n    raise ValueError(message)",
    "if not available():\n    parser.error('no GPU')",
    "if not available():\n    assert False",
    "if available():\n    work()\nelse:\n    raise RuntimeError",
    "if available():\n    for _ in range(2):\n        work()\nelse:\n    sys.exit('no GPU')",
    "if args.cuda and not available():\n    raise RuntimeError",
    "if not available() and args.cuda:\n    raise RuntimeError",
    "if not available() and config['cuda']:\n    raise RuntimeError",
    "if not available() and work():\n    raise RuntimeError\nwork()",
    "if not available() or not work():\n    raise RuntimeError",
    "if not available():\n    if args.device.startswith('cuda'):\n        raise RuntimeError\n    device = 'cpu'",
    "ok = available()\nwork()\nif not ok:\n    raise RuntimeError",
    "ok = available()\nif args.cuda and not ok:\n    raise RuntimeError",
    "if not (ok := available()):\n    raise RuntimeError",
    "device = 'cuda' if available() else 'cpu'\nassert device == 'cuda'",
    "device = torch.device('cuda:0' if available() else 'cpu')\nif device.type != 'cuda':\n    sys.exit(1)",
    "def has_gpu():\n    return available()\nassert has_gpu()",
    "def pick():\n    if available():\n        return 'cuda'\n    raise RuntimeError\npick()",
    "with contextlib.nullcontext():\n    assert available()",
    "try:\n    assert available()\nfinally:\n    work()",
    "try:\n    assert available()\nexcept KeyError:\n    work()",
    "try:\n    assert available()\nexcept AssertionError:\n    print('no GPU')\n    sys.exit(1)",
    "try:\n    assert available()\n    work()\nexcept Exception as error:\n    print(error)",
    "try:\n    if not available():\n        sys.exit(1)\nexcept Exception:\n    pass",
    "case.assertTrue(tensor.is_cuda)",
    "case.assertFalse(not available(), 'no GPU')",
    "case.assertEqual(available(), args.cuda)",
    "if available():\n    model = work()\nwork(model)",
    "if available():\n    model = work()\nelse:\n    print('slow')\nif work():\n    work()\nmodel = work(model)",
    "for _ in [1]:\n    if available():\n        x = work()\n    with contextlib.nullcontext():\n        work(x)",
    "ok = available()\nif args.cuda and ok:\n    first, second = 1, 2\nwork(second)",
]
BRANCHES = [
    "available()",
    "print(available())",
    "assert not available()",
    "assert not tensor.is_cuda",
    "device = 'cuda' if available() else 'cpu'\nassert work()",
    "if available():\n    work()\nassert work()",
    "if available():\n    work()\nsys.exit(0)",
    "if available():\n    for _ in range(2):\n        work()\nsys.exit()",
    "if available():\n    work()\nelse:\n    work()\n    assert work()",
    "if available():\n    raise RuntimeError",
    "if not available():\n    work()\n    sys.exit(0)",
    "if not available():\n    sys.exit(work() and 0)",
    "if not available():\n    print('slow')\nwork()",
    "if not available() and args.off:\n    raise RuntimeError",
    "if not available():\n    if args.off:\n        raise RuntimeError\n    device = 'cpu'",
    "if available():\n    device = 'cuda'\nelif work():\n    device = 'cpu'\nelse:\n    raise RuntimeError",
    "ok = available()\nif args.off and not ok:\n    raise RuntimeError",
    "def has_gpu():\n    return available()\nif has_gpu():\n    work()",
    "while available():\n    break",
    "case.assertFalse(tensor.is_cuda)",
    "case.assertEqual(available(), args.off)",
    "case.assertEqual(available(), work())",
    "model = None\nif available():\n    model = work()\nwork(model)",
    "if available():\n    model = work()\nelse:\n    model = None\nwork(model)",
    "if available():\n    model = work()\nif not work():\n    work(model)",
    "if available():\n    model = work()\nif args.off:\n    work(model)",
    "if available():\n    item = work()\nwork([item for item in [1]])",
    "global net\ndef cpu():\n    global net\n    net = 1\nif available():\n    net = 2\nelse:\n    cpu()\nwork(net)",
]
if sys.version_info >= (3, 11):
    BRANCHES += [
        "try:\n    assert available()\n    device = 'cuda'\nexcept AssertionError:\n    device = 'cpu'",
        "try:\n    assert available()\nexcept Exception:\n    print('slow')\n    device = 'cpu'",
        "try:\n    if not available():\n        raise OSError\nexcept (OSError, KeyError):\n    work()",
        "if available():\n    model = work()\ntry:\n    model\nexcept NameError:\n    model = None",
    ]
COUNTS = {
    "assert count() > 0": 1,
    "assert count()": 1,
    "if count() == 0:\n    raise RuntimeError": 1,
    "assert count() >= 2": 2,
    "assert args.rank < count()": 4,
    "assert count() >= len(args.gpus.split(','))": 2,
    "assert count() >= work()": 1,
    "n = count()\nif n < 1:\n    sys.exit('no GPU')": 1,
    "n = count()\nassert work()": 0,
    "if count() > 1:\n    work()": 0,
}

# Branches that do nothing but move tensors, and some that do more.
MOVES = [
    "if tensor.is_cuda:\n    other = tensor.cpu()\nwork()",
    "if tensor.is_cuda:\n    other = tensor.cuda(tensor.get_device())",
    "array = (tensor.cpu() if tensor.is_cuda else tensor).numpy()",
    "def array(x):\n    if x.is_cuda:\n        return x.cpu().numpy()\n    return x.numpy()\narray(tensor)",
]
BRANCHES += [
    "if tensor.is_cuda:\n    other = work(tensor.cpu())",
    "if tensor.is_cuda:\n    other = tensor.cpu()\n    fused = True",
    "if tensor.is_cuda:\n    other = tensor.cpu()\nelse:\n    work()",
    "if tensor.is_cuda:\n    other = tensor.float()",
    "kept = tensor.is_cuda\nif kept:\n    other = tensor.cpu()",
]


@pytest.fixture(scope="module", autouse=True)
def enabled():
    """This file plays the wrappers, so its frames are passed over in the search for the caller."""
    frames.owners[__file__] = frames.OURS
    forcecpu.enable("redirect", quiet=True)
    yield
    forcecpu.disable()
    del frames.owners[__file__]


def answers_given(source, file):
    given = []
    # A program with no CPU branch is told yes from then on, for that kind of device.
    device = f"gpu{next(NUMBERS)}"

    def ask(question, *arguments):
        given.append(question("torch", "question", device, *arguments))
        return given[-1]

    class Tensor:
        is_cuda = property(lambda self: ask(answers.is_on_gpu, True))

    scope = {
        "available": lambda: ask(answers.available, bool),
        "count": lambda: ask(answers.count, int),
        "work": lambda *arguments: True,
        "case": unittest.TestCase(),
        "tensor": Tensor(),
        "args": argparse.Namespace(cuda=True, off=False, device="cuda:0", rank=3, gpus="0,1"),
        "config": {"cuda": True},
        "parser": argparse.ArgumentParser(),
        "torch": types.SimpleNamespace(device=lambda name: types.SimpleNamespace(type=name.partition(":")[0])),
        "sys": sys,
        "contextlib": contextlib,
    }
    # A new thread has no frames of pytest's above the shape, whose handlers would be taken for the program's.
    thread = threading.Thread(target=execute, args=[compile(source, file, "exec"), scope])
    thread.start()
    thread.join()
    return set(given)


def execute(code, scope):
    with contextlib.suppress(Exception, SystemExit):
        exec(code, scope)


def assert_answer(source, expected, file="shape.py"):
    assert answers_given(source, file) == {expected}
    assert answers_given(f"def main():\n{textwrap.indent(source, '    ')}\nmain()", file) == {expected}


@pytest.mark.parametrize("source", GUARDS + MOVES)
def test_a_gpu_check_or_a_branch_that_only_moves_is_told_yes(source):
    assert_answer(source, True)


@pytest.mark.parametrize("source", BRANCHES)
def test_a_program_with_a_cpu_branch_is_told_no(source):
    assert_answer(source, False)


@pytest.mark.parametrize(("source", "count"), COUNTS.items())
def test_a_library_is_told_the_least_count_that_gets_past_and_the_user_at_least_one(source, count):
    assert_answer(source, count, "site-packages/shape.py")
    assert_answer(source, max(count, 1))
