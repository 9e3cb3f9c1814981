"""apex's kernels, and the package where it is not installed, against torch's own norms and optimisers."""

import copy
import pickle

import amp_C
import fused_layer_norm_cuda as kernels
import pytest
import torch
from apex import amp, normalization
from apex.optimizers import FusedAdam, FusedLAMB
from torch import nn
from torch.nn import functional

import forcecpu
from tests.kernels.helpers import close, randn, strided, with_gradients

SHAPE = (3, 4)


@pytest.mark.parametrize("efficient", [False, True])
@pytest.mark.parametrize("affine", ["", "_affine"])
@pytest.mark.parametrize(("kind", "norm", "count"), [("", functional.layer_norm, 2), ("rms_", functional.rms_norm, 1)])
def test_the_norms_kernels(kind, norm, count, affine, efficient):
    x, parameters = strided(randn(2, 5, *SHAPE)), [randn(*SHAPE) for _ in range(count if affine else 0)]
    expected, grad, grads = with_gradients(lambda x, *rest: norm(x, SHAPE, *rest, eps=1e-4), x, *parameters)
    out, *statistics = getattr(kernels, f"{kind}forward{affine}")(x, SHAPE, *parameters, 1e-4)
    saved, last = (out, [True]) if efficient else (x, [])
    found = getattr(kernels, f"{kind}backward{affine}")(grad, *statistics, saved, SHAPE, *parameters, 1e-4, *last)
    close((out, found if affine else [found]), (expected, grads))


@pytest.mark.parametrize("kind", ["LayerNorm", "RMSNorm"])
def test_the_norms_classes(kind):
    ours, theirs = getattr(normalization, f"Fused{kind}")(SHAPE).double(), getattr(nn, kind)(SHAPE, 1e-5).double()
    close(ours.state_dict(), theirs.state_dict())
    theirs.weight.data = ours.weight.data = randn(*SHAPE)
    x = randn(2, *SHAPE)
    close(with_gradients(ours, x), with_gradients(theirs, x))
    assert b"forcecpu" not in pickle.dumps(ours)
    close(pickle.loads(pickle.dumps(ours))(x), theirs(x))
    assert getattr(normalization, f"MixedFused{kind}")(SHAPE).half()(x.float()).dtype == torch.float16
    with pytest.raises(RuntimeError, match="normalized_shape"):
        ours(x.mT)


def test_layer_norm_can_be_scripted():
    x = torch.randn(2, 4)
    close(torch.jit.script(normalization.FusedLayerNorm(4))(x), functional.layer_norm(x, [4]))


@pytest.mark.parametrize(("decoupled", "reference"), [(True, torch.optim.AdamW), (False, torch.optim.Adam)])
def test_adam(decoupled, reference):
    ours, theirs = (nn.Parameter(torch.linspace(-1, 1, 5).double()) for _ in range(2))
    options = {"lr": 0.1, "betas": (0.8, 0.9), "eps": 1e-3, "weight_decay": 0.3}
    optimizers = FusedAdam([ours], adam_w_mode=decoupled, **options), reference([theirs], **options)
    for _ in range(4):
        ours.grad = theirs.grad = randn(5)
        for optimizer in optimizers:
            optimizer.step()
            optimizer.load_state_dict(optimizer.state_dict())
    close(ours, theirs)
    assert optimizers[0].param_groups[0]["step"] == 4


def test_what_has_no_stand_in_fails_when_called_unless_there_is_a_fallback():
    with pytest.raises(forcecpu.UnsupportedOnCpuError, match="FusedLAMB"):
        FusedLAMB([])
    try:
        from apex.optimizers import FusedSGD
    except ImportError:
        FusedSGD = None
    assert FusedSGD is None


def test_scaling_sums_and_norms_raise_the_flag_on_overflow():
    flag, x, y, out = torch.zeros(1, dtype=torch.int32), torch.tensor([3.0, 4]).half(), torch.ones(2), torch.empty(2)
    amp_C.multi_tensor_scale(8, flag, [[x], [out]], 2.0**15)
    assert out.tolist() == [3 * 2**15, 4 * 2**15]
    amp_C.multi_tensor_axpby(8, flag, [[x], [y], [out]], 2, -1, -1)
    assert out.tolist() == [5, 7]
    close(amp_C.multi_tensor_l2norm(8, flag, [[x, x * 0]], True), (torch.tensor([5.0]), torch.tensor([5.0, 0])))
    amp_C.multi_tensor_axpby(8, flag, [[x], [y / 0], [out]], 1, 1, 0)
    assert not flag
    amp_C.multi_tensor_scale(8, flag, [[y / 0], [out]], 1)
    assert flag


@pytest.mark.parametrize(
    ("level", "weights", "outputs"),
    [
        ("O0", "float32", "float32"),
        ("O1", "float32", "float16"),
        ("O2", "float16", "float32"),
        ("O3", "float16", "float32"),
    ],
)
def test_amp_trains_as_float32_does(level, weights, outputs):
    plain = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Linear(4, 2))
    model, batches = copy.deepcopy(plain).cuda(), torch.randn(3, 2, 8, 4)
    optimizer = torch.optim.SGD(plain.parameters(), 0.1, 0.9)
    for accumulated in batches:
        optimizer.zero_grad()
        for x in accumulated:
            plain(x).square().mean().backward()
        nn.utils.clip_grad_norm_(plain.parameters(), 0.5)
        optimizer.step()
    optimizer = torch.optim.SGD(model.parameters(), 0.1, 0.9)
    model, optimizer = amp.initialize(model, optimizer, opt_level=level, max_loss_scale=256.0)
    schedule = torch.optim.lr_scheduler.StepLR(optimizer, 9)
    for accumulated in batches.cuda():
        model.zero_grad()
        for x in accumulated:
            y = model(x)
            with amp.scale_loss(y.square().mean(), optimizer) as loss:
                loss.backward()
        nn.utils.clip_grad_norm_(amp.master_params(optimizer), 0.5)
        optimizer.step()
        schedule.step()
    assert (model[0].weight.dtype, y.dtype) == (getattr(torch, weights), getattr(torch, outputs))
    close(model.state_dict(), plain.state_dict(), atol=5e-3, rtol=5e-3)


def test_amp_skips_a_step_that_overflowed_and_halves_the_scale():
    model = nn.Linear(1, 1, bias=False).cuda()
    model, optimizer = amp.initialize(model, torch.optim.SGD(model.parameters(), 1), opt_level="O1")
    first, moves = model.weight.item(), []
    for _ in range(2):
        optimizer.zero_grad()
        with amp.scale_loss(model(torch.ones(1).cuda()).sum(), optimizer) as loss:
            loss.backward()
        optimizer.step()
        moves.append(round(first - model.weight.item(), 4))
    assert moves == [0, 1] and amp.state_dict() == {"loss_scaler0": {"loss_scale": 2**15, "unskipped": 1}}
    amp.load_state_dict({"loss_scaler0": {"loss_scale": 4.0, "unskipped": 0}})
    assert amp.state_dict()["loss_scaler0"]["loss_scale"] == 4
    host, x = torch.ones(1, 1), torch.ones(1).cuda()
    with amp.disable_casts():
        assert model(x).dtype == torch.float32
    assert (host @ host).dtype == amp.float_function(abs)(model(x)).dtype == torch.float32
    forcecpu.disable()
    assert not torch.is_autocast_enabled() and not torch.is_autocast_enabled("cpu")


def test_apexs_layers_under_amp():
    norm = normalization.FusedLayerNorm(2).cuda()
    norm, optimizer = amp.initialize(norm, FusedAdam(norm.parameters(), lr=0.1), opt_level="O1")
    y = norm(torch.tensor([[1.0, 3.0]]).cuda())
    assert torch.allclose(y.float().cpu(), torch.tensor([[-1.0, 1.0]]), atol=1e-2)
    with amp.scale_loss(y.sum(), optimizer) as loss:
        loss.backward()
    assert y.dtype == torch.float16 and norm.bias.grad is not None


def test_amps_older_interface():
    model, handle = nn.Linear(1, 1).cuda(), amp.init(loss_scale=8)
    y = model(torch.ones(1).cuda())
    with handle.scale_loss(y, torch.optim.SGD(model.parameters(), 1)) as loss:
        loss.backward()
    assert (y.dtype, loss.item(), model.bias.grad.item()) == (torch.float16, 8 * y.item(), 1)
