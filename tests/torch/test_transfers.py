"""Transfers, factories and checkpoints: values, sharing and what is logged."""

import copy
import gc
import io
import os
import pickle
import sys
import weakref
from unittest import mock

import numpy as np
import pytest
import torch
from torch import nn

import forcecpu
from tests.torch.helpers import VERSION, logged, shared, since


def test_moves_within_one_device_share_memory():
    x = torch.ones(4).cuda()
    assert x.cuda() is x and x.to("cuda") is x and x.to(x.device) is x and x.to("cuda", torch.float32) is x
    assert shared(x[:2].cuda(), x) and shared(x.detach().to(0), x) and x.type(torch.cuda.FloatTensor) is x
    assert shared(torch.as_tensor(x, device="cuda"), x) and x.type_as(x) is x and x.to(x) is x
    host = x.cpu()
    assert not shared(host, x) and host.cpu() is host and host.to("cpu") is host and host.to(host.device) is host
    assert logged() == [("torch.Tensor.cuda", 16)]


def test_results_of_operators_are_copied_down():
    y = torch.ones(2).cuda() * 2
    snapshots = [y.cpu(), y.to("cpu"), y.to(torch.device("cpu")), y.detach().cpu(), y.type(torch.FloatTensor)]
    snapshots.append(torch.as_tensor(y, device="cpu"))
    y += 1
    assert [snapshot.tolist() for snapshot in snapshots] == [[2, 2]] * 6


def test_a_temporary_is_copied_down_if_anything_else_can_reach_its_memory():
    weight = torch.ones(2, device="cuda", requires_grad=True)
    result = weight.exp()
    result.sum().backward(retain_graph=True)
    box = [weight * 1]
    for reach in (lambda: weight.grad, lambda: weight.data, lambda: weight[:1], lambda: box[0], result.detach):
        # Inside an assert, pytest would hold a reference to the temporary.
        downloaded = reach().cpu()
        assert not shared(downloaded, reach())
    fresh = (weight * 2).cpu()
    assert fresh.cpu() is fresh and not shared(fresh.cuda(), fresh)


def test_placements_outlast_a_change_of_settings():
    x = torch.ones(2).cuda()
    y = x * 2
    forcecpu.enable(pretend="never")
    assert not shared(x.cpu(), x) and not shared(y.cpu(), y) and x.cuda() is x


def test_host_tensors_stay_shared_after_an_upload():
    before = torch.ones(2) * 2
    torch.ones(1).cuda()
    array = np.zeros(2, "float32")
    for host in (before, torch.zeros(2), torch.tensor([1.0]), torch.from_numpy(array), nn.Linear(1, 1).weight):
        assert host.cpu() is host and host.to("cpu") is host


def test_a_device_fed_back_keeps_its_placement():
    net = nn.Linear(2, 2).cuda()
    staging = torch.zeros(2)
    out = net(staging.cuda())
    for device in (net.weight.device, out.device):
        assert not shared(staging.to(device), staging) and net.bias.to(device) is net.bias
    assert not shared(staging.type_as(net.bias), staging) and not shared(staging.to(net.bias), staging)
    for made in (torch.zeros(2, device=net.weight.device), torch.ones_like(net.bias), net.bias.new_zeros(2)):
        assert made.cuda() is made and not shared(made.cpu(), made)
    assert out.device == torch.device("cpu") and out.device.type == "cpu" and out.device.index == 0
    assert torch.device("cpu").index is None and staging.device.index is None and staging.get_device() == -1
    assert torch.ones(1, device=torch.device(f"cuda:{out.device.index}")).cuda(out.device).item() == 1
    other = nn.Linear(2, 2).to(out.device).to(net.weight.device)
    assert not shared(other.weight.cpu(), other.weight)


def test_a_module_is_counted_once_and_not_held_twice():
    net = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4))
    weight, size = net[0].weight, sum(t.numel() * t.element_size() for t in net.state_dict().values())
    old_buffer = weakref.ref(net[1].running_mean)
    net.cuda().to("cuda").cuda(0).double().float().cuda()
    gc.collect()
    assert logged() == [("torch.nn.Module.cuda", size)] and net[0].weight is weight and old_buffer() is None


def test_a_module_move_leaves_earlier_views_behind():
    net = nn.Linear(1, 1)
    nn.init.ones_(net.weight)
    on_host = net.state_dict()
    net.cuda().weight.data.add_(1)
    on_gpu = net.state_dict()
    net.cpu().weight.data.add_(1)
    assert [on_host["weight"].item(), on_gpu["weight"].item(), net.weight.item()] == [1, 2, 3]


def test_tied_weights_and_gradients_survive():
    net = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2))
    net[1].weight = net[0].weight
    net(torch.ones(2)).sum().backward()
    gradient = net[0].weight.grad.clone()
    net.to("cuda", torch.float64)
    assert net[1].weight is net[0].weight and torch.equal(net[0].weight.grad, gradient.double())
    assert logged() == [("torch.nn.Module.to", 2 * 8 * 8)]


def test_sizes_follow_the_target_dtype():
    torch.ones(10).to("cuda", torch.float64)
    torch.zeros(3, 5, dtype=torch.int16, device="cuda:1")
    torch.tensor([1, 2], device=0)
    torch.cuda.DoubleTensor(3)
    assert [size for _, size in logged()] == [80, 30, 16, 24]
    assert [attempt.device for attempt in forcecpu.attempts()] == ["cuda", "cuda:1", "cuda:0", "cuda"]


def test_an_allocation_too_large_for_the_host_is_logged():
    with pytest.raises(torch.cuda.OutOfMemoryError, match="out of memory") as caught:
        torch.empty(2**46, device="cuda")
    assert "allocate" in str(caught.value)
    assert logged() == [("torch.empty", 2**48)]


def test_as_tensor_copies_to_the_gpu():
    array = np.zeros(2, "float32")
    host = torch.zeros(2)
    made = [torch.as_tensor(array, device="cuda"), torch.asarray(array, device="cuda"), torch.cuda.FloatTensor(array)]
    made += [torch.as_tensor(host, device="cuda"), made[0].new(array)]
    for tensor in made:
        tensor += 1
    assert array.tolist() == host.tolist() == [0, 0]


def test_other_accelerators():
    for name in ("mps", "xpu", "xpu:0", "npu:0"):
        net = nn.Linear(1, 1).to(name)
        assert net(torch.ones(1, device=name) + torch.ones(1).to(name)).shape == (1,)
    assert not torch.backends.mps.is_available()


def test_every_factory_takes_the_gpu():
    gpu = {"device": "cuda"}
    made = [
        torch.logspace(0, 1, 2, **gpu),
        torch.hann_window(4, **gpu),
        torch.tril_indices(2, 2, **gpu),
        torch.fft.fftfreq(4, **gpu),
        torch.scalar_tensor(1, **gpu),
        torch.empty_strided((2,), (1,), **gpu),
        torch.randint_like(torch.ones(2), 3, **gpu),
        torch.ops.aten.ones.default([2], device=torch.device("cuda")),
        torch._C._VariableFunctions.zeros(2, **gpu),
        nn.Conv2d(1, 1, 1, **gpu).weight,
        nn.LSTM(1, 1, **gpu).weight_ih_l0,
        nn.utils.skip_init(nn.Linear, 1, 1, **gpu).weight,
        torch.ones(2, requires_grad=True, **gpu),
    ]
    assert all(tensor.cuda() is tensor for tensor in made) and made[-1].is_leaf


@since(2, 0)
def test_the_default_device_is_logged_and_restored():
    with torch.device("cuda"):
        inside, host = torch.zeros(2), torch.zeros(3, device="cpu")
        with torch.device("meta"):
            assert torch.zeros(4).is_meta
    outside = torch.zeros(5)
    assert logged() == [("torch.zeros", 8)]
    assert inside.cuda() is inside and host.cpu() is host and outside.cpu() is outside


def test_legacy_types():
    x = torch.ones(2).type(torch.cuda.LongTensor)
    assert x.dtype == torch.int64 and isinstance(x, torch.cuda.LongTensor) and x.type("torch.cuda.HalfTensor").dtype
    assert not isinstance(torch.ones(1), torch.cuda.FloatTensor) and not isinstance("x", torch.cuda.FloatTensor)
    assert nn.Linear(1, 1).type(torch.cuda.DoubleTensor).weight.dtype == torch.cuda.DoubleTensor.dtype
    assert torch.ones(1).type(x.type()).dtype == torch.int64
    assert pickle.loads(pickle.dumps(torch.cuda.FloatTensor)) is torch.cuda.FloatTensor
    assert torch.cuda.FloatTensor().numel() == 0 and torch.cuda.FloatTensor(torch.Size([2, 3])).shape == (2, 3)


def test_storages():
    assert torch.cuda.FloatStorage(3).size() == 3 and torch.UntypedStorage(5, device="cuda").nbytes() == 5
    host = torch.ones(2)
    moved = host.storage().cuda()
    moved[0] = 7
    assert host.tolist() == [1, 1] and moved.tolist() == [7, 1]
    assert [size for _, size in logged()] == [12, 5, 8]


def test_checkpoints_in_both_formats():
    for zipped in (True, False):
        blob = io.BytesIO()
        with mock.patch("torch.serialization.location_tag", return_value="cuda:3"):
            torch.save({"w": torch.arange(3.0)}, blob, _use_new_zipfile_serialization=zipped)
        for location, index in ((None, 3), ({"cuda:3": "cuda:0"}, 0)):
            loaded = torch.load(io.BytesIO(blob.getvalue()), map_location=location, weights_only=False)["w"]
            assert loaded.tolist() == [0, 1, 2] and loaded.get_device() == index and loaded.cuda(index) is loaded
        on_host = torch.load(io.BytesIO(blob.getvalue()), map_location="cpu", weights_only=False)["w"]
        assert on_host.tolist() == [0, 1, 2]
    assert logged() == [("torch.load", 12)] * 4


def test_what_is_saved_opens_without_forcecpu():
    net = nn.Linear(1, 1).cuda()
    blob = io.BytesIO()
    torch.save([net, net.weight.device, torch.ones(1).pin_memory(), torch.ones], blob)
    assert b"forcecpu" not in blob.getvalue() + pickle.dumps(net)
    twin = copy.deepcopy(net)
    assert not shared(twin.weight, net.weight) and not shared(twin.weight.cpu(), twin.weight)


def test_pinned_memory():
    host = torch.ones(2)
    pinned = host.pin_memory()
    assert pinned.is_pinned() and not host.is_pinned() and pinned.pin_memory() is pinned and pinned.cpu() is pinned
    assert not shared(pinned, host) and torch.empty(3, pin_memory=True).is_pinned() and not pinned.cuda().is_pinned()


def test_subclasses_and_lazy_modules():
    class Tagged(torch.Tensor):
        pass

    tagged = torch.ones(2).as_subclass(Tagged)
    moved = tagged.cuda()
    assert type(moved) is type(moved.cpu()) is type(tagged.to("cuda")) is Tagged and not shared(moved, tagged)
    net = nn.LazyLinear(2).cuda().to("cuda").cpu().cuda()
    assert net(torch.ones(1, 3).cuda()).shape == (1, 2)
    packed = nn.utils.rnn.pack_sequence([torch.ones(2, 1)])
    assert nn.GRU(1, 1).cuda()(packed.to("cuda"))[1].shape == (1, 1, 1) and packed.cuda().data.shape == (2, 1)
    assert torch.eye(2).to_sparse().cuda().cpu().to_dense().tolist() == [[1, 0], [0, 1]]


def test_torchs_errors_come_through():
    with pytest.raises(NotImplementedError, match="meta"):
        torch.ones(1, device="meta").cuda()
    with pytest.raises(TypeError):
        torch.ones(1).to("cuda", nonsense=1)
    with pytest.raises(RuntimeError, match="negative"):
        torch.zeros(-1, device="cuda")
    with pytest.raises(RuntimeError):
        torch.zeros(1, device="cuda:x")
    with pytest.raises(TypeError, match="floating"):
        nn.Linear(1, 1).to("cuda", torch.int32)


def test_disable_restores_every_attribute():
    def attributes():
        owners = [module for name, module in list(sys.modules.items()) if name.split(".")[0] == "torch"]
        owners += [torch.Tensor, nn.Module, torch.UntypedStorage, torch.device, nn.DataParallel]
        return {(id(owner), name): value for owner in owners for name, value in list(vars(owner).items())}

    forcecpu.disable()
    # As on a machine without a GPU, where torch's own refusal shows that the patches are gone.
    os.environ["CUDA_VISIBLE_DEVICES"] = "-1"
    before, metaclasses = attributes(), (type(torch.device), type(torch.Generator))
    for _ in range(2):
        forcecpu.enable(quiet=True)
        assert nn.Linear(1, 1).cuda()(torch.ones(1, device=0)).cpu().shape == (1,)
        torch.set_default_tensor_type(torch.cuda.FloatTensor)
        torch.set_default_tensor_type(torch.FloatTensor)
        forcecpu.disable()
    after = attributes()
    assert [key[1] for key, value in before.items() if callable(value) and after.get(key) is not value] == []
    assert set(vars(torch.Tensor)) == {name for owner, name in before if owner == id(torch.Tensor)}
    assert (type(torch.device), type(torch.Generator)) == metaclasses
    assert "cuda" in vars(torch.version) and str(torch.device("cpu")) == "cpu" != torch.device("cpu")
    for request in (lambda: torch.ones(1).cuda(), lambda: torch.ones(1, device="cuda")):
        with pytest.raises((AssertionError, RuntimeError)):
            request()
    assert VERSION >= (2, 16) or torch.jit.script(pad)(torch.ones(1)).shape == (2,)


def pad(x):
    return torch.cat([x, torch.zeros(1)])
