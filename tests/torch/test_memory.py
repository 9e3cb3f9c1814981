"""--memory: what counts, and which parts it names. process/test_peaks.py compares its peak with torch's own."""

import threading

import pytest
import torch
from torch import nn

import forcecpu
from tests.harness.measuring import measure, targets
from tests.torch.helpers import since

pytestmark = since(2, 2)

KIB = 1024


def layer(outputs=256):
    """It has a KiB of weights for each output."""
    return nn.Linear(256, outputs, bias=False)


def batch():
    return torch.ones(64, 256, device="cuda")


class Detector(nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.down = layer(1024), nn.Linear(1024, 256, bias=False)

    def forward(self, x):
        return self.down(self.up(x))


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = layer()

    def forward(self, x):
        return self.layer(x)


class Pipeline(nn.Module):
    def __init__(self, **parts):
        super().__init__()
        for name, part in parts.items():
            self.add_module(name, part)

    def forward(self, x):
        for part in self.children():
            x = part(x)
        return x


class Application:
    def __init__(self):
        self.models = [Detector().cuda(), Classifier().cuda()]


class Service:
    def __init__(self):
        self.model = nn.Sequential(layer(), layer()).cuda()


class Tracker(Service):
    def __init__(self):
        super().__init__()
        self.tracks = []


def build():
    return nn.Sequential(layer(), nn.ReLU(), layer())


def test_a_pipelines_children_have_their_weights_and_working_memory(capfd):
    model = torch.no_grad()(lambda: Pipeline(detector=Detector(), classifier=Classifier()).cuda()(batch()))
    peak, parts = measure(model)
    sizes = {name: (part["weights"] // KIB, part["working"] // KIB) for name, part in parts.items()}
    assert sizes == {"Pipeline.detector": (2048, 256 + 64), "Pipeline.classifier": (256, 64)}
    assert (peak["bytes"] // KIB, peak["device"], peak["function"]) == (2048 + 256 + 64 + 256 + 64, "cuda:0", "forward")
    assert capfd.readouterr().err.endswith(f" --only {__name__}.Detector\n")
    assert "memory" not in {attempt.kind for attempt in forcecpu.attempts()}


def test_separate_models_are_named_by_their_owner_their_class_or_their_function():
    def program():
        models = [*Application().models, Tracker().model, build().cuda(), nn.DataParallel(nn.GRU(256, 8)).cuda()]
        for model in models:
            model(batch())

    expected = {"Detector": "Detector", "Classifier": "Classifier", "Tracker": "Tracker"}
    assert targets(measure(program)[1]) == {**expected, "Sequential": "build", "GRU": "GRU"}


def test_a_model_is_not_charged_for_a_separate_one_that_it_calls():
    @torch.no_grad()
    def program():
        model, detector = Classifier().cuda(), Detector().cuda()
        model.register_forward_pre_hook(lambda _, inputs: detector(*inputs))
        model(batch())

    working = {name: part["working"] // KIB for name, part in measure(program)[1].items()}
    assert working == {"Detector": 256 + 64, "Classifier": 64 + 64}


def test_a_target_that_would_move_more_says_so(capfd):
    _, parts = measure(lambda: Pipeline(first=Detector(), second=Detector(), last=Classifier()).cuda()(batch()))
    assert targets(parts) == {
        "Pipeline.first": "Detector*",
        "Pipeline.second": "Detector*",
        "Pipeline.last": "Classifier",
    }
    assert "keep_on_cpu" in capfd.readouterr().err


def test_training_in_a_thread_counts_gradients_but_not_the_hosts_part():
    def train():
        on_host, model = Detector(), Classifier().cuda()
        model(on_host(torch.ones(1, 256)).cuda()).sum().backward()
        kept.append(model)

    def program():
        thread = threading.Thread(target=train)
        thread.start()
        thread.join()

    kept = []
    peak, parts = measure(program)
    assert {name: (part["weights"] // KIB, part["working"] // KIB) for name, part in parts.items()} == {
        "Classifier": (256, 256 + 1)
    }
    assert peak["bytes"] == pytest.approx(2 * 256 * KIB, rel=0.02)


def test_a_program_on_the_host_has_nothing_and_a_move_in_half_has_half(capfd):
    peak, parts = measure(lambda: Detector()(torch.ones(64, 256)))
    assert (peak["bytes"], parts) == (0, {}) and "nothing on a GPU" in capfd.readouterr().err
    forcecpu.enable()
    peak, parts = measure(lambda: Detector().to("cuda", torch.float16), "half.jsonl")
    assert peak["bytes"] == parts["Detector"]["weights"] == 1024 * KIB


def test_fused_attention_has_a_figure_of_its_own():
    def program():
        x = torch.ones(1, 2, 256, 8, device="cuda", requires_grad=True)
        nn.functional.scaled_dot_product_attention(x, x, x).sum().backward()

    peak, _ = measure(program)
    scores = 2 * 256 * 256 * 4
    assert peak["bytes"] > 3 * scores > 12 * peak["with_fused_attention"] > 0


def test_measuring_changes_no_result():
    """Beneath a dispatch mode, torch ignores the conjugate that pinv takes."""

    def compute():
        torch.manual_seed(0)
        matrix = torch.randn(4, 4, dtype=torch.complex64, device="cuda")
        results.append((torch.linalg.pinv(matrix), nn.functional.dropout(Classifier().cuda()(batch()))))

    results = []
    compute()
    measure(compute)
    assert all(map(torch.equal, *results))
