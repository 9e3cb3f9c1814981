"""What a program learns about where its tensors are, and the copies that follow from acting on it."""

import copy
import io
import pickle

import torch
from torch import nn

from tests.torch.helpers import logged, on_gpu, shared, since


def test_a_move_between_gpus_copies():
    first = on_gpu()
    second = first.to("cuda:1")
    assert not shared(first, second) and second.cuda(1) is second and not shared(second.cuda(), second)
    assert not shared(first.to(second.device), first) and not shared(second.type_as(first), second)
    assert [first.get_device(), second.get_device(), second.device.index] == [0, 1, 1]
    with torch.cuda.device(1):
        assert second.cuda() is second
    net = nn.Linear(1, 1).cuda(0)
    earlier = net.state_dict()["weight"]
    assert not shared(net.cuda(1).weight, earlier) and net.weight.get_device() == 1
    assert [size for _, size in logged()] == [8] * 7


def test_a_branch_that_only_moves_takes_the_gpu_path():
    def by_is_cuda(x):
        if x.is_cuda:
            x = x.cpu()
        return x

    def by_expression(x):
        return x.detach().cpu().numpy() if x.is_cuda else x.detach().numpy()

    def by_is_cpu(x):
        return x if x.is_cpu else x.to("cpu")

    def by_type(x):
        if x.device.type != "cpu":
            x = x.cpu()
        return x

    def by_device(x):
        if x.device != torch.device("cpu"):
            x = x.cpu()
        return x

    host, x = torch.ones(2), on_gpu()
    result = x * 1
    downloads = (by_is_cuda, by_expression, by_is_cpu, by_type, by_device)
    snapshots = [download(each) for download in downloads for each in (x, result)]
    x += 1
    result += 1
    assert [snapshot.tolist() for snapshot in snapshots] == [[1, 1]] * 10
    assert all(shared(torch.as_tensor(download(host)), host) for download in downloads)


def test_a_device_keeps_its_placement_however_it_is_passed_on():
    device, host = on_gpu().device, torch.zeros(2)
    for spelling in (torch.device(device), copy.deepcopy(device), device.type, str(device), torch.device(str(device))):
        moved = host.to(spelling)
        assert not shared(moved, host) and not shared(moved.cpu(), moved)
    assert {device: 1}[torch.device("cuda:0")] == 1 and {device: 1}.get(torch.device("cpu")) is None
    assert host.to(pickle.loads(pickle.dumps(device))).get_device() == 0


def test_a_result_is_copied_to_the_device_of_a_weight():
    weight, data = on_gpu(), torch.arange(4.0) / 2
    for batch in (data[:2].to(weight.device), data[:2].to(weight), data[:2].type_as(weight)):
        batch.zero_()
    activation = weight.requires_grad_() * 2
    assert data[1] == 0.5 and activation.to(weight.device) is activation


def test_copies_and_casts_keep_their_placement():
    x, host = on_gpu(), torch.ones(2)
    for convert in (torch.Tensor.clone, torch.Tensor.double, lambda t: t.long(), lambda t: t.expand(2, 2).contiguous()):
        here, there = convert(host), convert(x)
        assert here.cpu() is here and there.cuda() is there
    assert len(logged()) == 1


@since(2, 0)
def test_a_forced_array_is_a_download():
    x, host = on_gpu(), torch.ones(2)
    arrays = [x.numpy(force=True), host.numpy(force=True)]
    x += 1
    host += 1
    assert [array.tolist() for array in arrays] == [[1, 1], [2, 2]]


def test_a_computed_leaf_still_gets_its_gradient():
    x = (on_gpu() + 1).requires_grad_().to("cuda")
    (3 * x).sum().backward()
    assert x.grad.tolist() == [3, 3]


def test_a_parameter_is_kept_only_if_it_was_computed_on_the_gpu():
    net, device = nn.Module(), torch.device("cuda")
    net.first = nn.Parameter(torch.ones(2, device=device) / 2).to(device)
    net.second = nn.Parameter(torch.ones(2).cuda() / 2).cuda()
    net.third = nn.Parameter(torch.ones(2) / 2).to(device)
    net.fourth = nn.Parameter(torch.ones(2) / 2).cuda(device=0)
    assert [name for name, _ in net.named_parameters()] == ["first", "second"]


def test_what_was_saved_from_the_gpu_is_copied_down():
    x, blob = on_gpu(), io.BytesIO()
    torch.save(x, blob)
    for location in (None, x.device, "cpu"):
        loaded = torch.load(io.BytesIO(blob.getvalue()), map_location=location)
        assert shared(loaded.cpu(), loaded) == (location == "cpu")
        assert shared(loaded.to(x.device), loaded) == (location is None or location is x.device)


@since(2, 3)
def test_the_module_of_a_tensors_device_is_the_gpus():
    x = on_gpu()
    assert torch.get_device_module(x.device) is torch.cuda and torch.get_device_module("cpu") is torch.cpu
    assert getattr(torch, x.device.type).memory_allocated() == 8


@since(2, 0)
def test_data_is_copied_to_the_default_device():
    host = torch.zeros(2)
    with torch.device("cuda"):
        made = [torch.as_tensor(host), torch.as_tensor(host.numpy()), torch.asarray(host.numpy())]
    for tensor in made:
        tensor += 1
    assert host.tolist() == [0, 0] and [size for _, size in logged()] == [8, 8, 8]


def test_the_tensor_constructor_follows_the_default_type():
    torch.set_default_tensor_type(torch.cuda.FloatTensor)
    x = torch.Tensor(3, 2)
    assert logged() == [("torch.Tensor", 24)] and x.cuda() is x


def test_autocast_for_a_tensors_device_is_the_gpus():
    x = torch.ones(2, 2, device="cuda")
    with torch.autocast(x.device.type):
        assert (x @ x).dtype == torch.float16
