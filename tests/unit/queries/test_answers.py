"""What "is there a GPU?" answers, in many shapes of code."""

import pytest

import forcecpu
from tests.unit.queries.shapes import Program, assert_answer, enabled  # noqa: F401

GUARDS = [
    "assert available()",
    "assert available(), f'no GPU on {sys.platform}'",
    "assert args.cuda and available() and work()",
    "assert available() or work()",
    "assert available() is True",
    "assert available() == True",
    "assert bool(available())",
    "assert host.is_cuda",
    "assert host.is_cuda and host.is_cuda",
    "assert all(t.is_cuda for t in [host, host])",
    "for t in [host]:\n    if not t.is_cuda:\n        raise NotImplementedError",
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
    "def has_gpu():\n    return available()\nassert has_gpu()",
    "def pick():\n    if available():\n        return 'cuda'\n    raise RuntimeError\npick()",
    "with contextlib.nullcontext():\n    assert available()",
    "try:\n    assert available()\nfinally:\n    work()",
    "try:\n    assert available()\nexcept KeyError:\n    work()",
    "try:\n    assert available()\nexcept AssertionError:\n    print('no GPU')\n    sys.exit(1)",
    "try:\n    assert available()\n    work()\nexcept Exception as error:\n    print(error)",
    "try:\n    if not available():\n        sys.exit(1)\nexcept Exception:\n    pass",
    "case.assertTrue(host.is_cuda)",
    "case.assertFalse(not available(), 'no GPU')",
    "case.assertEqual(available(), args.cuda)",
    "if available():\n    model = work()\nwork(model)",
    "if available():\n    model = work()\nelse:\n    print('slow')\nif work():\n    work()\nmodel = work(model)",
    "for _ in [1]:\n    if available():\n        x = work()\n    with contextlib.nullcontext():\n        work(x)",
    "ok = available()\nif args.cuda and ok:\n    first, second = 1, 2\nwork(second)",
    "def stop(text):\n    print(text)\n    sys.exit(1)\nif not available():\n    stop('no GPU')\nwork()",
    "def stop():\n    print('no GPU')\n    sys.exit()\nif not available():\n    stop()\nwork()",
    "def inner():\n    raise OSError\ndef outer():\n    log.error('no')\n    inner()\navailable() or outer()",
    "def check(holds, text='no'):\n    if not holds:\n        raise ValueError(text)\ncheck(holds=available())",
    "class App:\n    def bail(self):\n        raise OSError\n    def run(self):\n        if not available():\n"
    "            self.bail()\nApp().run()",
    "from sys import exit as leave\nif not available():\n    leave(1)",
    "if not available():\n    import sys as system\n    system.exit(1)",
    "if not available():\n    log.critical('no GPU')\n    sys.stderr.write('')\n    exit(0)\nwork()",
    "if not available():\n    logging.getLogger('a').error('no GPU')\n    raise SystemExit\nwork()",
    "args.found = available()\nassert args.found",
    "config['found'] = available()\nif not config['found']:\n    raise RuntimeError",
    "args.found = args.cuda and available()\nwork()\nassert args.found",
    "device = 'cuda:0' if available() else 'cpu'\nwork(int(device.split(':')[1]))",
    "scaler = work() if available() else None\nscaler.real",
    "faults = []\nif not available():\n    faults.append('no GPU')\nif faults:\n    raise RuntimeError",
    "if not available() and args.rank > 0:\n    raise RuntimeError\ndevice = work()",
    "if not available() and 'cuda' in args.device:\n    raise RuntimeError",
    "if available():\n    out = work()\nelif not available():\n    raise RuntimeError",
    "if host.is_cuda == True:\n    work()\nelif host.is_cuda == False:\n    raise NotImplementedError",
    "def need():\n    assert available()\ntry:\n    need()\nexcept KeyError:\n    work()",
    "def need():\n    assert available()\ntry:\n    need()\nexcept AssertionError:\n    work()\n    raise",
    "def need():\n    assert available()\ntry:\n    need()\nexcept AssertionError:\n    sys.exit(1)",
    "def need():\n    assert available()\ntry:\n    need()\nexcept Exception:\n    log.exception('failed')",
    "def need():\n    assert available()\ntry:\n    need()\nexcept Exception as e:\n    print(e)\nfinally:\n    work()",
    "def need():\n    assert available()\nwith contextlib.suppress(KeyError):\n    need()",
    "def need():\n    available() or sys.exit(1)\ntry:\n    need()\nexcept SystemExit as e:\n"
    "    if e.code:\n        raise",
    "while work():\n    assert available()\n    break",
    "assert all([*[available()]])",
    "for _ in [1]:\n    try:\n        break\n    finally:\n        assert bool(available())",
    "def run():\n    try:\n        return work()\n    finally:\n        assert bool(available())\nrun()",
    "class Open:\n    async def __aenter__(self): ...\n    async def __aexit__(self, *error): ...\n"
    "async def run():\n    async with Open():\n        assert available()\nrun().send(None)",
    "ok = available()\n" + "if work():\n    work()\n" * 100 + "assert ok",
]
BRANCHES = [
    "available()",
    "print(available())",
    "assert not available()",
    "assert not host.is_cuda",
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
    "case.assertFalse(host.is_cuda)",
    "case.assertEqual(available(), args.off)",
    "case.assertEqual(available(), work())",
    "model = None\nif available():\n    model = work()\nwork(model)",
    "if available():\n    model = work()\nelse:\n    model = None\nwork(model)",
    "if available():\n    model = work()\nif not work():\n    work(model)",
    "if available():\n    model = work()\nif args.off:\n    work(model)",
    "if available():\n    item = work()\nwork([item for item in [1]])",
    "global net\ndef cpu():\n    global net\n    net = 1\nif available():\n    net = 2\nelse:\n    cpu()\nwork(net)",
    "try:\n    assert available()\n    device = 'cuda'\nexcept AssertionError:\n    device = 'cpu'",
    "try:\n    assert available()\nexcept Exception:\n    print('slow')\n    device = 'cpu'",
    "try:\n    if not available():\n        raise OSError\nexcept (OSError, KeyError):\n    work()",
    "if available():\n    model = work()\ntry:\n    model\nexcept NameError:\n    model = None",
    "device = 'cpu'\ntry:\n    assert available()\n    device = 'cuda'\nexcept AssertionError:\n    print('slow')",
    "try:\n    assert available()\n    device = 'cuda'\nexcept Exception:\n    print('slow')\nwork()",
    "def print_report():\n    print('all')\nif not available():\n    print_report()\n    sys.exit(0)\nsys.exit('GPU')",
    "def abort():\n    pass\nif not available():\n    abort()\n    device = 'cpu'",
    "def exit(status):\n    work()\nif not available():\n    exit(1)",
    "def die():\n    if args.off:\n        raise OSError\nif not available():\n    die()",
    "def on_cpu():\n    work()\n    sys.exit(0)\nif not available():\n    on_cpu()\nwork()",
    "def need():\n    assert available()\ntry:\n    need()\nexcept AssertionError:\n    work()",
    "def need():\n    assert host.is_cuda\ndef middle():\n    need()\ntry:\n    middle()\nexcept:\n    work()",
    "def need():\n    assert available()\ndef middle():\n    try:\n        need()\n    except AssertionError:\n"
    "        raise KeyError\ntry:\n    middle()\nexcept KeyError:\n    work()",
    "def need():\n    assert available()\ndef has():\n    try:\n        need()\n    except Exception:\n"
    "        return False\n    return True\nif not has():\n    work()",
    "def need():\n    if not available():\n        sys.exit(1)\ntry:\n    need()\nexcept SystemExit:\n    work()",
    "def need():\n    assert available(), 'no CUDA'\ntry:\n    need()\nexcept AssertionError as e:\n"
    "    if 'CUDA' not in str(e):\n        raise\n    work()",
    "class Missing(OSError):\n    pass\ndef need():\n    if not available():\n        raise Missing\n"
    "try:\n    need()\nexcept Missing:\n    work()",
    "with contextlib.suppress(AssertionError):\n    assert available()\n    work()",
    "def need():\n    assert available()\nwith pytest.raises(AssertionError, match='|'):\n    need()",
    "def need():\n    assert available()\nwith case.assertRaises(AssertionError) as caught:\n    need()",
    "if not available() and os.environ.get('SHAPE_NEEDS_GPU'):\n    raise RuntimeError",
    "if not available() and args.rank > 5:\n    raise RuntimeError",
    "if available():\n    work()\nelse:\n    assert work()",
    "if not available():\n    work(args)\n    assert args.off\n    work()",
    "device = 'cuda' if available() else 'cpu'\nif work() and device == 'cpu':\n    raise OSError\nwork(device)",
]
SKIPS = [
    "if not available():\n    pytest.skip('no GPU')\nwork()",
    "if not available():\n    pytest.xfail('no GPU')\nwork()",
    "if not available():\n    pytest.skip('no GPU', allow_module_level=True)\nassert False",
    "if not available():\n    case.skipTest('no GPU')\nwork()",
    "if not available():\n    raise unittest.SkipTest('no GPU')\nwork()",
    "def needs():\n    pytest.skip('no GPU')\nif not available():\n    needs()\nwork()",
    "def has():\n    return available()\nif not has():\n    pytest.skip('no GPU')\nwork()",
    "@pytest.mark.skipif(not available(), reason='no GPU')\ndef test():\n    pass",
    "@unittest.skipUnless(available(), 'no GPU')\ndef test():\n    pass",
    "@pytest.mark.skipif(count() < 1, reason='no GPU')\ndef test():\n    pass",
    "if count() == 0:\n    pytest.skip('no GPU')\nwork()",
]
# What a library is told, and what the user's code is.
COUNTS = {
    "assert count() > 0": (1, 1),
    "assert count()": (1, 1),
    "if count() == 0:\n    raise RuntimeError": (1, 1),
    "assert count() >= 2": (2, 2),
    "assert args.rank < count()": (4, 4),
    "assert count() >= len(args.gpus.split(','))": (2, 2),
    "assert count() >= work()": (1, 1),
    "n = count()\nif n < 1:\n    sys.exit('no GPU')": (1, 1),
    "n = count()\nassert work()": (0, 1),
    "work(range(count()))": (0, 1),
    "work(64 // count())": (1, 1),
    "n = count()\nif n > 0:\n    work(64 // n)": (0, 1),
    "args.found = count()": (0, 1),
    "if count() > 1:\n    work()": (0, 0),
    "if count():\n    work()": (0, 0),
    "work('cuda' if 0 < count() else 'cpu')": (0, 0),
    "n = count()\nprint(f'{n} GPUs')\nwork(n >= 1)": (0, 0),
    "def gpus():\n    return count()\nif gpus() > 0:\n    work()": (0, 0),
}
AFTER_COMMITTING = {
    "work('cuda' if available() else 'cpu')": True,
    "print(available())": True,
    "args.found = available()": True,
    "if available():\n    work()": True,
    "if not available():\n    work()": True,
    "if count() > 0:\n    work()": 1,
    "if available():\n    model = work().cuda()\nelse:\n    model = work()": True,
    "if available():\n    work(1)\nelse:\n    work(2)": True,
    "try:\n    assert available()\nexcept AssertionError:\n    device = 'cpu'": True,
    "if available():\n    kernel()\nelse:\n    work()": False,
    "if count() > 0:\n    kernel()\nelse:\n    work()": 0,
    "if available():\n    kernel()\nelif not available():\n    work()": False,
    "if not available():\n    work()\n    sys.exit(0)\nkernel()": False,
    "assert not available()": False,
}


@pytest.mark.parametrize("source", GUARDS)
def test_a_gpu_check_is_told_yes(source):
    assert_answer(source, True)


@pytest.mark.parametrize("source", BRANCHES)
def test_a_program_with_a_cpu_branch_is_told_no(source):
    assert_answer(source, False)


@pytest.mark.parametrize("source", SKIPS)
def test_a_test_that_skips_itself_does_so_whatever_ran_before_it(source):
    assert_answer(source, False)
    assert_answer(f"request()\n{source}", False)


@pytest.mark.parametrize(("source", "counts"), COUNTS.items())
def test_a_count_is_what_a_check_needs_and_the_user_can_divide_by_it(source, counts):
    assert_answer(source, counts[0], "site-packages/shape.py")
    assert_answer(source, counts[1])


@pytest.mark.parametrize(("source", "answer"), AFTER_COMMITTING.items())
def test_after_a_request_the_user_is_told_yes_unless_there_is_a_cpu_version(source, answer):
    assert_answer(f"request()\n{source}", answer)


def test_a_passed_check_commits_the_users_code_and_no_library():
    program = Program()
    assert program.run("work(available())") == [False]
    assert program.run("assert available()\nwork(available())") == [True, True]
    assert program.run("work(available())", "site-packages/library.py") == [False]
    assert program.run("assert count() >= 2\nwork(count())") == [2, 2]
    assert Program().run("work(available())") == [False]


def test_a_failure_that_is_caught_or_only_possible_commits_nothing():
    source = "try:\n    assert available()\nexcept AssertionError:\n    work()\nassert available() or work()\nwork()\n"
    assert Program().run(source + "work(available())") == [False, True, False]


def test_the_answer_follows_the_variables_however_often_a_line_has_run():
    source = """
def check(rank):
    if not available() and rank >= 100:
        raise RuntimeError
    work()
for rank in range(101):
    check(rank)
"""
    assert Program().run(source) == [False] * 100 + [True]


def test_one_check_follows_its_callers():
    source = "def need():\n    assert available()\n"
    caught = "try:\n    need()\nexcept AssertionError:\n    work()\n"
    assert Program().run(source + caught * 2 + "need()") == [False, False, True]


def test_a_question_keeps_no_variable_alive():
    source = """
import weakref
def main(half):
    big = type("Big", (), {})()
    alive = weakref.ref(big)
    if not available() and half:
        raise ValueError
    del big
    given.append(alive() is None)
main(False)
main(False)
"""
    assert Program().run(source) == [False, True] * 2


def test_a_question_leaves_the_programs_own_locals_alone():
    source = """
def main(half):
    settings = dict(locals()), locals()
    if not available() and half:
        raise ValueError
    given.append(settings[0] == settings[1])
main(False)
"""
    assert Program().run(source)[1:] == [True]


@pytest.mark.parametrize(("pretend", "answer"), [("always", True), ("never", False)])
def test_always_and_never_have_no_exceptions(pretend, answer):
    forcecpu.enable(pretend=pretend)
    try:
        for source in ("print(tensor.is_cuda)", "assert tensor.is_cuda", "kernel() if tensor.is_cuda else work()"):
            assert_answer(source, answer)
        for source in ("assert available()", "assert not available()", SKIPS[0], "work(count() > 0)"):
            assert_answer(source, answer)
    finally:
        forcecpu.enable(pretend="guards")
