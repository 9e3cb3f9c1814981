"""Run with --only for the classes and functions in TARGETS, on the fake GPU that computes."""

import collections
import copy
import dataclasses
import io
import pickle
import threading

import gpu_kernels
import pytest
import torch
from checks import run_all
from torch import nn

from forcecpu.selective import keep_on_cpu, on_cpu

MIB = 2**20


def fill(leaving):
    return torch.empty(torch.cuda.mem_get_info()[0] - leaving * MIB, dtype=torch.uint8, device="cuda")


def close(on_gpu, expected):
    assert on_gpu.is_cuda
    torch.testing.assert_close(on_gpu.cpu(), expected.cpu())


def places(model):
    return {tensor.device.type for tensor in (*model.parameters(), *model.buffers())}


class Plain(nn.Module):
    def __init__(self, width=4):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(4, width), nn.BatchNorm1d(width), nn.Linear(width, 4, device="cuda")).cuda()
        self.offset = torch.arange(4.0, device="cuda")

    def forward(self, x):
        return self.body(x) + self.offset + torch.ones(4).cuda() + torch.ones(4, device=x.device)

    def embed(self, x):
        return self.body[0](x)


class Detector(nn.Module):
    forward, embed = Plain.forward, Plain.embed

    def __init__(self, width=4):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(4, width), nn.BatchNorm1d(width), nn.Linear(width, 4, device="cuda")).cuda()
        self.offset = torch.arange(4.0, device="cuda")


class Pipeline(nn.Module):
    def __init__(self, part):
        super().__init__()
        self.first, self.part, self.last = nn.Linear(4, 4), part, nn.Linear(4, 2)

    def forward(self, x):
        return self.last(self.part(self.first(x)))


class Call(nn.Module):
    """Runs any function as a sub-model."""

    def forward(self, function, *args, **kwargs):
        return function(*args, **kwargs)


class Owner:
    def __init__(self, use_gpu=True):
        self.model = Plain().eval()

    def predict(self, rows):
        with torch.no_grad():
            scores = self.model(torch.tensor(rows).cuda())
        return scores, scores.cpu()

    def each(self, x):
        for row in x:
            yield self.model(row[None])


class Switched:
    def __init__(self, use_gpu=True):
        self.use_gpu = use_gpu


def build(width):
    return Plain(width).cuda()


def twins():
    """One pipeline whose part is a sub-model, and the same wholly on the GPU."""
    kept, reference = Pipeline(Detector()).cuda(), Pipeline(Plain()).cuda()
    reference.load_state_dict(kept.state_dict())
    return kept, reference


def check_a_part_that_fills_the_gpu_runs_beside_the_rest():
    ballast = fill(leaving=40)
    with pytest.raises(torch.OutOfMemoryError):
        Plain(2**21)
    torch.cuda.empty_cache()
    model = Pipeline(Detector(2**21)).to("cuda").eval()
    assert (places(model.part), places(model.first), places(model.last)) == ({"cpu"}, {"cuda"}, {"cuda"})
    assert model(torch.ones(2, 4).cuda()).is_cuda
    assert torch.cuda.memory_allocated() - ballast.numel() < MIB


def check_values_gradients_and_a_training_step():
    x = torch.randn(3, 4).cuda()
    results = []
    for model in twins():
        given, optimizer = x.clone().requires_grad_(), torch.optim.SGD(model.parameters(), 0.1, momentum=0.9)
        for _ in range(2):
            model(given).square().sum().backward()
            optimizer.step()
        results.append((model(given), given.grad, model.part.embed(x), model.part.body[0](x), model.part.forward(x)))
    for ours, theirs in zip(*results):
        close(ours, theirs)


def check_containers_and_changes_in_place():
    Pair = collections.namedtuple("Pair", "a b")

    @dataclasses.dataclass
    class Boxes:
        corners: torch.Tensor

    def work(batch, history, pair):
        assert batch["image"].is_cpu and batch["boxes"][0].corners.is_cpu and pair.a is batch["image"]
        batch["image"] /= 2
        batch["boxes"][0].corners = batch["boxes"][0].corners + 1
        batch["new"] = batch.pop("old") * 2
        history.append(pair.a.sum())
        return {"same": pair.a, "pair": Pair(pair.a + 1, pair.b + 1), "host": pair.a.cpu(), "batch": batch}

    image, history = torch.full((2,), 4.0).cuda(), []
    batch = {"image": image, "boxes": [Boxes(torch.zeros(1).cuda())], "old": torch.ones(1).cuda()}
    result = Call()(work, batch, history, pair=Pair(image, torch.ones(1)))
    assert result["same"] is image is batch["image"] and result["batch"] is batch and "old" not in batch
    for tensor, values in ((image, [2, 2]), (batch["boxes"][0].corners, [1]), (batch["new"], [2]), (history[0], 4)):
        assert tensor.is_cuda and tensor.tolist() == values
    assert (result["pair"].a.is_cuda, result["pair"].b.is_cuda, result["host"].is_cuda) == (True, False, False)


def check_changes_that_no_version_counts():
    x = torch.ones(2).cuda()
    Call()(lambda x: x.data.mul_(3), x)
    with torch.inference_mode():
        y = torch.ones(2).cuda()
        Call()(lambda y: y.mul_(5), y)
    assert (x.tolist(), y.tolist()) == ([3, 3], [5, 5])


def check_a_change_in_place_has_its_gradient():
    x = torch.ones(2, device="cuda", requires_grad=True)
    y = x * 2
    Call()(lambda y: y.mul_(3), y)
    y.sum().backward()
    assert x.grad.tolist() == [6, 6]


def check_a_tensor_that_the_part_keeps_stays_in_step():
    call, x, kept = Call(), torch.ones(2).cuda(), {}
    call(lambda x: kept.update(x=x), x)
    x += 1
    assert call(lambda: kept["x"].add_(1).sum().item()) == 6
    assert x.tolist() == [3, 3]


def check_a_view_of_an_input_stays_a_view():
    x = torch.zeros(3, 2).cuda()
    Call()(lambda rows: rows.t()[1], x[1:]).add_(1)
    assert x.tolist() == [[0, 0], [0, 1], [0, 1]]


def check_overlapping_inputs_are_refused_if_one_changes():
    x = torch.zeros(4).cuda()
    Call()(lambda a, b: a.add_(1), x[:2], x[2:])
    assert x.tolist() == [1, 1, 0, 0]
    with pytest.raises(RuntimeError, match="overlaps another"):
        Call()(lambda a, b: a.add_(1) + b, x[:3], x[1:])


def check_transfers_copy_as_on_a_gpu():
    host = torch.zeros(1)

    def work(x):
        host.cuda().add_(1)
        host.to(x.device).add_(1)
        torch.as_tensor(host, device=x.device).add_(1)
        x.cpu().add_(1)
        x.cuda().add_(10)
        return host.type(torch.cuda.DoubleTensor), host.type_as(x), torch.arange(2, device=x.device), torch.arange(2)

    x = torch.zeros(1).cuda()
    results = Call()(work, x)
    assert (host.item(), x.item(), results[0].dtype) == (0, 10, torch.float64)
    assert [each.is_cuda for each in results] == [True, True, True, False]


def check_globals_tied_weights_and_generators_of_the_gpu():
    total, x = torch.zeros(2).cuda(), torch.ones(2).cuda()
    close(Call()(lambda x: total.add_(x) + x, x), x * 2)
    close(total, x)
    drawn = Call()(lambda x: torch.randn(2, device=x.device, generator=torch.Generator("cuda").manual_seed(1)), x)
    close(drawn, torch.randn(2, device="cuda", generator=torch.Generator("cuda").manual_seed(1)))
    models = twins()
    for model in models:
        model.part.body[0].weight = model.first.weight
        model.cuda()(torch.eye(4).cuda()).square().sum().backward()
    close(*(model.first.weight.grad for model in models))


def check_autocast_reaches_across():
    x = torch.randn(3, 4).cuda()
    convolution = nn.Conv1d(3, 2, 1).cuda()
    kept = keep_on_cpu(copy.deepcopy(convolution))

    def work(x):
        with torch.autocast(x.device.type, enabled=False):
            exact = x @ x.T
        return x @ x.T, exact, (x @ x.T).softmax(0), torch.ones(2, 2) @ torch.ones(2, 2)

    with torch.autocast("cuda"):
        pairs = [[model(x) for model in twins()], (kept(x), convolution(x)), *zip(Call()(work, x), work(x))]
    for ours, theirs in pairs:
        torch.testing.assert_close(ours, theirs, atol=1e-2, rtol=1e-2)


def check_copies_pickles_and_checkpoints():
    model, x = Detector().eval(), torch.randn(2, 4).cuda()
    expected, file = model(x), io.BytesIO()
    torch.save(model, file)
    assert b"forcecpu" not in pickle.dumps(model) and b"getattr" not in pickle.dumps(model)
    copies = [copy.deepcopy(model), pickle.loads(pickle.dumps(model))]
    copies.append(torch.load(io.BytesIO(file.getvalue()), weights_only=False))
    nn.init.zeros_(model.body[2].weight)
    for each in copies:
        assert places(each.cuda()) == {"cpu"}
        close(each(x), expected)
        assert each.body[0](x.cpu()).is_cuda
    torch.save(torch.ones(MIB).cuda(), file := io.BytesIO())
    torch.cuda.reset_peak_memory_stats()
    assert Call()(lambda: torch.load(io.BytesIO(file.getvalue())).sum().item()) == MIB
    assert torch.cuda.max_memory_allocated() < MIB


def check_other_threads_keep_the_gpu():
    seen = []

    def work():
        thread = threading.Thread(target=lambda: seen.append(places(nn.Linear(1, 1).cuda())))
        thread.start()
        thread.join()
        seen.append(places(nn.Linear(1, 1).cuda()))

    Call()(work)
    assert seen == [{"cuda"}, {"cpu"}]


def check_an_owner_a_subclass_and_a_function():
    class Larger(Detector):
        def __init__(self):
            Detector.__init__(self)
            self.more = nn.Linear(4, 4, device="cuda")

    owner, built, x = Owner(), build(4).eval(), torch.ones(1, 4).cuda()
    assert places(owner.model) == places(Larger()) == places(built.cuda()) == {"cpu"}
    assert torch.cuda.memory_allocated() <= 512
    on_gpu, on_host = owner.predict([[1.0] * 4])
    close(on_gpu, torch.from_numpy(on_host.numpy()))
    close(next(owner.each(x)), on_gpu)
    assert built(x).is_cuda
    assert not Call()(Switched).use_gpu and Switched().use_gpu


def check_the_block_and_the_function():
    x = torch.randn(2, 4).cuda()
    with on_cpu():
        model = Plain().eval()
        assert torch.zeros(1, device="cuda").is_cpu
    reference = Plain().eval()
    model.load_state_dict(reference.state_dict())
    expected = reference(x)
    assert keep_on_cpu(reference) is reference and reference.offset.is_cpu
    assert places(model.cuda()) == places(reference.cuda()) == {"cpu"}
    close(model(x), expected)
    close(reference(x), expected)
    assert keep_on_cpu(nn.Linear(4, 4))(x.cpu()).is_cpu
    with pytest.raises(TypeError, match="dict is neither"):
        keep_on_cpu({})


def check_the_default_device_and_an_error_inside():
    torch.set_default_device("cuda")
    model = Detector().eval()
    assert places(model) == {"cpu"}
    assert Call()(lambda: torch.zeros(1)).is_cuda
    with pytest.raises(ZeroDivisionError):
        Call()(lambda: 1 / 0)
    assert torch.zeros(1).is_cuda and nn.Linear(1, 1).weight.is_cuda


def check_recomputation_and_the_fused_encoder():
    from torch.utils.checkpoint import checkpoint

    layer, x = keep_on_cpu(nn.Linear(4, 4).cuda()), torch.ones(1, 4, device="cuda", requires_grad=True)
    Call()(lambda x: checkpoint(layer, x, use_reentrant=True), x).sum().backward()
    close(x.grad[0], layer.weight.sum(0).detach())
    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(4, 2, 4, batch_first=True), 1).eval()
    given = torch.randn(1, 3, 4), None, torch.tensor([[False, False, True]])
    with torch.no_grad():
        expected = encoder(*given)
        close(keep_on_cpu(encoder.cuda())(given[0].cuda(), None, given[2].cuda()), expected)


def check_data_parallel_a_compiled_parent_and_a_scaler():
    (model, reference), x = twins(), torch.randn(3, 4)
    close(nn.DataParallel(model)(x), reference(x.cuda()))
    close(Call()(lambda: nn.DataParallel(model.part)(x)), reference.part(x.cuda()))
    for each in (model, reference):
        scaler, optimizer = torch.amp.GradScaler(init_scale=4), torch.optim.SGD(each.parameters(), 0.1)
        scaler.scale(each(x.cuda()).square().sum()).backward()
        scaler.unscale_(optimizer)
        nn.utils.clip_grad_norm_(each.parameters(), 1)
        scaler.step(optimizer)
    close(torch.compile(model, backend="eager")(x.cuda()), reference(x.cuda()))
    close(Call()(torch.compile(lambda x: x + torch.ones(4).cuda(), backend="eager"), x.cuda()), x + 1)


def check_torchscript_and_a_real_detector():
    import torchvision

    script, x = torch.jit.script(nn.Linear(4, 4)), torch.ones(1, 4).cuda()
    torch.jit.save(script, file := io.BytesIO())
    loaded = Call()(torch.jit.load, io.BytesIO(file.getvalue()), "cuda")
    assert places(loaded) == {"cpu"}
    close(loaded(x), script(x.cpu()))
    build = torchvision.models.detection.fasterrcnn_mobilenet_v3_large_320_fpn
    detector, image = build(weights_backbone=None, min_size=64, box_score_thresh=0).eval(), torch.rand(3, 64, 64)
    with torch.no_grad():
        (expected,), (found,) = detector([image]), keep_on_cpu(detector).cuda()([image.cuda()])
    for key in ("boxes", "labels", "scores"):
        close(found[key], expected[key])


if __name__ == "__main__":
    kernels = gpu_kernels.install()
    run_all(globals())
