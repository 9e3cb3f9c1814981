"""TorchScript, fx, export and torch.compile, over code that names the GPU and code that does not."""

import inspect
import io

import torch
import torch.fx
from torch import nn

from tests.torch.helpers import VERSION, before, since

if VERSION >= (2, 0):
    import torch._dynamo


class Shift(nn.Module):
    def __init__(self):
        super().__init__()
        self.where = torch.device("cuda")
        self.layer = nn.Linear(2, 2)

    def forward(self, x):
        uploaded = x.to("cuda").add_(1)
        return self.layer(uploaded) + torch.ones(2, device=self.where) + offset(x).cpu()


def offset(x):
    return x.cuda() * torch.tensor([2.0], device="cuda:0") + torch.zeros_like(x, device=torch.device("cuda"))


def portable(x):
    if x.device == torch.device("cuda") or x.is_cuda:
        return x.cuda() + 1
    return x + torch.zeros(2, device=x.device) + torch.tensor(1.0).to(x.device) + x.new_ones(2)


def same_as_eager(convert):
    net, x = Shift().cuda(), torch.ones(2)
    converted = convert(net, x)
    for _ in range(3):
        assert torch.allclose(converted(x), net(x)) and x.tolist() == [1, 1]


@before(2, 16)
def test_script():
    same_as_eager(lambda net, x: torch.jit.script(net))
    assert torch.jit.script(portable)(torch.ones(2)).tolist() == [3, 3]


@before(2, 16)
def test_script_given_a_device():
    def make(where: torch.device):
        return torch.ones(2, device=where) + torch.ones(2).to(where)

    assert torch.jit.script(make)(torch.device("cuda")).tolist() == [2, 2]


@before(2, 16)
def test_trace_save_and_load():
    def through_a_file(net, x):
        blob = io.BytesIO()
        torch.jit.save(torch.jit.trace(net, x), blob)
        return torch.jit.load(io.BytesIO(blob.getvalue()), map_location="cuda:0")

    same_as_eager(through_a_file)


def test_fx():
    same_as_eager(lambda net, x: torch.fx.symbolic_trace(net))


@since(2, 6)
def test_export():
    for strict in (False, True):
        same_as_eager(lambda net, x, strict=strict: torch.export.export(net, (x,), strict=strict).module())


@since(2, 4)
def test_compile():
    same_as_eager(lambda net, x: torch.compile(net, backend="aot_eager", fullgraph=True))
    assert torch.compile(portable, backend="aot_eager", fullgraph=True)(torch.ones(2).cuda()).tolist() == [3, 3]


@since(2, 4)
def test_compile_as_the_first_request():
    compiled = torch.compile(offset, backend="aot_eager", fullgraph=True, dynamic=True)
    assert [compiled(torch.ones(n)).sum().item() for n in (2, 3)] == [4, 6]


@since(2, 6)
def test_compile_over_unbound_methods_and_legacy_types():
    def convert(x):
        return torch.Tensor.cpu(torch.Tensor.to(x, torch.float64)) + torch.Tensor.cuda(x).type(torch.cuda.LongTensor)

    assert torch.compile(convert, backend="eager", fullgraph=True)(torch.full((1,), 1.5)).item() == 2.5


@since(2, 6)
def test_compile_over_questions_and_waits():
    def step(x):
        where = "cuda" if torch.cuda.is_available() else x.device.type
        return x + torch.ones(2, device=where) + torch.ones(2, device=torch.device("cpu"))

    def timed(x):
        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.Stream()), torch.cuda.device(0):
            torch.cuda.nvtx.range_push("step")
            x = x.to(torch.cuda.current_device()) + torch.ones(2, device=0)
        return x

    assert torch.compile(step, backend="eager", fullgraph=True)(torch.ones(2).cuda()).tolist() == [3, 3]
    assert torch.compile(timed, backend="eager")(torch.ones(2)).tolist() == [2, 2]


@since(2, 4)
def test_compile_over_casts_and_devices():
    def step(x, y):
        if x.device != y.device or str(x.device) == "meta" or torch.version.cuda == "0":
            y = y.to(x.device)
        z = x.double().clone().contiguous().float() + torch.ones(2, device=torch.device(x.device.type))
        return z + y.long() if x.is_cpu else z + y

    x = torch.ones(2).cuda()
    assert torch.compile(step, backend="eager", fullgraph=True)(x, x * 2).tolist() == [4, 4]


@since(2, 4)
def test_compile_with_the_gpu_as_default_and_data_parallel():
    torch.set_default_device("cuda")
    net = nn.DataParallel(nn.Linear(2, 1), [0, 1])
    assert torch.compile(lambda x: x + torch.ones(2), backend="eager", fullgraph=True)(torch.ones(2)).sum() == 4
    assert torch.equal(torch.compile(net, backend="eager")(torch.ones(3, 2)), net(torch.ones(3, 2)))


@since(2, 4)
def test_a_module_is_copied_to_fake_tensors():
    net = nn.Linear(1, 1).cuda()
    fake = torch._dynamo.utils.deepcopy_to_fake_tensor(net, torch._subclasses.FakeTensorMode())
    assert isinstance(fake.weight, torch._subclasses.FakeTensor)


@since(2, 4)
def test_inductor():
    same_as_eager(lambda net, x: torch.compile(net, mode="reduce-overhead", fullgraph=True))


@since(2, 0)
def test_function_transforms():
    total = torch.func.vmap(torch.func.grad(lambda x: (x.cuda() * torch.full((2,), 3.0, device="cuda")).cpu().sum()))
    assert total(torch.ones(2, 2)).tolist() == [[3, 3], [3, 3]]


def test_introspection():
    torch.ones(1).cuda()
    assert inspect.isbuiltin(torch.zeros) and "device" in torch.zeros.__doc__ and torch.Tensor.cpu.__name__ == "cpu"
    assert list(inspect.signature(torch.cuda.synchronize).parameters) == ["device"]
    assert type(torch.ones(1).device) is type(torch.device(0)) is torch.device
    assert type(torch.Generator("cuda")) is torch.Generator
    assert torch.zeros in torch.overrides.get_ignored_functions()
    assert torch.Tensor.to in torch.overrides.get_testing_overrides()
