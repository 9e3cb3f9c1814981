"""The selective scan and the causal convolution, against loops over the positions."""

import causal_conv1d_cuda
import pytest
import selective_scan_cuda
import torch
from causal_conv1d import causal_conv1d_fn, causal_conv1d_update
from torch.nn.functional import silu, softplus

from tests.kernels.helpers import close, randn, strided, with_gradients


def scan(u, delta, a, b, c, d, z, bias):
    """The gated result and the last state."""

    def at(weights, position):
        if weights.dim() == 2:
            return weights
        if a.is_complex():
            weights = torch.view_as_complex(weights.unflatten(3, (-1, 2)))
        return weights[..., position].repeat_interleave(len(a) // weights.shape[1], 1)

    state, outputs = 0, []
    for position in range(u.shape[2]):
        step = softplus(delta[:, :, position] + bias)[..., None]
        state = (step * a).exp() * state + step * at(b, position) * u[:, :, position, None]
        total = (state * at(c, position)).sum(2)
        outputs.append(2 * total.real if a.is_complex() else total)
    return (torch.stack(outputs, 2) + d[:, None] * u) * silu(z), state


def scan_inputs(channels=4, states=3, length=5, groups=(1, 1), is_complex=False):
    """B or C with no groups is constant."""

    def constant():
        return (
            torch.complex(-randn(channels, states).abs(), randn(channels, states))
            if is_complex
            else -randn(channels, states).abs()
        )

    b, c = (randn(2, count, states, length * (1 + is_complex)) if count else constant() for count in groups)
    u, delta, z = (strided(randn(2, channels, length)) for _ in range(3))
    return u, delta, constant(), b, c, randn(channels), z, randn(channels)


@pytest.mark.parametrize(
    "how",
    [
        {},
        {"groups": (2, 2)},
        {"groups": (0, 1)},
        {"groups": (2, 0)},
        {"is_complex": True, "groups": (1, 0)},
        {"is_complex": True, "groups": (0, 2)},
        {"length": 1},
        # Three chunks.
        {"channels": 256, "states": 64, "length": 19},
    ],
    ids=str,
)
def test_the_scan_and_its_gradients(how):
    inputs = scan_inputs(**how)
    expected, grad, (*grads, of_z, of_bias) = with_gradients(lambda *each: scan(*each)[0], *inputs)
    out, x, gated = selective_scan_cuda.fwd(*inputs, True)
    close((gated, out * silu(inputs[6]), x[:, :, -1, 1::2]), (expected, expected, scan(*inputs)[1]))
    dz = torch.empty_like(expected)
    close(selective_scan_cuda.bwd(*inputs, grad, x, out, dz, True, True), [*grads, of_bias, of_z, expected])
    close(dz, of_z)


def test_a_scan_without_its_options_is_a_running_sum():
    u, ones = torch.tensor([[[1.0, 2, 3]]]).cuda(), torch.ones(1, 1, 1, 3).cuda()
    inputs = (u, torch.ones_like(u), torch.zeros(1, 1).cuda(), ones, ones, None, None, None)
    out, x = selective_scan_cuda.fwd(*inputs, False)
    assert out.flatten().tolist() == [1, 3, 6]
    of_u, *_, of_d, of_bias = selective_scan_cuda.bwd(*inputs, torch.ones_like(u), x, None, None, False, False)
    assert (of_u.flatten().tolist(), of_d, of_bias) == ([3, 2, 1], None, None)


def test_a_half_scan_is_rounded_once():
    inputs = [each.bfloat16() if each.dim() > 2 else each.float() for each in scan_inputs(length=60)]
    close(selective_scan_cuda.fwd(*inputs, True)[2], scan(*(each.double() for each in inputs))[0].bfloat16())


def convolve(x, weight, bias, before=None, sequences=None):
    past, outputs = weight.shape[1] - 1, []
    for position in range(x.shape[2]):
        total = bias.expand(x.shape[:2])
        for back in range(past + 1):
            if back <= position:
                same = 1 if sequences is None else (sequences[:, position - back] == sequences[:, position])[:, None]
                total = total + same * x[:, :, position - back] * weight[:, past - back]
            elif before is not None:
                total = total + before[:, :, position - back] * weight[:, past - back]
        outputs.append(total)
    return silu(torch.stack(outputs, 2))


def test_the_convolution_with_states_and_with_packed_sequences():
    x, weight, bias, before = inputs = strided(randn(2, 3, 6)), randn(3, 4), randn(3), randn(2, 3, 3)

    def ours(x, weight, bias, before):
        return torch.cat(causal_conv1d_fn(x, weight, bias, None, before, True, activation="silu"), 2)

    expected = with_gradients(lambda *each: torch.cat((convolve(*each), each[0][:, :, 3:]), 2), *inputs)
    close(with_gradients(ours, *inputs), expected)
    grads = causal_conv1d_cuda.causal_conv1d_bwd(
        x, weight, bias, expected[1][:, :, :6], None, before, expected[1][:, :, 6:], None, True, True
    )
    close(grads, expected[2])
    sequences = torch.tensor([[0, 0, 1, 1, 1, 2], [0, 1, 1, 1, 1, -1]], dtype=torch.int32)
    real = (sequences >= 0)[:, None]
    expected, grad, grads = with_gradients(lambda *each: convolve(*each, None, sequences) * real, x, weight, bias)
    close(causal_conv1d_fn(x, weight, bias, sequences, activation="swish"), expected)
    close(causal_conv1d_cuda.causal_conv1d_bwd(x, weight, bias, grad, sequences, None, True), grads)


def test_the_convolutions_kernels_of_every_release():
    inputs = randn(2, 3, 6), randn(3, 4), randn(3)
    expected, grad, grads = with_gradients(convolve, *inputs)
    for forward, backward in (([], [None]), ([None], [None] * 2), ([None] * 3, [None] * 4 + [False])):
        close(causal_conv1d_cuda.causal_conv1d_fwd(*inputs, *forward, True), expected)
        close(causal_conv1d_cuda.causal_conv1d_bwd(*inputs, grad, *backward, True)[:3], grads)
    out, *found = map(torch.zeros_like, (expected, *grads))
    causal_conv1d_cuda.causal_conv1d_fwd(*inputs, None, None, out, None, True)
    causal_conv1d_cuda.causal_conv1d_bwd(*inputs, grad, None, None, None, *found, None, True)
    close((out, *found), (expected, *grads))
    causal_conv1d_cuda.causal_conv1d_update(inputs[0], 0 * randn(2, 3, 4), *inputs[1:], out.zero_(), True, None, None)
    close(out, expected)


@pytest.mark.parametrize("is_ring", [False, True])
def test_updates_in_pieces_give_the_whole_convolution(is_ring):
    x, weight, bias, states = randn(3, 2, 9), randn(2, 3), randn(2), 0 * randn(4, 2, 4)
    rows, pieces = torch.tensor([2, -1, 0]), []
    for start, piece in ((0, x[:, :, 0]), (1, x[:, :, 1:7]), (7, x[:, :, 7:])):
        ends = torch.tensor([0, 1, 3]) + start if is_ring else None
        pieces.append(causal_conv1d_update(piece, states, weight, bias, "silu", ends, rows).view(3, 2, -1))
    close(torch.cat(pieces, 2), convolve(x, weight, bias) * (rows >= 0)[:, None, None])
    assert not states[[1, 3]].any()


def test_backward_kernels_work_inside_an_operator_of_the_programs():
    @torch.library.custom_op("program::gradients", mutates_args=())
    def gradients(grad: torch.Tensor) -> list[torch.Tensor]:
        of_x = causal_conv1d_cuda.causal_conv1d_bwd(*convolved, grad, None, True)[0]
        return [of_x, *selective_scan_cuda.bwd(*scanned, grad, None, None, None, True, False)[:5]]

    convolved, scanned = (randn(2, 4, 5), randn(4, 3), randn(4)), scan_inputs()
    _, grad, (of_x, *_) = with_gradients(convolve, *convolved)
    close(gradients(grad), [of_x, *with_gradients(lambda *each: scan(*each)[0], *scanned)[2][:5]])
