"""Times each stand-in beside torchvision's operator for the same job.

usage: python scripts/benchmark_kernels.py [WORD...]      only the rows that have one of the words

Needs torch and torchvision. The two take turns, on one thread, and each figure is the least CPU time of the rounds.
"""

from __future__ import annotations

import sys
import time
from collections.abc import Iterator
from typing import Callable, Tuple

import torch
import torchvision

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


def rows() -> Iterator[Row]:
    yield from deform_conv(8, 256, 25, modulated=False)
    yield from deform_conv(2, 64, 64, modulated=True)
    yield from roi_align(300, 512, 44, sampling=0)
    yield from roi_align(512, 256, 100, sampling=2)
    yield from roi_pool(300, 512, 44)
    yield from position_sensitive(1000, 10, 44)
    yield from nms(6000, 0.7)
    yield from nms(1000, 0.5)
    # Small jobs, in which the fixed cost of calling many operators shows.
    yield from deform_conv(1, 3, 32, modulated=True)
    yield from roi_align(100, 16, 32, sampling=0)
    yield from roi_pool(100, 16, 32)
    yield from position_sensitive(200, 5, 20)
    yield from nms(300, 0.3)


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
    print("| Job | Stand-in, ms | torchvision, ms | Ratio |\n|---|---:|---:|---:|")
    for label, *functions in rows():
        if not words or any(word in label for word in words):
            ours, theirs = least_times(*functions)
            print(f"| {label} | {ours * 1000:.2f} | {theirs * 1000:.2f} | {ours / theirs:.2f} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
