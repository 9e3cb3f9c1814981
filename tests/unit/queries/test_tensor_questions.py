"""What a tensor on the GPU says about its place, in many shapes of code. `kind` stands for `device.type`."""

import pytest

from tests.unit.queries.shapes import Program, assert_answer, enabled  # noqa: F401

DECIDING = [
    "if tensor.is_cuda:\n    kernel()",
    "if not tensor.is_cuda:\n    work()",
    "if tensor.is_cuda:\n    kernel()\nwork()",
    "if tensor.is_cuda:\n    kernel()\nelse:\n    with args.lock:\n        pass",
    "if tensor.is_cuda and args.cuda:\n    kernel()\nwork()",
    "if tensor.is_cuda:\n    kernel()\nif not tensor.is_cuda:\n    work()",
    "tensor.is_cuda and kernel()",
    "assert tensor.is_cuda",
    "assert tensor.is_cuda and other.is_cuda, f'{work()}'",
    "assert all(t.is_cuda for t in [tensor, other])",
    "case.assertTrue(tensor.is_cuda)",
    "work([t for t in [tensor] if t.is_cuda])",
    "print(len([t for t in [tensor] if t.is_cuda]))",
    "print(list(filter(lambda t: t.is_cuda, [tensor])))",
    "for t in filter(lambda t: t.is_cuda, [tensor]):\n    print(t)",
    "print(sorted([tensor], key=lambda t: t.is_cuda))",
    "for t in [tensor, other]:\n    if not t.is_cuda:\n        continue\n    kernel(t)",
    "for t in [tensor, other]:\n    if t.is_cuda:\n        continue\n    work(t)",
    "for t in [tensor]:\n    if t.is_cuda:\n        kernel(t)\n        break\nwork()",
    "a, b = [], []\nif tensor.is_cuda:\n    a.append(tensor)\nelse:\n    b.append(tensor)",
    "a, b = [], []\n(a if tensor.is_cuda else b).append(tensor)",
    "n = 0\nif tensor.is_cuda:\n    kernel()\nelse:\n    n += 1",
    "work(64 if tensor.is_cuda else 4)",
    "print(tensor * (3 if tensor.is_cuda else 5))",
    "print({True: 1, False: 2}[tensor.is_cuda])",
    "print({True: 1}.get(tensor.is_cuda))",
    "print(tensor * tensor.is_cuda)",
    "work(tensor.is_cuda and 64 or 4)",
    "fits = tensor.is_cuda or work()\nfused = fits and args.cuda\nif fused:\n    kernel()",
    "fused = (tensor.is_cuda and args.cuda) or args.off\nwork(fused)",
    "both = [tensor]\nboth.sort(key=lambda t: t.is_cuda)",
    "import operator\nprint(list(filter(operator.attrgetter('is_cuda'), [tensor])))",
    "cache = {True: 1}\ndel cache[tensor.is_cuda]",
    "first, *rest = tensor.is_cuda, 1\nwork(first)",
    "for _ in range(tensor.is_cuda):\n    work()",
    "def run(fused=tensor.is_cuda):\n    work(fused)",
    "import asyncio\nasync def where():\n    return tensor.is_cuda\nwork(asyncio.run(where()))",
    "work(pin=tensor.is_cuda)",
    "flags = []\nflags.append(tensor.is_cuda)\nwork(flags)",
    "flags = []\nflags.append(tensor.is_cuda)\nflags.append(1)\nif flags[0]:\n    kernel()",
    "flags = {}\nflags['a'] = tensor.is_cuda\nfor name in 'a':\n    if flags[name]:\n        kernel()",
    "flags = []\nargs.flags = flags\nflags.append(tensor.is_cuda)",
    "config['a'] = tensor.is_cuda\nprint(config)",
    "args.found = tensor.is_cuda",
    "found = tensor.is_cuda\ndef later():\n    return found",
    "found = tensor.is_cuda\ntry:\n    print()\nexcept OSError:\n    work(found)",
    "found = False\nfor t in [tensor, other]:\n    work(found)\n    found = t.is_cuda",
    "found = tensor.is_cuda\nprint(found)\nif found:\n    kernel()",
    "def on_gpu(t):\n    return t.is_cuda\nif on_gpu(tensor):\n    kernel()",
    "def size(t):\n    return 64 if t.is_cuda else 4\nprint(size(tensor))",
    "def each():\n    yield tensor.is_cuda\nwork(*each())",
    "if any(t.is_cuda for t in [tensor]):\n    kernel()",
    "if tensor.is_cuda:\n    out = tensor.cpu()\nelse:\n    out = tensor",
    "if tensor.is_cuda:\n    out = tensor.cpu()\nelse:\n    out = tensor\nout.relu()",
    "out = tensor.cpu().relu() if tensor.is_cuda else tensor.relu()",
    "out = tensor.cpu() if tensor.is_cuda else tensor\nout[0].relu()",
    "args.out = tensor if tensor.is_cuda else other\nargs.out.relu()",
    "out = tensor if tensor.is_cuda else other\nout.relu()",
    "out = (tensor if tensor.is_cuda else other).relu()\nif work():\n    work()",
    "out = (tensor.cpu() if tensor.is_cuda else tensor).numpy()",
    "if tensor.is_cuda:\n    out = work(tensor.cpu())\nelse:\n    out = work(tensor)",
    "if tensor.is_cuda:\n    out = kernel(tensor)\nelse:\n    out = kernel(tensor.cuda())",
    "def down(t):\n    return t.cpu()\nout = down(tensor) if tensor.is_cuda else work(tensor)",
    "def f(t):\n    if t.is_cuda:\n        return t.cpu().numpy()\n    return t.numpy()\nf(tensor)",
    "def f(t):\n    with contextlib.nullcontext():\n        if t.is_cuda:\n            return kernel(t)\nf(tensor)",
    "def f(t):\n    try:\n        if t.is_cuda:\n            return kernel(t)\n    finally:\n        work()\nf(tensor)",
    "def f(t):\n    return work(kernel(t) if t.is_cuda else t)\nf(tensor)",
    "try:\n    assert not tensor.is_cuda\n    out = tensor\nexcept AssertionError:\n    out = tensor.cpu()",
]
# The CPU's arm is no implementation.
INCOMPLETE = [
    "if tensor.is_cuda:\n    kernel()\nelse:\n    raise NotImplementedError",
    "if tensor.is_cuda:\n    kernel()\nelse:\n    work()\n    raise NotImplementedError",
    "if tensor.is_cuda:\n    kernel()\nelse:\n    pass",
    "if tensor.is_cuda:\n    kernel()\nelse:\n    print('not on a CPU')",
    "if tensor.is_cuda:\n    kernel()\nelse:\n    log.warning('not on a CPU')",
    "if tensor.is_cuda:\n    out = kernel()\nelse:\n    out = tensor.new_zeros(3)",
    "if tensor.is_cuda:\n    out = kernel()\nelse:\n    work()\nprint(out)",
    "if tensor.is_cuda == True:\n    kernel()\nelif tensor.is_cuda != True:\n    assert False",
    "if tensor.is_cuda == True:\n    kernel()\nelif tensor.is_cuda == False:\n    raise NotImplementedError()",
    "if not tensor.is_cuda:\n    assert False\nelif tensor.is_cuda:\n    kernel()",
    "if tensor.is_cuda:\n    kernel()\nelif args.off:\n    work()",
    "if tensor.is_cuda:\n    kernel()\nelif work():\n    work()",
    "if tensor.is_cuda:\n    kernel()\nelif tensor.device.type == 'mps':\n    work()",
    "def f(t):\n    if not t.is_cuda:\n        return t\n    return kernel(t)\nf(tensor)",
    "def slow(t):\n    raise NotImplementedError\nout = kernel(tensor) if tensor.is_cuda else slow(tensor)",
    "def slow(t):\n    pass\nout = kernel(tensor) if tensor.is_cuda else slow(tensor)",
    "class Op:\n    def slow(self):\n        raise NotImplementedError\n    def run(self):\n"
    "        return kernel() if tensor.is_cuda else self.slow()\nOp().run()",
]
SHOWING = [
    "tensor.is_cuda",
    "print(tensor.is_cuda)",
    "print('on the GPU:', tensor.is_cuda, other.is_cuda, file=sys.stderr)",
    "print(f'{tensor.is_cuda!s:>6} {work()}')",
    "print('%s, %s' % (tensor.is_cuda, 1), '{}'.format(tensor.is_cuda), 'a' + str(tensor.is_cuda))",
    "print('a' if work() else 'b', tensor.is_cuda)",
    "print(tensor.is_cuda or other.is_cuda)",
    "print([t.is_cuda for t in [tensor, other]], {'a': tensor.is_cuda})",
    "print({str(t): t.is_cuda for t in [tensor]})",
    "print(any(t.is_cuda for t in [tensor]), sum(t.is_cuda for t in [tensor]))",
    "print(*(t.is_cuda for t in [tensor]))",
    "log.info('on the GPU: %s', tensor.is_cuda)",
    "logging.getLogger('a').info(f'{tensor.is_cuda}')",
    "sys.stdout.write(f'{tensor.is_cuda}')",
    "report = {}\nreport['a'] = tensor.is_cuda\nreport['b'] = other.is_cuda\nprint(report)",
    "lines = []\nfor t in [tensor, other]:\n    lines.append(f'{t.is_cuda}')\nlines.append('')\nprint(' '.join(lines))",
    "show = print\nshow(tensor.is_cuda)",
    "def say(*words):\n    print(*words)\nsay('on the GPU', tensor.is_cuda)",
    "def where(t):\n    return t.is_cuda\nprint(where(tensor))",
    "found = tensor.is_cuda\nwork()\nprint(found)\nfound = other.is_cuda\nprint(found)",
    "raise ValueError(f'bad input: {tensor.is_cuda}')",
    "class Box:\n    def __repr__(self):\n        return f'Box({tensor.is_cuda})'\nwork(repr(Box()))",
]
EXPECTING_CPU = [
    "assert not tensor.is_cuda",
    "assert not tensor.is_cuda and not other.is_cuda\nwork()",
    "assert tensor.is_cuda is False",
    "assert [tensor.is_cuda, other.is_cuda] == [False, False]",
    "assert not any(t.is_cuda for t in [tensor, other])",
    "assert all(not t.is_cuda for t in [tensor, other])",
    "assert [t.is_cuda for t in [tensor, other]] == [False, False]",
    "assert sum(t.is_cuda for t in [tensor, other]) == 0",
    "for t in [tensor, other]:\n    assert not t.is_cuda, t",
    "if tensor.is_cuda:\n    raise RuntimeError('still on the GPU')",
    "if tensor.is_cuda:\n    sys.exit('still on the GPU')",
    "sys.exit(1 if tensor.is_cuda else 0)",
    "sys.exit(tensor.is_cuda)",
    "case.assertFalse(tensor.is_cuda)",
    "case.assertEqual(tensor.is_cuda, False)",
    "case.assertIs(tensor.is_cuda, False)",
    "found = tensor.is_cuda\nwork()\nassert not found",
    "def on_host(t):\n    return not t.is_cuda and not other.is_cuda\nassert on_host(tensor)",
]
CPU_VERSIONS = [
    "if tensor.is_cuda:\n    out = kernel(tensor)\nelse:\n    out = work(tensor)",
    "out = kernel(tensor) if tensor.is_cuda else tensor.relu()",
    "out = kernel(tensor) if tensor.is_cuda else tensor * 2",
    "if not tensor.is_cuda:\n    work()\nelif tensor.is_cuda:\n    kernel()",
    "if tensor.is_cuda:\n    kernel()\nelif not tensor.is_cuda:\n    work()",
    "if tensor.is_cuda and other.is_cuda:\n    kernel()\nelif not tensor.is_cuda and not other.is_cuda:\n    work()",
    "if tensor.is_cuda:\n    kernel()\nelse:\n    work()\n    if not tensor.is_cuda:\n        work()",
    "if tensor.is_cuda and work():\n    kernel()\nelse:\n    work()",
    "if args.cuda and tensor.is_cuda:\n    kernel()\nelif args.cuda:\n    work()",
    "if tensor.is_cuda:\n    import absent\n    absent.run()\nelse:\n    work()",
    "if tensor.is_cuda:\n    kernel()\nelse:\n    assert work()\n    for _ in range(args.rank):\n        work()",
    "def f(t):\n    if t.is_cuda:\n        return kernel(t)\n    return work(t)\nf(tensor)",
    "def f(t):\n    if not t.is_cuda:\n        return work(t)\n    out = t.float()\n    kernel(t, out)\nf(tensor)",
    "def slow(t):\n    return t * 2\nout = kernel(tensor) if tensor.is_cuda else slow(tensor)",
    "backend = os if tensor.is_cuda else sys\nbackend.run(tensor)",
    "def backend(t):\n    return os if t.is_cuda else sys\nbackend(tensor)",
    "out = kernel(tensor) if tensor.is_cuda else -tensor",
    "run = kernel if tensor.is_cuda else work\nrun(tensor)",
    "fused = tensor.is_cuda and args.cuda\nwork()\nif fused:\n    kernel()\nelse:\n    tensor.relu()",
    "def fits(t):\n    return t.is_cuda and work(t)\nkernel() if fits(tensor) else work()",
    "def fits(t):\n    if not t.is_cuda:\n        return False\n    return True\nkernel() if fits(tensor) else work()",
    "def gpu(t):\n    return t.is_cuda\nif gpu(tensor):\n    kernel()\nelif not gpu(other):\n    work()",
    "def run(fused):\n    return kernel() if fused else work()\nrun(tensor.is_cuda)",
    "kernel() if all(t.is_cuda for t in [tensor, other]) else work()",
    "for t in [tensor, other]:\n    if t.is_cuda:\n        kernel(t)\n        continue\n    work(t)",
    "class Op:\n    def slow(self):\n        return work()\n    def run(self):\n"
    "        return kernel() if tensor.is_cuda else self.slow()\nOp().run()",
]
NAMES = {
    "print(tensor.kind.upper(), f'on {tensor.kind}')": "cpu",
    "assert tensor.kind == 'cpu'": "cpu",
    "assert tensor.kind in ('cpu', 'meta')": "cpu",
    "assert 'cuda' not in f'{tensor.kind} {work()}'": "cpu",
    "assert {t.kind for t in [tensor, other]} == {'cpu'}": "cpu",
    "if tensor.kind == 'cuda':\n    kernel()\nelif tensor.kind == 'cpu':\n    work()": "cpu",
    "if tensor.kind == 'cpu':\n    work()\nelif tensor.kind == 'cuda':\n    kernel()\nelse:\n    raise OSError": "cpu",
    "assert tensor.kind == 'cuda'": "cuda",
    "assert tensor.kind == other.kind": "cuda",
    "assert args.device.startswith(tensor.kind)": "cuda",
    "if tensor.kind != args.device:\n    kernel()\nelse:\n    work()": "cuda",
    "first = tensor.kind\nsecond = other.kind\nkernel() if first == second else work()": "cuda",
    "def same(t):\n    return t.kind == args.device\nkernel() if same(tensor) else work()": "cuda",
    "config[f'state on {tensor.kind}'] = 1": "cuda",
    "work(tensor.kind if tensor.kind != 'mps' else 'cpu')": "cuda",
    "print(getattr(args, tensor.kind))": "cuda",
}


@pytest.mark.parametrize("file", ["shape.py", "site-packages/shape.py"])
@pytest.mark.parametrize("source", DECIDING + INCOMPLETE)
def test_an_answer_that_decides_something_is_the_gpus(source, file):
    assert_answer(source, True, file)


@pytest.mark.parametrize("source", SHOWING + EXPECTING_CPU + CPU_VERSIONS)
def test_the_exceptions_get_the_cpus_answer(source):
    assert_answer(source, False)


@pytest.mark.parametrize(("source", "answer"), NAMES.items())
def test_the_name_of_a_device_follows_the_same_rule(source, answer):
    assert_answer(source, answer)


def test_a_second_question_in_another_spelling_agrees():
    assert Program().run("if tensor.is_cuda:\n    kernel()\nelif tensor.is_cpu:\n    work()") == [False, True]


def test_each_subclass_is_judged_by_its_own_cpu_version():
    source = """
class Base:
    def slow(self):
        raise NotImplementedError
    def run(self):
        return kernel() if tensor.is_cuda else self.slow()
class Complete(Base):
    def slow(self):
        return work()
for _ in range(500):
    Base().run()
    Complete().run()
"""
    assert Program().run(source) == [True, False] * 500
