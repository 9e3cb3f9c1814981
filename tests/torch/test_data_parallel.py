"""DataParallel splits, replicates and gathers as it does on several GPUs."""

import collections
import copy
import threading

import pytest
import torch
from torch import nn
from torch.nn import parallel

import forcecpu
from forcecpu.frameworks.torch.core import placement
from tests.torch.helpers import shared, since

Pair = collections.namedtuple("Pair", "first second")


class Calls(nn.Module):
    """Has one weight, and passes itself and its arguments to `function`."""

    def __init__(self, function):
        super().__init__()
        self.weight, self.function = nn.Parameter(torch.ones(())), function

    def forward(self, *args, **kwargs):
        return self.function(self, *args, **kwargs)


def gpu_of(tensor):
    where = placement.of(tensor)
    return where.index if where else None


def allocations():
    return [(each.api, each.device, each.bytes) for each in forcecpu.attempts() if each.kind == "allocation"]


def test_each_replica_has_its_part_of_the_batch_on_its_own_gpu():
    seen = {}

    def note(module, x, *, scale, name):
        made = torch.ones(1).cuda()
        seen[torch.cuda.current_device()] = x.tolist(), name, [gpu_of(each) for each in (x, scale, module.weight, made)]
        return x * scale * module.weight

    net = nn.DataParallel(Calls(note).cuda(1), [1, 2, 3], output_device=2)
    result = net(torch.arange(5.0), scale=torch.full((5,), 2.0).cuda(1), name="a")
    assert seen == {1: ([0, 1], "a", [1] * 4), 2: ([2, 3], "a", [2] * 4), 3: ([4], "a", [3] * 4)}
    assert (result.tolist(), gpu_of(result), torch.cuda.current_device()) == ([0, 2, 4, 6, 8], 2, 0)
    seen.clear()
    assert net(torch.ones(1), scale=torch.ones(1), name="b").tolist() == [1] and list(seen) == [1]


def test_scalars_become_a_vector_and_gradients_add_up():
    net = nn.DataParallel(Calls(lambda module, x: (module.weight * x).mean()).cuda(), [0, 1])
    x = torch.arange(4.0, requires_grad=True)
    with pytest.warns(UserWarning, match="scalars"):
        losses = net(x)
    losses.sum().backward()
    assert (losses.tolist(), net.module.weight.grad.item(), x.grad.tolist()) == ([0.5, 2.5], 3, [0.5] * 4)


def test_batch_norm_sees_each_part_and_keeps_the_first_replicas_statistics():
    net = nn.DataParallel(nn.BatchNorm1d(1, momentum=1.0), [0, 1]).cuda()
    result = net(torch.tensor([[0.0], [2.0], [10.0], [30.0]]))
    assert result.flatten().tolist() == pytest.approx([-1, 1, -1, 1], abs=1e-4)
    assert (net.module.running_mean.item(), net.module.num_batches_tracked.item()) == (1, 1)


def test_nested_outputs_along_another_dimension():
    module = Calls(lambda _, batch: {"pair": Pair(batch["x"].sum(1, keepdim=True), [batch["x"], None])}).cuda()
    batch = {"x": torch.arange(8.0).view(2, 4)}
    for result in (nn.DataParallel(module, [0, 1], -1, 1)(batch), parallel.data_parallel(module, batch, [0, 1], -1, 1)):
        sums, (joined, nothing) = result["pair"].first, result["pair"].second
        assert sums.tolist() == [[1, 5], [9, 13]] and torch.equal(joined, batch["x"]) and nothing is None
        assert gpu_of(joined) is None


def test_python_numbers_gather_and_a_difference_is_told(recwarn):
    net = nn.DataParallel(Calls(lambda _, x: ([0.5, float(len(x))], x, 0, "text")).cuda(), [0, 1])
    times, x, zero, text = net(torch.ones(4))
    assert (times, len(x), zero, text, len(recwarn)) == ([0.5, 2.0], 4, 0, "text", 0)
    with pytest.warns(UserWarning, match="different values of type float"):
        assert net(torch.ones(3))[0] == [0.5, 2.0]


def test_replicas_run_together_with_the_callers_grad_mode_and_autocast():
    meeting = threading.Barrier(3, timeout=60)

    def product(module, x):
        meeting.wait()
        return x @ (module.weight * x).T

    net = nn.DataParallel(Calls(product).cuda(), [0, 1, 2])
    result = net(torch.ones(3, 2))
    assert (result.dtype, result.requires_grad) == (torch.float32, True)
    with torch.no_grad(), torch.autocast("cuda"):
        result = net(torch.ones(3, 2))
    assert (result.dtype, result.requires_grad) == (torch.float16, False)


def test_replicas_may_change_their_inputs_in_inference_mode():
    with torch.inference_mode():
        assert nn.DataParallel(nn.ReLU(inplace=True), [0, 1])(-torch.ones(2)).tolist() == [0, 0]


def test_each_replica_draws_from_its_own_gpus_stream():
    torch.manual_seed(0)
    torch.cuda.manual_seed(1)
    expected = [torch.rand(4, device=index) for index in (0, 1)]
    torch.manual_seed(0)
    torch.cuda.manual_seed(1)
    result = nn.DataParallel(Calls(lambda _, x: torch.rand_like(x)).cuda(), [0, 1])(torch.ones(8))
    assert result.tolist() == torch.cat(expected).tolist() and not torch.equal(result[:4], result[4:])


def test_a_replicas_error_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        nn.DataParallel(Calls(lambda _, x: x * (1 / (len(x) - 1))).cuda(), [0, 1])(torch.ones(3))


def test_what_a_replica_stores_is_lost_and_a_recurrent_layer_trains():
    net = nn.DataParallel(Calls(lambda module, x: setattr(module, "last", x)).cuda(), [0, 1])
    assert net(torch.ones(2)) is None and not hasattr(net.module, "last")
    lstm, batch = nn.LSTM(2, 3).cuda(), torch.randn(5, 4, 2).cuda()
    twin = copy.deepcopy(lstm)
    nn.DataParallel(lstm, [0, 1], dim=1)(batch)[0].sum().backward()
    twin(batch)[0].sum().backward()
    torch.testing.assert_close([each.grad for each in lstm.parameters()], [each.grad for each in twin.parameters()])


def test_scatters_replicas_and_gathers_are_logged_with_their_sizes():
    net = nn.DataParallel(nn.Linear(3, 1).cuda(), [0, 1])
    net(torch.ones(3, 3))
    assert allocations()[1:] == [
        ("torch.nn.parallel.scatter", "cuda:0", 24),
        ("torch.nn.parallel.scatter", "cuda:1", 12),
        ("torch.nn.parallel.replicate", "cuda:1", 16),
        ("torch.nn.parallel.gather", "cuda:0", 4),
    ]
    assert {each.file for each in forcecpu.attempts()} == {__file__}


def test_with_one_gpu_the_module_and_the_inputs_are_uploaded():
    net, host = nn.DataParallel(Calls(lambda _, pair: pair.first.add_(1)), [1]), torch.zeros(3)
    assert gpu_of(net.module.weight) == 1
    result = net(Pair(host, None))
    assert (host.tolist(), result.tolist(), gpu_of(result)) == ([0] * 3, [1] * 3, 1)
    assert shared(net(Pair(result, None)), result)
    assert allocations() == [("torch.nn.Module.to", "cuda:1", 4), ("torch.nn.parallel.scatter", "cuda:1", 12)]


def test_a_wrapper_without_gpus_waits_for_the_first_request():
    net = nn.DataParallel(nn.Linear(2, 1))
    twin = copy.deepcopy(net)
    net(torch.ones(1, 2))
    assert (net.device_ids, allocations()) == ([], [])
    batch = torch.ones(1, 2).cuda()
    for each in (net, twin):
        each(batch)
        assert (each.device_ids, gpu_of(each.module.weight)) == ([0], 0)
    assert [size for _, _, size in allocations()] == [8, 12, 12]


def test_the_default_is_as_many_gpus_as_the_program_was_told_of():
    if torch.cuda.device_count() < 2:
        raise RuntimeError("needs two GPUs")
    net = nn.DataParallel(Calls(lambda _, x: x.mean(0, keepdim=True))).cuda()
    assert net(torch.arange(4.0)).tolist() == [0.5, 2.5] and net.device_ids == [0, 1]


@since(2, 2)
def test_the_primitives_place_their_results():
    comm, x = parallel.comm, torch.arange(4.0).cuda()
    copies, parts = comm.broadcast(x, [0, 1]), comm.scatter(x, [0, 1], [1, 3])
    assert [gpu_of(each) for each in (*copies, *parts)] == [0, 1, 0, 1] and shared(copies[0], x) and shared(parts[0], x)
    total = comm.reduce_add(copies, 1)
    assert (total.tolist(), gpu_of(total), gpu_of(comm.gather(parts, 0, "cpu"))) == ([0, 2, 4, 6], 1, None)
    replicas = parallel.replicate(nn.Linear(1, 1).cuda(), [x.device, torch.device("cuda:1")])
    assert [gpu_of(replica.weight) for replica in replicas] == [0, 1]


def test_ddp_uploads_its_inputs(tmp_path):
    torch.distributed.init_process_group("nccl", f"file://{tmp_path / 'group'}", rank=0, world_size=1)
    net = parallel.DistributedDataParallel(Calls(lambda module, pair: pair.first.add_(1) * module.weight).cuda(1), [1])
    host, before = torch.zeros(3), len(allocations())
    assert net(Pair(host, None)).tolist() == [1] * 3 and host.tolist() == [0] * 3
    assert allocations()[before:] == [("torch.nn.parallel.scatter", "cuda:1", 12)]
