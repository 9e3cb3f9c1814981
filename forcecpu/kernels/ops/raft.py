"""RAFT's correlation on demand: each pixel against a window of the other image, centred between its pixels."""

from __future__ import annotations

import functools
from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn import functional

from .common import gradients, native, require, require_shape, widened

# How many gathered values are held at once.
_CHUNK = 1 << 20


@native
def correlation_forward(first: Tensor, second: Tensor, centres: Tensor, radius: int) -> list[Tensor]:
    """The images are (images, height, width, channels), and `centres` is (images, windows, height, width, x y)."""
    pixels, table = widened(first).flatten(1, 2), _table(second)
    output = first.new_empty(*centres.shape[:2], (2 * radius + 1) ** 2, pixels.shape[1])
    for image, window, chunk, rows, fractions in _pieces(first, second, centres, radius):
        gathered = functional.embedding(rows, table[image])
        output[image, window, :, chunk] = _correlate(fractions, pixels[image, chunk], gathered)
    return [output.unflatten(3, first.shape[1:3])]


@native
def correlation_backward(first: Tensor, second: Tensor, centres: Tensor, grad: Tensor, radius: int) -> list[Tensor]:
    """The kernel gives the centres no gradient."""
    pixels, table, grad = widened(first).flatten(1, 2), _table(second), grad.flatten(3)
    of_pixels, of_table = torch.zeros_like(pixels), torch.zeros_like(table)
    for image, window, chunk, rows, fractions in _pieces(first, second, centres, radius):
        of_chunk, of_gathered = gradients(
            functools.partial(_correlate, fractions),
            (pixels[image, chunk], functional.embedding(rows, table[image])),
            grad[image, window, :, chunk],
        )
        of_pixels[image, chunk] += of_chunk
        of_table[image].index_add_(0, rows.flatten(), of_gathered.flatten(0, 2))
    of_first, of_second = of_pixels.reshape(first.shape), of_table[:, :-1].reshape(second.shape)
    return [of_first.to(first.dtype), of_second.to(second.dtype).contiguous(), torch.zeros_like(centres)]


def _table(image: Tensor) -> Tensor:
    """A row for each pixel, and one of zeros for all that lies outside."""
    return functional.pad(widened(image).flatten(1, 2), (0, 0, 0, 1))


def _pieces(
    first: Tensor, second: Tensor, centres: Tensor, radius: int
) -> Iterator[tuple[int, int, slice, Tensor, Tensor]]:
    """Chunks of pixels, with their windows' rows in the table, (pixels, x, y), and their centres' fractions."""
    require(first.dim() == second.dim() == 4 and centres.dim() == 5, "the images need 4 dimensions, and the centres 5")
    height, width = second.shape[1:3]
    require_shape("the second image", second, (len(first), height, width, first.shape[3]))
    require_shape("the centres", centres, (len(first), centres.shape[1], *first.shape[1:3], 2))
    around = torch.arange(-radius, radius + 2)
    step = max(_CHUNK // (len(around) ** 2 * first.shape[3]), 1)
    for image, windows in enumerate(widened(centres).flatten(2, 3)):
        for window, points in enumerate(windows):
            for start in range(0, len(points), step):
                chunk = slice(start, start + step)
                whole = points[chunk].floor()
                x, y = (whole[:, :, None] + around).unbind(1)
                x, y = x[:, :, None], y[:, None, :]
                inside = (x >= 0) & (x < width) & (y >= 0) & (y < height)
                rows = (y.long() * width + x.long()).masked_fill(~inside, height * width)
                yield image, window, chunk, rows, points[chunk] - whole


def _correlate(fractions: Tensor, pixels: Tensor, gathered: Tensor) -> Tensor:
    products = (pixels[:, None] @ gathered.flatten(1, 2).transpose(1, 2)).view(gathered.shape[:3])
    right, down = fractions.to(products.dtype).T[:, :, None, None]
    across = products[:, :-1].lerp(products[:, 1:], right)
    return across[:, :, :-1].lerp(across[:, :, 1:], down).flatten(1).T
