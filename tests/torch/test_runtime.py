"""The `torch.cuda` namespace: questions, random streams, events, graphs, memory, optimisers and profilers."""

import threading
import time

import pytest
import torch
import torch.utils.checkpoint
from torch import nn

import forcecpu
from tests.torch.helpers import logged, since


def test_a_repeated_question_is_logged_once():
    for _ in range(5):
        torch.cuda.is_available()
    assert logged("query") == [("torch.cuda.is_available", None)]


def test_the_selected_gpu_is_per_thread():
    torch.cuda.set_device(1)
    with torch.cuda.device("cuda:2"):
        assert torch.cuda.current_device() == 2
    seen = []
    thread = threading.Thread(target=lambda: seen.append(torch.cuda.current_device()))
    thread.start()
    thread.join()
    assert (torch.cuda.current_device(), seen) == (1, [0])


def test_seeding_the_gpu_leaves_the_hosts_stream_alone():
    torch.manual_seed(0)
    expected = [torch.rand(3), torch.empty(3).normal_(), torch.randperm(9), torch.rand_like(torch.empty(3))]
    torch.manual_seed(0)
    torch.cuda.manual_seed(1)
    drawn = [torch.rand(3)]
    on_gpu = torch.rand(3, device="cuda")
    drawn += [torch.empty(3).normal_(), torch.randperm(9)]
    torch.cuda.manual_seed_all(1)
    drawn.append(torch.rand_like(torch.empty(3)))
    assert all(map(torch.equal, drawn, expected)) and torch.equal(on_gpu, torch.rand(3, device="cuda"))
    assert (torch.initial_seed(), torch.cuda.initial_seed()) == (0, 1)
    state = torch.get_rng_state()
    first = torch.rand(3)
    torch.set_rng_state(state)
    assert torch.equal(first, torch.rand(3))


def test_the_gpus_state_replays_dropout():
    x = torch.ones(200).cuda()
    state = torch.cuda.get_rng_state()
    first = nn.functional.dropout(x)
    torch.cuda.set_rng_state(state)
    assert torch.equal(first, nn.functional.dropout(x))
    torch.cuda.set_rng_state_all([torch.arange(16, dtype=torch.uint8)])
    with torch.random.fork_rng(devices=[0]):
        inside = torch.rand(3, device="cuda")
    assert torch.equal(inside, torch.rand(3, device="cuda"))


def test_activation_checkpointing_replays_dropout():
    x = torch.ones(200, device="cuda", requires_grad=True)
    torch.cuda.manual_seed(7)
    y = torch.utils.checkpoint.checkpoint(nn.Dropout(), x, use_reentrant=True)
    y.sum().backward()
    assert torch.equal(x.grad, y.detach())


def test_events_and_streams():
    side, start, stop = torch.cuda.Stream(), torch.cuda.Event(enable_timing=True), torch.cuda.Event(True)
    with torch.cuda.stream(side):
        assert torch.cuda.current_stream() == side != torch.cuda.default_stream()
        start.record()
        time.sleep(0.02)
        side.record_event(stop).wait()
    assert start.elapsed_time(stop) >= 20 and isinstance(torch.cuda.current_stream(), torch.cuda.Stream)
    with pytest.raises((ValueError, RuntimeError), match="enable_timing"):
        side.record_event().elapsed_time(stop)


@since(2, 6)
def test_the_generic_stream_and_event():
    stream, event = torch.Stream("cuda"), torch.Event(enable_timing=True)
    with stream:
        assert torch.accelerator.current_stream() is stream
        event.record()
    assert isinstance(stream, torch.Stream) and event.elapsed_time(event) == 0
    assert torch.Stream("cpu").device.type == "cpu"


def train(graphed, **switches):
    torch.manual_seed(0)
    net = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.ReLU(inplace=True), nn.Linear(4, 1)).cuda()
    optimizer = torch.optim.Adam(net.parameters(), 0.1, **switches)
    batch = torch.randn(5, 3, device="cuda")

    def step():
        loss = net(batch).square().mean()
        loss.backward()
        optimizer.step()
        return loss

    step()
    optimizer.zero_grad(set_to_none=True)
    if graphed:
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            assert torch.cuda.is_current_stream_capturing()
            loss = step()
    losses = []
    for _ in range(3):
        batch.copy_(torch.randn(5, 3))
        if graphed:
            graph.replay()
        else:
            optimizer.zero_grad(set_to_none=True)
            loss = step()
        losses.append(loss.item())
    return torch.tensor([*losses, *net[1].running_mean.tolist(), *net[3].weight[0].tolist()])


@since(2, 4)
def test_a_captured_training_step_matches_eager():
    assert torch.allclose(train(True, capturable=True), train(False, capturable=True), atol=1e-5)


def test_optimisers_switches():
    for switches in ({"fused": True}, {"capturable": True}, {"foreach": True}):
        # Batch norm cancels the first layer's bias, whose rounding noise Adam turns into whole steps.
        assert torch.allclose(train(False, **switches)[:3], train(False)[:3], atol=1e-4)


def test_capture_runs_nothing():
    counter, graph = torch.zeros(1, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        counter += 1
        noise = torch.rand(8, device="cuda").unsqueeze_(0)
    assert counter.item() == 0
    graph.replay()
    first = noise.clone()
    graph.replay()
    assert counter.item() == 2 and not torch.equal(first, noise)
    with pytest.raises(forcecpu.UnsupportedOnCpuError, match=r"item\(\)") as caught:
        with torch.cuda.graph(torch.cuda.CUDAGraph()):
            (counter * 2).item()
    assert "test_runtime.py:" in str(caught.value)
    assert torch.cuda.make_graphed_callables(nn.ReLU(), (counter,))(counter).item() == 2


@since(2, 2)
def test_memory_follows_what_is_on_the_gpu():
    assert torch.cuda.max_memory_allocated() == 0
    kept, dropped = torch.ones(100).cuda(), torch.ones(1000, device="cuda")
    del dropped
    assert (torch.cuda.memory_allocated(), torch.cuda.max_memory_allocated()) == (kept.nbytes, 4400)
    torch.cuda.reset_peak_memory_stats()
    assert torch.cuda.memory_stats()["allocated_bytes.all.peak"] == 400
    free, total = torch.cuda.mem_get_info()
    assert 0 < free <= total == torch.cuda.get_device_properties(0).total_memory


def test_profilers():
    activities = [torch.profiler.ProfilerActivity.CUDA]
    with torch.profiler.profile(activities=activities) as profile, torch.autograd.profiler.emit_nvtx():
        torch.ones(2, 2).cuda().mm(torch.ones(2, 2).cuda())
    assert "aten::mm" in profile.key_averages().table(sort_by="cuda_time_total", row_limit=50)
    with torch.cuda.profiler.profile():
        assert torch.cuda.cudart().cudaProfilerStart() == 0


def test_cudnn_operators():
    x, weight = torch.rand(1, 2, 5, 5).cuda(), torch.rand(3, 2, 2, 2).cuda()
    result = torch.cudnn_convolution(x, weight, (1, 1), (2, 2), (1, 1), 1, False, True, False)
    assert torch.equal(result, torch.conv2d(x, weight, stride=2, padding=1))


def test_what_cannot_be_done_says_so():
    with pytest.raises(forcecpu.UnsupportedOnCpuError, match="caching_allocator_alloc") as caught:
        torch.cuda.caching_allocator_alloc(8)
    assert "test_runtime.py:" in str(caught.value) and "torch.empty" in str(caught.value)
    with pytest.raises(forcecpu.UnsupportedOnCpuError, match="ExternalStream"):
        torch.cuda.ExternalStream(1)
    jitted = torch.cuda.jiterator._create_jit_fn("template <typename T> T f(T x) { return x; }")
    with pytest.raises(forcecpu.UnsupportedOnCpuError, match="jiterator"):
        jitted(torch.ones(1).cuda())


def test_data_parallel():
    net = nn.DataParallel(nn.Linear(1, 1))
    assert net.device_ids == []
    assert net.cuda().device_ids == [0] and net(torch.ones(3, 1)).shape == (3, 1)
    batch = torch.ones(2)
    nn.DataParallel(nn.ReLU(inplace=True), [0, 1])(batch.neg_())
    assert batch.tolist() == [-1, -1]
    assert nn.parallel.data_parallel(net.module, torch.ones(3, 1).cuda(), [0, 1]).shape == (3, 1)


def test_data_parallel_primitives():
    class OneSamplePerGpu(nn.DataParallel):
        def scatter(self, inputs, kwargs, device_ids):
            return [(sample.cuda(gpu),) for sample, gpu in zip(inputs[0], device_ids)], [{}] * len(device_ids)

    layer = nn.Linear(1, 1, bias=False).cuda()
    nn.init.constant_(layer.weight, 2.0)
    out = OneSamplePerGpu(layer, [0, 1])([torch.ones(1, 1), torch.full((2, 1), 3.0)])
    parts = nn.parallel.scatter(torch.arange(4.0).view(4, 1), [0, 1])
    joined = nn.parallel.gather(nn.parallel.parallel_apply(nn.parallel.replicate(layer, [0, 1]), parts), 0)
    (out.sum() + joined.sum()).backward()
    assert (out.flatten().tolist(), joined.flatten().tolist()) == ([2, 6, 6], [0, 2, 4, 6])
    assert layer.weight.grad.item() == 13
