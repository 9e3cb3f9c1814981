"""A CUDA graph's capture changes nothing on the GPU, and its replay does what the eager calls would."""

import pytest
import torch
from torch import nn
from torch.nn import functional

from forcecpu.frameworks.torch.core import placement
from tests.torch.helpers import logged


def captured(function):
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        return graph, function()


LAYERS = {
    "lstm": lambda: nn.LSTM(4, 4, 2, dropout=0.5, bidirectional=True),
    "gru": lambda: nn.GRU(4, 4),
    "convolution": lambda: nn.Sequential(nn.Conv1d(3, 3, 2), nn.BatchNorm1d(3), nn.Dropout1d(), nn.MaxPool1d(2)),
    "instance norm": lambda: nn.InstanceNorm1d(3, affine=True, track_running_stats=True),
    "encoder": lambda: nn.TransformerEncoderLayer(4, 2, 8, batch_first=True),
    "rrelu": lambda: nn.Sequential(nn.Linear(4, 4), nn.RReLU(), nn.GroupNorm(1, 3)),
}


@pytest.mark.parametrize("use", ["training", "autocast", "inference"])
def test_replay_equals_the_eager_calls(use):
    def results(name, graphed):
        torch.manual_seed(0)
        net, x = LAYERS[name]().cuda().train(use != "inference"), torch.zeros(2, 3, 4, device="cuda")

        def step():
            net.zero_grad(set_to_none=True)
            with torch.set_grad_enabled(net.training), torch.autocast("cuda", enabled=use == "autocast"):
                output = net(x)
            output = output[0] if isinstance(output, tuple) else output
            if net.training:
                output.float().square().sum().backward()
            return output

        if graphed:
            graph, output = captured(step)
        for _ in range(2):
            x.copy_(torch.randn(2, 3, 4))
            if graphed:
                graph.replay()
            else:
                output = step()
        gradients = [each.grad for each in net.parameters() if net.training]
        return output, gradients, list(net.buffers()), torch.rand(2), torch.rand(2, device="cuda")

    torch.testing.assert_close(*({name: results(name, graphed) for name in LAYERS} for graphed in (True, False)))


def test_capture_leaves_the_gpus_generators_and_replay_the_hosts():
    def draws():
        return torch.rand(8, device=1), torch.randperm(8, device=0), torch.randn(8, device=0, generator=own)

    torch.manual_seed(1)
    own = torch.Generator("cuda").manual_seed(2)
    eager, host_state = [draws(), draws()], torch.get_rng_state()
    torch.manual_seed(1)
    own.manual_seed(2)
    graph, graphed = captured(draws)
    for expected in eager:
        graph.replay()
        assert all(map(torch.equal, graphed, expected))
    assert torch.equal(torch.get_rng_state(), host_state)
    assert [placement.of(each).index for each in graphed] == [1, 0, 0]


def test_the_hosts_work_is_done_once_and_its_scalars_are_fixed():
    x, scale, calls = torch.ones(2, device="cuda"), torch.tensor(2.0), torch.zeros(())

    def step():
        noise = torch.rand(())
        calls.add_(1)
        return x * scale + noise, noise.item()

    graph, (result, noise) = captured(step)
    scale.fill_(5)
    x.fill_(3)
    graph.replay()
    assert result.tolist() == pytest.approx([6 + noise] * 2) and calls.item() == 1


def test_copies_from_and_to_pinned_memory_are_replayed():
    source, target = torch.zeros(2).pin_memory(), torch.zeros(2).pin_memory()
    step, on_gpu = torch.zeros(()).pin_memory(), torch.zeros((), device="cuda")
    graph, _ = captured(lambda: target.copy_(source.cuda(non_blocking=True) + on_gpu.copy_(step, True) + 1, True))
    assert target.tolist() == [0, 0]
    source.fill_(10)
    step.fill_(100)
    before = logged()
    graph.replay()
    assert target.tolist() == [111, 111] and logged() == before


def test_the_backward_pass_may_have_a_graph_of_its_own():
    scores, labels = torch.zeros(3, 2, device="cuda", requires_grad=True), torch.zeros(3, device="cuda").long()
    forward, loss = captured(lambda: functional.cross_entropy(scores, labels))
    backward, (gradient,) = captured(lambda: torch.autograd.grad(loss, scores))
    labels[0] = -100
    forward.replay()
    backward.replay()
    assert gradient.tolist() == [[0, 0], [-0.25, 0.25], [-0.25, 0.25]]
