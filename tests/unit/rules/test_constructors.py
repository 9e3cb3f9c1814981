"""Constructors that have a GPU switch and no rule."""

import textwrap

import pytest

pytestmark = pytest.mark.usefixtures("probe")

MODELS = """
    from probe import upload

    class Detector:
        def __init__(self, weights="", use_gpu=True):
            self.use_gpu = use_gpu
            upload()

    class Stage:
        def __init__(self):
            self.detector = Detector()

    class Pipeline:
        def __init__(self, use_gpu=True, build=Stage):
            self.part = build()
"""
FOLLOW = {"options": ["--mode", "follow"]}


@pytest.fixture(autouse=True)
def models(run):
    run.write("models.py", MODELS)


def library(run, source):
    """Installs `source` as the module `library`, and returns the environment in which it is found."""
    return {"PYTHONPATH": run.write("site-packages/library.py", source).parent}


def summary(outcome):
    return [(each["kind"], each["api"], each["inside"]) for each in outcome.records]


@pytest.mark.parametrize("mode", ["redirect", "follow"])
def test_the_flag_reaches_any_depth_and_is_logged(run, mode):
    program = "from models import *; print(Pipeline(use_gpu=False).part.detector.use_gpu)"
    outcome = run(program, options=["--mode", mode]).ok()
    assert outcome.stdout == "False\n"
    assert summary(outcome) == [
        ("constructor", "models.Detector", ["models.Pipeline"]),
        ("allocation", "Tensor.cuda", ["models.Pipeline", "models.Detector"]),
    ]
    record = outcome.records[0]
    assert (record["file"], record["line"], record["action"]) == (str(run.folder / "models.py"), 10, "redirected")


def test_nothing_changes_until_somebody_says_cpu_or_after_the_constructor_ends(run):
    program = """
        from models import *
        print(Pipeline().part.detector.use_gpu, Pipeline(True).part.detector.use_gpu)
        try:
            Pipeline(False, build=None)
        except TypeError:
            print(Detector().use_gpu)
    """
    outcome = run(program).ok()
    assert outcome.stdout == "True True\nTrue\n"
    assert summary(outcome) == [("allocation", "Tensor.cuda", [])] * 3


def test_strict_mode_changes_a_default_and_audit_mode_only_logs_it(run):
    program = """
        class Detector:
            def __init__(self, use_gpu=True): print(use_gpu)
        Detector()
    """
    for mode, printed, action in [("strict", "False\n", "redirected"), ("audit", "True\n", "allowed")]:
        outcome = run(program, "--cpu", options=["--mode", mode]).ok()
        assert (outcome.stdout, [each["action"] for each in outcome.records]) == (printed, [action])


def test_passed_values_stay(run):
    program = """
        from models import Detector, Pipeline

        class Both:
            def __init__(self, use_gpu=True, device="cuda", gpu_id=0):
                print(use_gpu, device, gpu_id)

        print(Detector("", True).use_gpu, Pipeline(False, lambda: Detector(use_gpu=True)).part.use_gpu)
        Both(device="cuda:1"), Both(True), Both(gpu_id=1), Both(False), Both(device="cpu")
    """
    lines = ["True True", "True cuda:1 0", "True cuda 0", "False cpu 1", "False cpu 0", "False cpu 0"]
    assert run(program, "--cpu").ok().stdout.splitlines() == lines


CHANGED = {
    **dict.fromkeys(["use_gpu=True", "use_cuda=True", "gpu=True", "cuda=True", "useGPU=True", "with_cuda=True"], False),
    **dict.fromkeys(["on_gpu=True", "enable_cuda=True", "gpu_enabled=True", "is_cuda=True", "use_gpu=None"], False),
    **dict.fromkeys(["use_cpu=False", "cpu=False", "no_cuda=False", "cpu_only=False", "disable_gpu=False"], True),
    **dict.fromkeys(["device='cuda'", "device='cuda:1'", "device='gpu'", "device='mps'", "place='gpu:0'"], "cpu"),
    **dict.fromkeys(["accelerator='gpu'", "device_type='cuda'", "torch_device='cuda'", "map_location='cuda'"], "cpu"),
    **dict.fromkeys(["*, use_gpu=True", "size=3, use_gpu=True, /"], False),
    "device='GPU'": "CPU",
    "use_gpu=1": 0,
}
UNCHANGED = [
    *("device=None", "device='auto'", "device='/dev/video0'", "device='cudart'", "device=0", "gpu=0", "gpu=None"),
    *("gpu_id=0", "num_gpus=1", "gpu_mem=500", "cpu=4", "cpu_threads=8", "use_gpu_nms=True", "use_cuda_graph=True"),
    *("cpu_offload=False", "name='cuda'", "place='Paris'", "use_gpu='yes'", "use_gpu=False", "device=True"),
    *("cuda=True, cpu=True", "accelerator='Ctrl+S'"),
]


def test_the_switches_and_their_look_alikes(run):
    program = """
        import sys
        for parameters in sys.stdin.read().splitlines():
            last = parameters.rstrip(", /").rpartition(" ")[2].partition("=")[0]
            exec(f"class Model:\\n def __init__(self, {parameters}): print(repr({last}))\\nModel()")
    """
    printed = run(program, "--cpu", stdin="\n".join([*CHANGED, *UNCHANGED])).ok().stdout.splitlines()
    expected = {key: repr(value) for key, value in CHANGED.items()}
    expected.update({key: key.split("=")[-1] for key in UNCHANGED})
    assert dict(zip(expected, printed)) == expected


def test_every_way_to_define_a_constructor(run):
    program = """
        import abc, dataclasses, enum, functools, typing
        from models import Detector

        def plain(init):
            def wrapper(self, *args, **kwargs): init(self, *args, **kwargs)
            return wrapper

        def named(init):
            return functools.wraps(init)(plain(init))

        class Inherits(Detector): pass
        class Forwards(Detector):
            def __init__(self, *args, **kwargs): super().__init__(*args, **kwargs)
        class Forgets(Detector):
            def __init__(self): Detector.__init__(self, "weights")
        class HandsOn(Detector):
            def __init__(self, cuda=True): super().__init__(use_gpu=cuda)
        class Plain:
            @plain
            def __init__(self, use_gpu=True): self.use_gpu = use_gpu
        class Named(abc.ABC, typing.Generic[typing.AnyStr]):
            @named
            def __init__(self, use_gpu=True): self.use_gpu = use_gpu
        @dataclasses.dataclass(frozen=True)
        class Data:
            use_gpu: bool = True
        @dataclasses.dataclass(frozen=True)
        class MoreData(Data):
            size: int = 1
        Made = dataclasses.make_dataclass("Made", [("use_gpu", bool, True)])
        class Factory:
            def __new__(cls, use_gpu=True): return Detector(use_gpu=use_gpu)
        class Both:
            def __new__(cls, use_gpu=True):
                assert use_gpu is False
                return super().__new__(cls)
            def __init__(self, use_gpu=True): self.use_gpu = use_gpu
        class Sealed(type):
            def __setattr__(cls, name, value): raise AttributeError(name)
        class Closed(metaclass=Sealed):
            def __init__(self, use_gpu=True): self.use_gpu = use_gpu
        def local():
            class Local:
                def __init__(self, use_gpu=True): self.use_gpu = use_gpu
            return Local()

        builders = [Inherits, Forwards, Forgets, HandsOn, Plain, Named[str], Data, MoreData, Made, Factory, Both]
        print({build().use_gpu for build in [*builders, Closed, local]})

        Device = enum.Enum("Device", "CPU CUDA")
        class ByEnum:
            def __init__(self, device=Device.CUDA): print(device)
        ByEnum()
    """
    outcome = run(program, "--use_gpu=False").ok()
    assert outcome.stdout == "{False}\nDevice.CPU\n"
    names = "Inherits Detector Detector HandsOn Plain Named Data MoreData Made Factory Both Closed Local ByEnum"
    assert [each["api"].rpartition(".")[2] for each in outcome.of_kind("constructor")] == names.split()


def test_a_decorator_that_supplies_or_refuses_the_switch_is_left_to_it(run):
    program = """
        def supplying(init):
            return lambda self, **kwargs: init(self, device="cuda:1", **kwargs)
        def narrow(init):
            return lambda self: init(self)
        for decorator in (supplying, narrow):
            class Model:
                @decorator
                def __init__(self, device="cuda"): print(device)
            Model()
    """
    assert run(program, "--cpu").ok().stdout == "cuda:1\ncuda\n"


OUTER = {
    "required": ("def __init__(self, use_gpu): self.part = Detector()", "False"),
    "off by default": ("def __init__(self, use_gpu=False): self.part = Detector()", "use_gpu=False"),
    "cpu switch": ("def __init__(self, no_cuda=False): self.part = Detector()", "no_cuda=True"),
    "gpu device": ("def __init__(self, device='cuda'): self.part = Detector()", "'cpu'"),
    "open device": ("def __init__(self, device=None): self.part = Detector()", "device='cpu'"),
    "required device": ("def __init__(self, device): self.part = Detector()", "'cpu'"),
    "index": ("def __init__(self, gpu_id=0): self.part = Detector()", "-1"),
    "beside an index": ("def __init__(self, use_gpu=True, gpu=None): self.part = Detector()", "False, 0"),
    "keywords": ("def __init__(self, **options): self.part = Detector()", "use_gpu=False"),
    "popped": ("def __init__(self, **kw): kw.pop('use_gpu'); self.part = Detector()", "use_gpu=False"),
    "own base": ("def __init__(self, *a): super().__init__(*a, build=list); self.part = Detector()", "False"),
    "thread": (
        "def __init__(self, use_gpu=True):\n"
        "    thread = Thread(target=lambda: setattr(self, 'part', Detector()))\n"
        "    thread.start(), thread.join()",
        "False",
    ),
    "pool": ("def __init__(self, use_gpu=True): self.part = pool.submit(Detector).result()", "False"),
}


@pytest.mark.parametrize("shape", OUTER)
def test_every_way_to_be_told_starts_follow_mode(run, shape):
    body, arguments = OUTER[shape]
    run.write("outer.py", f"from __main__ import *\nclass Outer(Pipeline):\n{textwrap.indent(body, '    ')}")
    program = f"""
        from concurrent.futures import ThreadPoolExecutor
        from threading import Thread
        from models import Detector, Pipeline
        import forcecpu
        pool = ThreadPoolExecutor(1)
        from outer import Outer
        print(forcecpu.is_enabled(), Outer({arguments}).part.use_gpu, forcecpu.is_enabled())
        print(pool.submit(Detector).result().use_gpu)
    """
    outcome = run(program, **FOLLOW).ok()
    assert outcome.stdout == "False False True\nTrue\n"
    [record] = outcome.of_kind("constructor")
    assert record["inside"] == ["models.Pipeline" if shape == "own base" else "outer.Outer"]


def test_a_dataclass_tells_what_it_builds(run):
    program = """
        from dataclasses import dataclass, field
        from models import Detector

        @dataclass
        class Job:
            use_gpu: bool = True
            first: Detector = field(default_factory=Detector)
            def __post_init__(self): self.second = Detector()

        @dataclass
        class Open:
            device: str = None
            def __post_init__(self): self.part = Detector()

        job = Job(use_gpu=False)
        print(job.first.use_gpu, job.second.use_gpu, Open("cpu").part.use_gpu, Open().part.use_gpu)
    """
    assert run(program).ok().stdout == "False False False True\n"


def test_another_thread_is_not_inside(run):
    program = """
        from concurrent.futures import ThreadPoolExecutor
        from threading import Event
        from models import Detector, Pipeline
        begun = Event()
        other = ThreadPoolExecutor(1).submit(lambda: begun.wait() and Detector())
        print(Pipeline(False, lambda: begun.set() or other.result()).part.use_gpu)
    """
    assert run(program).ok().stdout == "True\n"


LIBRARY = """
    class Tokenizer:
        def __init__(self, use_gpu=True): self.use_gpu = use_gpu
    class Model:
        def __init__(self): self.tokenizer = Tokenizer(use_gpu=False)
    def create(name, use_gpu=True): return Tokenizer(use_gpu)
    def helper(use_gpu=False): return Tokenizer(use_gpu)
    def instantiate(cls, config): return cls(**config)
"""


@pytest.mark.parametrize(
    "call", ["Tokenizer(False)", "create('a', False)", "instantiate(Detector, {'use_gpu': False})"]
)
def test_follow_mode_starts_for_the_programs_word_and_not_for_a_part_kept_on_the_cpu(run, call):
    program = f"""
        import forcecpu
        from library import *
        from models import Detector, Pipeline

        class Buffer:
            def __init__(self, device="cpu", offload_device="cuda", use_gpu_nms=True): pass
        class Local:
            def __init__(self, use_gpu=False): self.part = Detector()

        Model(), helper(), Buffer("cpu"), Buffer("cuda", "cpu", False), Local()
        Pipeline(True, lambda: Detector(use_gpu=False)), Pipeline(build=lambda: Detector(use_gpu=False))
        print(forcecpu.is_enabled())
        {call}
        print(forcecpu.is_enabled())
    """
    assert run(program, env=library(run, LIBRARY), **FOLLOW).ok().stdout == "False\nTrue\n"


def test_a_librarys_class_is_changed_too(run):
    program = "import library, models; print(models.Pipeline(False, library.Tokenizer).part.use_gpu)"
    assert run(program, env=library(run, LIBRARY)).ok().stdout == "False\n"


@pytest.mark.parametrize(
    ("force", "printed"),
    [({}, "True cuda"), ({"use_gpu": True}, "True cpu"), ({"device": "cuda:1"}, "False cuda:1")],
)
def test_a_rule_beats_it_and_can_exempt_a_class(ruled, force, printed):
    program = """
        from models import Pipeline
        class Monitor:
            def __init__(self, use_gpu=True, device="cuda"): print(use_gpu, device)
        Pipeline(False, Monitor)
    """
    outcome = ruled({"__main__.Monitor": force}, program).ok()
    assert outcome.stdout == f"{printed}\n"
    assert [each["inside"] for each in outcome.records] == [["models.Pipeline"]]


@pytest.mark.parametrize("force", [{}, {"use_gpu": True}])
def test_an_exempt_class_does_not_start_follow_mode(ruled, force):
    program = """
        import forcecpu, models
        print(models.Pipeline(False).part.detector.use_gpu, models.Pipeline(True) and forcecpu.is_enabled())
    """
    assert ruled({"models.Pipeline": force}, program, "--mode", "follow").ok().stdout == "True False\n"


def test_a_rule_for_another_argument_leaves_the_switch_to_be_changed(ruled):
    program = "from models import *; print(Pipeline(False, Detector).part.use_gpu)"
    outcome = ruled({"models.Detector": {"weights": "small"}}, program).ok()
    assert outcome.stdout == "False\n"
    assert summary(outcome) == [
        ("constructor", "models.Detector", ["models.Pipeline"]),
        ("allocation", "Tensor.cuda", ["models.Pipeline", "models.Detector"]),
    ]


def test_classes_that_are_older_than_the_activation_and_its_undo(run):
    program = """
        import builtins
        from models import Detector, Pipeline
        before = (vars(Detector)["__init__"], builtins.__build_class__)
        import forcecpu
        for _ in range(2):
            forcecpu.enable()
            print(Pipeline(False, Detector).part.use_gpu)
            forcecpu.disable()
            print(Pipeline(False, Detector).part.use_gpu)
            assert vars(Detector)["__init__"] is before[0] and builtins.__build_class__ is before[1]
    """
    assert run.bare(program).ok().stdout == "False\nTrue\n" * 2


def test_children_know_what_the_command_line_said(run):
    child = "import models; print(models.Detector().use_gpu)"
    program = f"import subprocess, sys; subprocess.run([sys.executable, '-c', {child!r}], check=True)"
    assert (run(program, "--no-cuda").ok().stdout, run(program).ok().stdout) == ("False\n", "True\n")
    job = ["sh", "-c", '"$0" -c "$1"', run.interpreter(), child, "--cpu"]
    assert run.python("-m", "forcecpu", "--exec", "--", *job).ok().stdout == "False\n"


def test_classes_look_and_pickle_as_they_do_without_forcecpu(run):
    program = """
        import copy, dataclasses, gc, inspect, pickle, pydoc, sys, traceback, typing, weakref
        from unittest import mock

        @dataclasses.dataclass
        class Config:
            device: str = "cuda"

        class Model:
            def __init__(self, size: int, use_gpu: bool = True):
                "Builds it."
                self.size = size

        for cls in (Config, Model):
            init = cls.__init__
            print(inspect.signature(cls), inspect.getfullargspec(init), typing.get_type_hints(init), sorted(vars(cls)))
            print(init.__defaults__, init.__qualname__, inspect.isfunction(init), pydoc.render_doc(cls))
        print(inspect.getsource(Model.__init__), mock.create_autospec(Model)(1) is not None)
        things = (Config("cuda"), Model, Model(2))
        print(pickle.dumps(things), copy.deepcopy(things)[0], pickle.loads(pickle.dumps(Model.__init__)).__name__)
        try:
            Model()
        except TypeError as error:
            print(error)

        class Meta(type):
            def __init__(cls, *args): print(sys._getframe(1).f_code.co_name)
        class Ordinary(metaclass=Meta): pass

        def local():
            class Local:
                def __init__(self, use_gpu=True): pass
            return weakref.ref(type(Local()))
        reference = local()
        gc.collect()
        print(reference())
    """
    assert run(program, "--cpu").ok().stdout == run.bare(program).ok().stdout


def test_a_scripts_own_argparse_or_dataclasses_is_left_alone(run):
    run.write("argparse.py", "mine = True")
    run.write("dataclasses.py", "mine = True")
    outcome = run("import argparse, dataclasses; print(argparse.mine, dataclasses.mine)").ok()
    assert (outcome.stdout, outcome.stderr) == ("True True\n", "")
