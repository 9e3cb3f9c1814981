"""Run on the fake GPU that computes: in fallback mode, and without forcecpu as a control, where each check fails."""

import copy
import io

import gpu_kernels
import numpy as np
import pytest
import torch
from checks import run_all
from torch import nn

MIB = 2**20


def fill(leaving):
    torch.cuda.empty_cache()
    return torch.empty(torch.cuda.mem_get_info()[0] - leaving * MIB, dtype=torch.uint8, device="cuda")


def places(model):
    return {tensor.device.type for tensor in (*model.parameters(), *model.buffers())}


def close(on_gpu, expected):
    assert on_gpu.is_cuda
    torch.testing.assert_close(on_gpu.cpu(), expected.cpu())


class Heavy(nn.Module):
    """Each of its layers fits, and not all three."""

    def __init__(self, device=None):
        super().__init__()
        self.noise = torch.rand(1)
        self.layers = nn.ModuleList(nn.Embedding(MIB, 4, device=device) for _ in range(3))

    def forward(self, index):
        return sum(layer(index) for layer in self.layers)


class Hungry(nn.Module):
    """Small weights, and 64 MiB of working memory."""

    def __init__(self):
        super().__init__()
        self.linear, self.seen = nn.Linear(4, 4), []
        self.register_buffer("calls", torch.zeros(1))

    def forward(self, x, before=lambda model, x: None):
        self.latest = x
        self.seen.append(len(self.seen))
        before(self, x)
        y = self.linear(x) + torch.rand(1).to(x.device) + np.random.rand()
        return y + x.new_ones(16 * MIB).mean()


def check_a_model_that_does_not_fit_is_uploaded_nowhere():
    model, index, small = Heavy(), torch.tensor([2, 3]), nn.Linear(4, 1).cuda()
    expected, ballast = model(index), fill(leaving=40)
    assert model.cuda() is model and places(model) == {"cpu"}
    assert torch.cuda.memory_reserved() - ballast.numel() < 8 * MIB
    close(model(index.cuda()), expected)
    assert small(model(index.cuda())).is_cuda and places(small) == {"cuda"}


def check_a_model_that_is_built_on_the_gpu():
    torch.manual_seed(0)
    noise, ballast = torch.rand(1), fill(leaving=40)
    torch.manual_seed(0)
    model = Heavy("cuda")
    assert places(model) == {"cpu"} and model.noise == noise
    assert torch.cuda.memory_allocated() == ballast.numel()
    assert model(torch.tensor([2]).cuda()).is_cuda


def check_a_checkpoint_that_does_not_fit():
    model, index, file = Heavy(), torch.tensor([2, 3]), io.BytesIO()
    torch.save(model, file)
    file.seek(0)
    ballast = fill(leaving=40)
    loaded = torch.load(file, "cuda", weights_only=False)
    assert torch.cuda.memory_allocated() == ballast.numel()
    close(loaded(index.cuda()), model(index))


def check_inference_is_repeated_exactly():
    model, x = Hungry().eval(), torch.randn(2, 4)
    reference = copy.deepcopy(model)
    torch.manual_seed(0), np.random.seed(0)
    expected = reference(x), reference(x)
    model, ballast = model.cuda(), fill(leaving=40)
    torch.manual_seed(0), np.random.seed(0)
    with torch.inference_mode():
        close(model(x.cuda()), expected[0])
    close(model(x.cuda()), expected[1])
    assert places(model) == {"cpu"} and model.seen == [0, 1]
    del ballast


def refused(model, x, before=lambda model, x: None):
    ballast = fill(leaving=40)
    with pytest.raises(torch.OutOfMemoryError):
        model(x, before)
    del ballast


def check_refusal_a_changed_input():
    model, x = Hungry().cuda().eval(), torch.ones(1, 4).cuda()
    refused(model, x, lambda model, x: x.div_(2))
    assert x.tolist() == [[0.5] * 4] and places(model) == {"cuda"}


def check_refusal_a_changed_input_without_a_version():
    with torch.inference_mode():
        x = torch.ones(1, 4).cuda()
        refused(Hungry().cuda().eval(), x, lambda model, x: x.div_(2))
    y = torch.ones(1, 4).cuda()
    refused(Hungry().cuda().eval(), y, lambda model, x: x.data.div_(2))
    assert x.tolist() == y.tolist() == [[0.5] * 4]


def check_refusal_a_changed_buffer():
    model = Hungry().cuda().eval()
    refused(model, torch.ones(1, 4).cuda(), lambda model, x: model.calls.add_(1))
    assert model.calls.item() == 1
    refused(model, torch.ones(1, 4).cuda(), lambda model, x: model.calls.data.add_(1))


def check_refusal_training():
    refused(Hungry().cuda(), torch.ones(1, 4).cuda())


def check_unharmed_other_errors_compilers_and_copies():
    model, x = nn.Sequential(nn.Linear(4, 4), nn.ReLU()).cuda().eval(), torch.ones(1, 4).cuda()
    with pytest.raises(RuntimeError, match="shapes cannot be multiplied"):
        model(x[:, :3])
    close(copy.deepcopy(model)(x), model(x))
    assert places(model) == {"cuda"}
    model, x = model.cpu(), x.cpu()
    assert torch.equal(torch.jit.script(model)(x), model(x))
    assert torch.equal(torch.compile(model, backend="eager", fullgraph=True)(x), model(x))


if __name__ == "__main__":
    kernels = gpu_kernels.install()
    run_all(globals())
