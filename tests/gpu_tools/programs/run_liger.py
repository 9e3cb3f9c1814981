"""Liger's Triton kernels against torch, forward and backward."""

import torch
import torch.nn.functional as F
from liger_kernel.transformers import functional as liger

TOLERANCES = {torch.float32: 1e-5, torch.float16: 4e-3, torch.bfloat16: 3e-2}
LABELS = torch.tensor([3, -100, 47, 0, 9, 9], device="cuda")
ANGLES = torch.rand(1, 5, 4, device="cuda").repeat(1, 1, 2) * 6


def rotated(q, k):
    turned = (x * ANGLES.cos() + torch.cat([-x[..., 4:], x[..., :4]], -1) * ANGLES.sin() for x in (q, k))
    return torch.cat(list(turned), 1)


# The kernel, its reference, and the shapes of their inputs.
CASES = {
    "RMS norm": (
        lambda x, w: liger.liger_rms_norm(x, w, 1e-6),
        lambda x, w: F.rms_norm(x, (48,), w, 1e-6),
        [(2, 3, 48), (48,)],
    ),
    "layer norm": (
        lambda x, w, b: liger.liger_layer_norm(x, w, b, 1e-5),
        lambda x, w, b: F.layer_norm(x, (48,), w, b),
        [(6, 48), (48,), (48,)],
    ),
    "group norm": (
        lambda x, w, b: liger.liger_group_norm(x, w, b, 4, 2, 1e-5),
        lambda x, w, b: F.group_norm(x, 2, w, b),
        [(2, 4, 12), (4,), (4,)],
    ),
    "SwiGLU": (liger.liger_swiglu, lambda a, b: F.silu(a) * b, [(6, 48)] * 2),
    "GeGLU": (liger.liger_geglu, lambda a, b: F.gelu(a, approximate="tanh") * b, [(6, 48)] * 2),
    "rotary": (
        lambda q, k: torch.cat(liger.liger_rope(q, k, ANGLES.cos().to(q), ANGLES.sin().to(q))[:2], 1),
        rotated,
        [(2, 4, 5, 8), (2, 2, 5, 8)],
    ),
    "cross entropy": (
        lambda x: liger.liger_cross_entropy(x, LABELS, label_smoothing=0.1),
        lambda x: F.cross_entropy(x, LABELS, label_smoothing=0.1),
        [(6, 48)],
    ),
    "fused linear cross entropy": (
        lambda x, w: liger.liger_fused_linear_cross_entropy(x, w, LABELS),
        lambda x, w: F.cross_entropy(x @ w.T, LABELS),
        [(6, 4), (48, 4)],
    ),
    "softmax": (liger.liger_softmax, lambda x: x.softmax(-1), [(6, 48)]),
}


def results(function, inputs):
    leaves = [each.clone().requires_grad_() for each in inputs]
    # Some kernels overwrite their inputs.
    output = function(*(each.clone() for each in leaves))
    weights = torch.linspace(1, -1, output.numel(), device="cuda").bfloat16().view(output.shape)
    kept = output.detach().clone()
    output.backward(weights.to(output))
    return [kept, *(each.grad for each in leaves)]


torch.manual_seed(0)
for name, (kernel, reference, shapes) in CASES.items():
    for dtype, tolerance in TOLERANCES.items():
        inputs = [torch.randn(shape, device="cuda").to(dtype) for shape in shapes]
        for got, expected in zip(results(kernel, inputs), results(reference, [each.float() for each in inputs])):
            error = (got.float() - expected).abs().max() / expected.abs().max()
            assert error < tolerance, (name, dtype, error)
    print(name)
