"""Where torch's CPU kernel is not the GPU's answer, GPU tensors get the GPU's and host tensors keep the CPU's."""

import math

import pytest
import torch
from torch.nn import functional

import forcecpu
from forcecpu.frameworks.torch.core.state import state
from tests.torch.helpers import logged, since

COUNT = 2**22 + 2**11


def values(count=COUNT, dtype=torch.float32):
    """Equal terms make the rounding errors of a sum add up."""
    result = torch.full((count,), 0.1)
    result[::7] = 0.7
    return result.to(dtype)


def gradients(function, *inputs, weights=None):
    inputs = [each.detach().requires_grad_() for each in inputs]
    output = function(*inputs)
    return torch.autograd.grad(output, inputs, torch.ones_like(output) if weights is None else weights)


def channels_last(x, channels=2):
    return x.view(2, -1, 8, channels).permute(0, 3, 1, 2)


def classes(x, count):
    return x.new_zeros(count, dtype=torch.long)


def clipped(x):
    parameter = torch.nn.Parameter(x.clone())
    parameter.grad = x.clone()
    return torch.nn.utils.clip_grad_norm_([parameter], 1.0), parameter.grad


def batch_norm(x):
    mean, variance = x.new_zeros(2), x.new_ones(2)
    return functional.batch_norm(x, mean, variance, training=True), mean, variance


def affine_gradients(norm, x):
    return gradients(norm, x, x.new_ones(2), x.new_zeros(2), weights=x.roll(1, 2 % x.dim()) + x)


LONG = {
    "l1": lambda x: x.norm(1),
    "l2": lambda x: x.norm(),
    "odd length": lambda x: x[5:].norm(3),
    "negative order": lambda x: torch.linalg.vector_norm(x, -1.5),
    "columns": lambda x: x.view(-1, 2).norm(dim=0, keepdim=True),
    "two of three dimensions": lambda x: torch.linalg.vector_norm(x.view(512, 2, -1), 1, (0, -1)),
    "transposed": lambda x: torch.linalg.matrix_norm(x.view(512, -1).T, keepdim=True),
    "complex": lambda x: torch.complex(x, x).norm(1),
    "out": lambda x: torch.linalg.vector_norm(x.view(2, -1), 1, 1, out=x.new_empty(0)),
    "gradient of a norm": lambda x: gradients(torch.norm, x),
    "clipping": clipped,
    "normalize": lambda x: functional.normalize(x, 1, 0),
    "dist": lambda x: torch.dist(x, x * 2, 1),
    "cosine": lambda x: functional.cosine_similarity(x, x + 1, 0),
    "renorm": lambda x: x.view(2, -1).renorm(1, 0, 1.0),
    "cdist": lambda x: torch.cdist(x.view(2, -1), x.view(2, -1) * 2, 1),
    "pdist": lambda x: functional.pdist(torch.stack([x, x * 2])),
    "weight norm": lambda x: torch._weight_norm(x.view(-1, 2), x.new_ones(1, 2), 1),
    "weight norm's gradient": lambda x: gradients(
        lambda v, g: torch._weight_norm(v, g, 0), x.view(2, -1), x.new_ones(2, 1)
    ),
    "dot": lambda x: x @ x,
    "mv": lambda x: x.view(2, -1) @ x[: COUNT // 2],
    "bincount": lambda x: torch.bincount(classes(x, COUNT), x),
    "softmax": lambda x: x.softmax(0),
    "log_softmax": lambda x: x.view(-1, 2).log_softmax(0),
    "softmax's gradient": lambda x: gradients(lambda y: y.softmax(0), x, weights=x),
    "log_softmax's gradient": lambda x: gradients(lambda y: y.log_softmax(0), x),
    "cross entropy's gradient": lambda x: gradients(lambda y: functional.cross_entropy(y[None], x[None]), x),
    "batch norm": lambda x: batch_norm(channels_last(x)),
    "batch norm of rows": lambda x: batch_norm(x.view(-1, 2)),
    "batch norm's gradient": lambda x: affine_gradients(
        lambda y, *affine: functional.batch_norm(y, None, None, *affine, True), channels_last(x)
    ),
    "group norm": lambda x: functional.group_norm(channels_last(x), 1),
    "group norm far from zero": lambda x: functional.group_norm(channels_last((x[: 2**14] * 8).round() + 300), 1),
}
HALF = {
    "prod": lambda x: x.new_full((512,), 1 + 2**-7).prod(),
    "nll_loss": lambda x: functional.nll_loss(x.view(-1, 2) * 256, classes(x, len(x) // 2)),
    "weighted nll_loss": lambda x: functional.nll_loss(
        x.view(-1, 4), (x[::4] > 0.5).long() * 3, x[:4], ignore_index=3, reduction="sum"
    ),
    "a confident log_softmax": lambda x: (x.new_ones(8).diag() * 8).log_softmax(1).diag(),
    "log_softmax of a vocabulary": lambda x: x.repeat(20).view(5, -1).log_softmax(-1),
    "log_softmax of pixels": lambda x: x.repeat(20).view(5, 4, -1).log_softmax(1),
    "layer norm's gradient": lambda x: affine_gradients(
        lambda y, *affine: functional.layer_norm(y, [2], *affine), x.view(-1, 2)
    )[2],
    "embedding's gradient": lambda x: gradients(
        lambda table: functional.embedding((x[:8192] > 0.5).long() * 2, table, padding_idx=2), x[:8].view(4, 2)
    ),
    "embedding_bag's gradient": lambda x: gradients(
        lambda table: functional.embedding_bag(classes(x, (8192, 1)), table), x[:8].view(4, 2)
    ),
    "indexing's gradient": lambda x: gradients(lambda table: table[classes(x, 8192), 1:], x[:8].view(4, 2)),
    "index_put": lambda x: x.new_ones(2).index_put_((classes(x, 8192),), x[:8192], accumulate=True),
    "assignment through a mask": lambda x: x.index_put((x > 0.5,), x[1]),
    "adaptive_avg_pool3d": lambda x: functional.adaptive_avg_pool3d(x.view(1, 16, 64, 64), 2),
    "avg_pool2d's gradient": lambda x: gradients(
        lambda y: functional.avg_pool2d(y, 31, 1, 15), x[:4096].view(1, 64, 64)
    ),
    "max_pool2d's gradient": lambda x: gradients(
        lambda y: functional.max_pool2d(y, 31, 1, 15), x[:1024].view(1, 32, 32), weights=x[:1024].view(1, 32, 32)
    ),
    "fold": lambda x: functional.fold(x.view(1, 256, 256), 31, 16),
    "grid_sample": lambda x: functional.grid_sample(x.repeat(4).view(1, 1, 512, 512), x[:32].view(1, 4, 4, 2)),
    "grid_sample in 3d": lambda x: functional.grid_sample(x.view(1, 1, 4, 4, -1), x[:48].view(1, 1, 4, 4, 3)),
}


def listed(results):
    return [results] if isinstance(results, torch.Tensor) else list(results)


def inexact(functions, host, tolerance):
    """The names of the functions whose result on the GPU is not close to that in float64."""
    found = []
    for name, function in functions.items():
        for result, exact in zip(listed(function(host.cuda())), listed(function(host.double()))):
            assert (result.dtype, result.shape) == (host.dtype, exact.shape), name
            if not (result.cpu().double() - exact).abs().max() <= tolerance * exact.abs().max():
                found.append(name)
    return found


def test_long_sums_are_as_exact_as_on_a_gpu():
    assert inexact(LONG, values(), 1e-4) == []


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_sums_in_half_are_kept_in_float32(dtype):
    assert inexact(HALF, values(2**16, dtype), 2 * torch.finfo(dtype).eps) == []


def test_host_tensors_keep_the_cpus_answer():
    names = ["l1", "dist", "cosine", "clipping", "gradient of a norm", "log_softmax's gradient", "batch norm"]
    before = {name: listed(LONG[name](values())) for name in names}
    for name, expected in before.items():
        assert not torch.equal(listed(LONG[name](values().cuda()))[0].cpu(), expected[0]), name
        assert all(map(torch.equal, listed(LONG[name](values())), expected)), name


@since(2, 1)
def test_host_tensors_in_half_keep_the_cpus_answer():
    functions = [HALF[name] for name in ("prod", "embedding's gradient", "a confident log_softmax")]
    expected = [listed(function(values(2**16, torch.bfloat16)))[0] for function in functions]
    torch.ones(1).cuda().half()
    for function, before in zip(functions, expected):
        assert torch.equal(listed(function(values(2**16, torch.bfloat16)))[0], before)


def test_long_norms_keep_their_dtypes_special_values_and_errors():
    x = values(2**17).cuda()
    assert x.half().norm().dtype is torch.float16
    assert torch.linalg.vector_norm(x.half(), dtype=torch.float32).dtype is torch.float32
    assert x.norm(dtype=torch.float64).item() == x.double().norm().item()
    assert (x.norm(0).item(), x.norm(math.inf).item()) == (2**17, x.max().item())
    for dims in ((0, 0), (1,)):
        with pytest.raises((RuntimeError, IndexError), match=r"multiple times|out of range"):
            torch.linalg.vector_norm(x, 2, dims)
    x[5] = math.inf
    assert x.norm().isinf()
    x[-1] = math.nan
    assert x.norm().isnan()


def test_counts_go_beyond_what_float32_can_add_one_to():
    x = torch.zeros(2**24 + 1025, device="cuda")
    x[0] = 1
    assert x.histc(2).tolist() == [2**24 + 1024, 1] and x.neg_().add_(1).norm(0) == 2**24 + 1024


def test_corrections_keep_the_memory_format_and_log_nothing():
    x = channels_last(values().cuda())
    before = logged()
    assert functional.batch_norm(x, None, None, training=True).stride() == x.stride()
    assert functional.group_norm(x, 1).stride() == x.stride()
    assert logged() == before


def test_lstsq_uses_the_gpus_driver():
    a, b = torch.ones(3, 1), torch.tensor([[0.0], [3.0], [6.0]])
    on_gpu, on_host = torch.linalg.lstsq(a.cuda(), b.cuda()), torch.linalg.lstsq(a, b)
    assert on_gpu.solution.item() == pytest.approx(3) and on_gpu.residuals.item() == pytest.approx(18)
    assert (on_gpu.rank.numel(), on_host.rank.item(), on_host.residuals.numel()) == (0, 1, 0)
    assert torch.linalg.lstsq(a.T.cuda(), b[1:2].cuda()).solution.flatten().tolist() == pytest.approx([1, 1, 1])


def test_lstsq_of_a_singular_matrix_spares_the_rest_of_the_batch():
    a = torch.eye(3, 2, device="cuda").repeat(2, 1, 1)
    a[0, 1, 1] = 0
    solution = torch.linalg.lstsq(a, torch.ones(2, 3, 1, device="cuda")).solution
    assert not solution[0].isfinite().all() and solution[1].tolist() == [[1], [1]]


def test_svd_takes_cusolvers_drivers_on_the_gpu_only():
    matrix = torch.tensor([3.0, 4.0]).diag()
    assert torch.linalg.svdvals(matrix.cuda(), driver="gesvd").tolist() == [4, 3]
    assert torch.linalg.svd(matrix.cuda(), driver="gesvdj").S.tolist() == [4, 3]
    with pytest.raises(RuntimeError, match="driver"):
        torch.linalg.svd(matrix, driver="gesvd")


def test_a_program_with_only_small_tensors_pays_for_no_correction():
    softmax = torch.ops.aten._softmax.default
    small = torch.ones(8).cuda().softmax(0)
    assert softmax not in state.intercepted
    small.repeat(2**14)
    assert softmax in state.intercepted


def test_disabling_restores_torchs_kernels():
    x, expected = values().cuda(), values().norm(1).item()
    forcecpu.disable()
    assert x.norm(1).item() == expected
