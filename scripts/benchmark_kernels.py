"""Times each stand-in beside torchvision's operator for the same job, or else beside the job in plain torch.

usage: python scripts/benchmark_kernels.py [WORD...]      only the rows that have one of the words

Needs torch and torchvision. The two take turns, on one thread, and each figure is the least CPU time of the rounds.
"""

from __future__ import annotations

import importlib
import sys
import time
from collections.abc import Iterator
from typing import Any, Callable, Tuple

import torch
import torchvision
from torch.nn import functional

import forcecpu
from forcecpu.kernels import catalogue
from forcecpu.kernels.kernel import Kernel

ROUNDS = 7
SECONDS_PER_ROW = 3

Row = Tuple[str, Callable[[], object], Callable[[], object]]
vision = torch.ops.torchvision


def kernel(name: str) -> Kernel:
    """The stand-in as a program calls it, logging included."""
    return Kernel("benchmark", name, {**catalogue.MASKRCNN.kernels, **catalogue.PSROI.kernels}[name])


def extension(name: str) -> Any:
    return importlib.import_module(name)


def boxes(count: int, extent: int) -> torch.Tensor:
    """Boxes of every size and place in a square image."""
    corners = torch.rand(count, 2, 2).sort(1).values * extent
    return corners.flatten(1)


def rois(count: int, images: int, extent: int) -> torch.Tensor:
    return torch.cat((torch.randint(images, (count, 1)), boxes(count, extent)), 1)


def deform_conv(images: int, channels: int, side: int, modulated: bool) -> Iterator[Row]:
    x, weight, bias = (
        torch.randn(images, channels, side, side),
        torch.randn(channels, channels, 3, 3),
        torch.zeros(channels),
    )
    offset, mask, grad = torch.randn(images, 18, side, side), torch.rand(images, 9, side, side), torch.randn_like(x)
    spare, settings = torch.empty(0), (3, 3, 1, 1, 1, 1, 1, 1, 1, 1)

    def forward() -> None:
        output = torch.empty_like(x)
        if modulated:
            kernel("modulated_deform_conv_forward")(
                x, weight, bias, spare, offset, mask, output, spare, *settings, True
            )
        else:
            kernel("deform_conv_forward")(x, weight, offset, output, spare, spare, *settings, images)

    def backward() -> None:
        grads = of_x, of_weight, _, of_offset, _ = [torch.zeros_like(t) for t in (x, weight, bias, offset, mask)]
        if modulated:
            run = kernel("modulated_deform_conv_backward")
            run(x, weight, bias, spare, offset, mask, spare, *grads, grad, *settings, True)
        else:
            kernel("deform_conv_backward_input")(x, offset, grad, of_x, of_offset, weight, spare, *settings, images)
            kernel("deform_conv_backward_parameters")(x, offset, grad, of_weight, spare, spare, *settings, 1, images)

    label = f"{'modulated ' * modulated}deform_conv {images}x{channels}x{side}x{side}"
    theirs = (x, weight, offset, mask, bias, *settings[2:], modulated)
    yield f"{label}, forward", forward, lambda: vision.deform_conv2d(*theirs)
    yield f"{label}, backward", backward, lambda: vision._deform_conv2d_backward(grad, *theirs)


def roi_align(count: int, channels: int, side: int, sampling: int) -> Iterator[Row]:
    x, regions, grad = (
        torch.randn(2, channels, side, side),
        rois(count, 2, side * 16),
        torch.randn(count, channels, 7, 7),
    )
    label = f"roi_align {count} of 2x{channels}x{side}x{side}, sampling {sampling}"
    forward, backward = (x, regions, 1 / 16, 7, 7, sampling), (grad, regions, 1 / 16, 7, 7, *x.shape, sampling)
    yield f"{label}, forward", lambda: kernel("roi_align_forward")(*forward), lambda: vision.roi_align(*forward, False)
    yield (
        f"{label}, backward",
        lambda: kernel("roi_align_backward")(*backward),
        lambda: vision._roi_align_backward(*backward, False),
    )


def roi_pool(count: int, channels: int, side: int) -> Iterator[Row]:
    x, regions = torch.randn(2, channels, side, side), rois(count, 2, side * 16)
    label, forward = f"roi_pool {count} of 2x{channels}x{side}x{side}", (x, regions, 1 / 16, 7, 7)
    grad, argmax = vision.roi_pool(*forward)
    backward = (regions, argmax, 1 / 16, 7, 7, *x.shape)
    yield f"{label}, forward", lambda: kernel("roi_pool_forward")(*forward), lambda: vision.roi_pool(*forward)
    yield (
        f"{label}, backward",
        lambda: kernel("roi_pool_backward")(grad, x, *backward),
        lambda: vision._roi_pool_backward(grad, *backward),
    )


def position_sensitive(count: int, outputs: int, side: int) -> Iterator[Row]:
    x, regions = torch.randn(2, outputs * 49, side, side), rois(count, 2, side * 16)
    grad, mapping = vision.ps_roi_pool(x, regions, 1 / 16, 7, 7)
    output, argmax = torch.empty_like(grad), torch.zeros_like(mapping)
    label = f"{count} of 2x{outputs * 49}x{side}x{side}"
    yield (
        f"ps_roi_align {label}, forward",
        lambda: kernel("ps_roi_align_forward")(x, regions, output, argmax, 1 / 16, 7, 2),
        lambda: vision.ps_roi_align(x, regions, 1 / 16, 7, 7, 2),
    )
    yield (
        f"ps_roi_align {label}, backward",
        lambda: kernel("ps_roi_align_backward")(grad, argmax, regions, torch.zeros_like(x), 1 / 16, 7, 2),
        lambda: vision._ps_roi_align_backward(grad, regions, mapping, 1 / 16, 7, 7, 2, *x.shape),
    )
    yield (
        f"ps_roi_pool {label}, forward",
        lambda: kernel("ps_roi_pool_forward")(7, 7, 1 / 16, 7, outputs, x, regions, output, mapping),
        lambda: vision.ps_roi_pool(x, regions, 1 / 16, 7, 7),
    )
    yield (
        f"ps_roi_pool {label}, backward",
        lambda: kernel("ps_roi_pool_backward")(7, 7, 1 / 16, outputs, grad, regions, torch.zeros_like(x), mapping),
        lambda: vision._ps_roi_pool_backward(grad, regions, mapping, 1 / 16, 7, 7, *x.shape),
    )


def nms(count: int, threshold: float) -> Iterator[Row]:
    arguments = (boxes(count, 800), torch.rand(count), threshold)
    yield f"nms {count} boxes at {threshold}", lambda: kernel("nms")(*arguments), lambda: vision.nms(*arguments)


def with_backward(function: Callable[..., torch.Tensor], *inputs: torch.Tensor) -> Callable[[], object]:
    def run() -> object:
        leaves = [tensor.detach().requires_grad_() for tensor in inputs]
        result = function(*leaves)
        return torch.autograd.grad(result, leaves, torch.ones_like(result))

    return run


def mmcv() -> Iterator[Row]:
    def ours(name: str) -> Kernel:
        return Kernel("benchmark", name, catalogue.MMCV.kernels[name])

    x, regions, spare = torch.randn(2, 256, 50, 50), rois(512, 2, 800), torch.empty(0)
    align = (1 / 16, 7, 7, 0, True)
    yield (
        "mmcv roi_align 512 of 2x256x50x50, forward",
        lambda: ours("roi_align_forward")(
            x, regions, torch.zeros(512, 256, 7, 7), spare, spare, 7, 7, 1 / 16, 0, 1, True
        ),
        lambda: vision.roi_align(x, regions, *align),
    )
    arguments = (boxes(4000, 800), torch.rand(4000), 0.7)
    yield "mmcv nms 4000 boxes at 0.7", lambda: ours("nms")(*arguments, 0), lambda: vision.nms(*arguments)
    logits, target = torch.randn(20000, 80), torch.randint(81, (20000,))
    yield (
        "mmcv focal loss 20000x80, forward",
        lambda: ours("sigmoid_focal_loss_forward")(logits, target, spare, torch.zeros_like(logits), 2, 0.25),
        lambda: torchvision.ops.sigmoid_focal_loss(logits, functional.one_hot(target, 81)[:, :80].float()),
    )


def mamba(batch: int, channels: int, length: int) -> Iterator[Row]:
    def plain(u: Any, delta: Any, a: Any, b: Any, c: Any) -> torch.Tensor:
        decays, drives = (delta[:, :, None] * a[:, :, None]).exp(), (delta * u)[:, :, None] * b
        state, outputs = 0, []
        for decay, drive, weights in zip(decays.unbind(3), drives.unbind(3), c.unbind(3)):
            state = decay * state + drive
            outputs.append((state * weights).sum(2))
        return torch.stack(outputs, 2)

    def both_ways() -> None:
        out, x = scan.fwd(*inputs, None, None, None, False)
        scan.bwd(*inputs, None, None, None, out, x, None, None, False, False)

    scan, size = extension("selective_scan_cuda"), f"{batch}x{channels}x{length}"
    u, delta = torch.rand(2, batch, channels, length)
    inputs = (u, delta, -torch.rand(channels, 16), *torch.randn(2, batch, 1, 16, length))
    yield f"selective scan {size}, forward", lambda: scan.fwd(*inputs, None, None, None, False), lambda: plain(*inputs)
    yield f"selective scan {size}, both ways", both_ways, with_backward(plain, *inputs)
    convolve, weight = extension("causal_conv1d").causal_conv1d_fn, torch.randn(channels, 4)
    yield (
        f"causal_conv1d {size}, both ways",
        with_backward(convolve, u, weight),
        with_backward(
            lambda x, w: functional.conv1d(x, w[:, None], padding=3, groups=channels)[..., :length], u, weight
        ),
    )


def apex() -> Iterator[Row]:
    x, norms = torch.randn(2048, 1024), extension("apex").normalization
    for name in ("LayerNorm", "RMSNorm"):
        layers = getattr(norms, f"Fused{name}")(1024), getattr(torch.nn, name)(1024)
        yield f"Fused{name} 2048x1024, both ways", with_backward(layers[0], x), with_backward(layers[1], x)
    parameters = [torch.nn.Parameter(torch.randn(256, 256)) for _ in range(50)]
    for parameter in parameters:
        parameter.grad = torch.randn_like(parameter)
    fused = extension("apex").optimizers.FusedAdam(parameters, weight_decay=0.01)
    yield "FusedAdam, 50 of 256x256", fused.step, torch.optim.AdamW(parameters).step


def pointnet() -> Iterator[Row]:
    def sample() -> object:
        nearest, chosen = torch.full((8, 1024), 1e10), [torch.zeros(8, dtype=torch.long)]
        for _ in range(511):
            nearest = nearest.minimum((points - points[torch.arange(8), chosen[-1], None]).square().sum(2))
            chosen.append(nearest.argmax(1))
        return torch.stack(chosen, 1)

    def query() -> object:
        return torch.where(torch.cdist(centres, points) < 0.2, torch.arange(1024), 1024).sort().values[..., :32]

    ours, points, centres = extension("pointnet2_ops.pointnet2_utils"), torch.rand(8, 1024, 3), torch.rand(8, 512, 3)
    yield "furthest points, 512 of 8x1024", lambda: ours.furthest_point_sample(points, 512), sample
    yield "ball query, 512 in 8x1024", lambda: ours.ball_query(0.2, 32, points, centres), query
    yield (
        "three nearest, 1024 in 8x512",
        lambda: ours.three_nn(points, centres),
        lambda: torch.cdist(points, centres).topk(3, largest=False),
    )


def rows() -> Iterator[Row]:
    yield from deform_conv(8, 256, 25, modulated=False)
    yield from deform_conv(2, 64, 64, modulated=True)
    yield from roi_align(300, 512, 44, sampling=0)
    yield from roi_align(512, 256, 100, sampling=2)
    yield from roi_pool(300, 512, 44)
    yield from position_sensitive(1000, 10, 44)
    yield from nms(6000, 0.7)
    yield from nms(1000, 0.5)
    yield from mmcv()
    yield from mamba(2, 768, 256)
    yield from apex()
    yield from pointnet()
    # Small jobs, in which the fixed cost of calling many operators shows.
    yield from deform_conv(1, 3, 32, modulated=True)
    yield from roi_align(100, 16, 32, sampling=0)
    yield from roi_pool(100, 16, 32)
    yield from position_sensitive(200, 5, 20)
    yield from nms(300, 0.3)
    yield from mamba(2, 32, 64)


def least_times(*functions: Callable[[], object]) -> list[float]:
    times: list[list[float]] = [[] for _ in functions]
    while len(times[0]) < 3 or (len(times[0]) < ROUNDS and sum(map(sum, times)) < SECONDS_PER_ROW):
        for function, taken in zip(functions, times):
            start = time.process_time()
            function()
            taken.append(time.process_time() - start)
    return [min(taken) for taken in times]


def main(words: list[str]) -> None:
    forcecpu.enable("redirect", quiet=True)
    torch.set_num_threads(1)
    torch.manual_seed(0)
    print(f"torch {torch.__version__}, torchvision {torchvision.__version__}\n")
    print("| Job | Stand-in, ms | Reference, ms | Ratio |\n|---|---:|---:|---:|")
    for label, *functions in rows():
        if not words or any(word in label for word in words):
            ours, theirs = least_times(*functions)
            print(f"| {label} | {ours * 1000:.2f} | {theirs * 1000:.2f} | {ours / theirs:.2f} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
