"""Constructors with a GPU switch and no rule, under torch's compilers and serialisers."""

import dataclasses
import io
import subprocess
import sys

import cloudpickle
import pytest
import torch
from torch import nn

import forcecpu
from tests.torch.helpers import before, since


class Head(nn.Module):
    def __init__(self, device=torch.device("cuda")):  # noqa: B008
        super().__init__()
        self.where = device
        self.layer = nn.Linear(2, 2).to(device)

    def forward(self, x):
        return self.layer(x)


class Pipeline(nn.Module):
    def __init__(self, device="cuda"):
        super().__init__()
        self.head = Head()

    def forward(self, x):
        return self.head(x)


class Scale:
    def __init__(self, factor: float, use_gpu: bool = True):
        self.factor = factor
        self.use_gpu = use_gpu


@dataclasses.dataclass
class Options:
    factor: float
    use_gpu: bool = True


def scaled(x):
    return x * Scale(2.0).factor


def test_a_device_object_becomes_the_cpu():
    assert Pipeline(torch.device("cpu")).head.where == torch.device("cpu")
    [attempt] = forcecpu.attempts()
    assert (attempt.kind, attempt.framework, attempt.api) == ("constructor", "torch", f"{__name__}.Head")


def test_the_device_of_a_tensor_on_the_gpu_does_not_say_cpu():
    Pipeline(torch.ones(1).cuda().device)
    assert [attempt.kind for attempt in forcecpu.attempts()] == ["allocation"] * 2


@before(2, 16)
def test_torchscript():
    model, x = Pipeline("cpu"), torch.ones(2)
    assert torch.equal(torch.jit.script(model)(x), model(x))
    assert torch.jit.script(scaled)(x).tolist() == [2, 2]


@since(2, 4)
@pytest.mark.parametrize("cls", [Scale, Options])
def test_compile_traces_through_a_constructor(cls):
    compiled = torch.compile(lambda x: x * cls(2.0).factor * cls(3.0, False).factor, backend="eager", fullgraph=True)
    assert compiled(torch.ones(2)).tolist() == [6, 6]


def test_a_saved_model_loads():
    model, file = Pipeline("cpu"), io.BytesIO()
    torch.save(model, file)
    assert b"forcecpu" not in file.getvalue()
    loaded = torch.load(io.BytesIO(file.getvalue()), weights_only=False)
    assert torch.equal(loaded(torch.ones(2)), model(torch.ones(2)))


def test_a_class_pickled_by_value_needs_no_forcecpu():
    class Base:
        def __new__(cls, use_gpu=True):
            return super().__new__(cls)

        def __init__(self, use_gpu=True):
            self.use_gpu = use_gpu

    class Local(Base):
        def __init__(self, cuda=True):
            super().__init__(cuda)

    saved = cloudpickle.dumps(Local)
    program = "import pickle, sys; print(pickle.load(sys.stdin.buffer)().use_gpu, 'wrapt' in sys.modules)"
    command = ["env", "FORCECPU=0", sys.executable, "-c", program]
    assert subprocess.check_output(command, input=saved) == b"True False\n"
    assert cloudpickle.loads(saved)(False).use_gpu is False


def test_a_subclass_of_a_class_written_in_c():
    class Options(torch._C.FileCheck):
        def __init__(self, use_gpu=True):
            super().__init__()
            self.use_gpu = use_gpu

    class Outer:
        def __init__(self, use_gpu=True):
            self.options = Options()

    assert Outer(False).options.use_gpu is False
