"""For `--memory`: the places where a GPU takes another route than the CPU, and holds more or less on the way."""

from __future__ import annotations

import math
import sys
import threading
from typing import Any, Callable

import torch

from ....patching.patches import Patches
from ...common.memory.meter import Gpu, Meter
from ..core import placement
from .holdings import Holding

Hold = Callable[..., Any]


class _Latest(threading.local):
    noise: int | None = None
    """The id of the holding that `bernoulli_` has just filled."""
    peak_before_product = 0


class Routes:
    """Each route is called after its operator, and counts the results with `hold`.

    Attention is counted unfused, which is what any GPU can do. Its scores are set apart, for the fused figure.
    """

    def __init__(self, meter: Meter) -> None:
        self._meter, self._latest = meter, _Latest()
        self._scores: set[tuple[int, int]] = set()

    def of(self, operator: Any) -> Any:
        """The route for an operator, or False."""
        return {
            "bernoulli_.float": self._draw_noise,
            "mul.Tensor": self._multiply,
            "bmm.default": self._product,
            "_safe_softmax.default": self._softmax_of_scores,
            **dict.fromkeys(("empty_like.default", "_softmax_backward_data.default"), self._maybe_scores),
            # It arrives whole only in inference mode.
            "scaled_dot_product_attention.default": self._attend,
            "_scaled_dot_product_flash_attention_for_cpu.default": self._attend,
            "_scaled_dot_product_flash_attention_for_cpu_backward.default": self._attend_backward,
        }.get(operator.__name__, False)

    def _draw_noise(self, gpu: Gpu, args: Any, result: Any, hold: Hold) -> None:
        self._latest.noise = id(hold(result, gpu))

    def _multiply(self, gpu: Gpu, args: Any, result: Any, hold: Hold) -> None:
        """The CPU's dropout multiplies by noise and keeps it. The GPU's keeps a mask, with a byte for each element."""
        noise, self._latest.noise = self._latest.noise, None
        held = noise and _holding(args[1])
        if held and id(held) == noise and args[1].shape == result.shape:
            held.resize(min(held.nbytes, args[1].numel()))
        self._maybe_scores(gpu, args, result, hold)

    def _product(self, gpu: Gpu, args: Any, result: Any, hold: Hold) -> None:
        self._latest.peak_before_product = gpu.fused_peak or gpu.peak
        self._maybe_scores(gpu, args, result, hold)

    def _maybe_scores(self, gpu: Gpu, args: Any, result: Any, hold: Hold) -> None:
        hold(result, gpu, bool(self._scores) and _form(result) in self._scores)

    def _softmax_of_scores(self, gpu: Gpu, args: Any, result: Any, hold: Hold) -> None:
        """Only attention calls this. The CPU has come here because its fused kernel declined, as it does dropout."""
        held = _holding(args[0])
        if held and _may_fuse():
            self._scores.add(_form(result))
            if not held.is_scores:
                held.is_scores, gpu.fused_peak = True, self._latest.peak_before_product
                gpu.scores += held.nbytes
        self._maybe_scores(gpu, args, result, hold)
        # Its own temporary, which says which scores are masked.
        self._meter.note(gpu, result.numel() if held else 0)

    def _attend(self, gpu: Gpu, args: Any, result: Any, hold: Hold) -> None:
        """The CPU has fused it, so what the unfused version would hold is added."""
        output, *statistics = result if isinstance(result, (tuple, list)) else (result,)
        query, key, value = args[:3]
        lasting = 0
        if _may_be_unfused(query):
            gpu.fused_peak = gpu.fused_peak or gpu.peak * _may_fuse()
            scores = _scores_of(query, key)
            # It scales copies of the queries and keys, and computes in float32.
            scaled = (query.numel() + key.numel()) * max(query.element_size(), 4)
            widened = scaled + value.numel() * 4 if query.element_size() < 4 else 0
            self._meter.note(gpu, scores * 9 // 4 + scaled + widened)
            # The copies take the originals' place, unless autograd keeps the values as a view of all three.
            is_view = value.dim() < 4 or len(value) == 1 or value.stride(0) == value.stride(1) * value.size(1)
            lasting = scores + (widened // 2 or scaled * (is_view and placement.shares_memory(query, value)))
        hold(output, gpu)
        kept = hold(statistics[0], gpu) if statistics else None
        if kept and lasting:
            # Autograd keeps the statistics exactly as long as it would keep the scores. Without it they go at once.
            kept.along = Holding(self._meter, gpu, lasting, is_scores=True)

    def _attend_backward(self, gpu: Gpu, args: Any, result: Any, hold: Hold) -> None:
        if _may_be_unfused(args[1]):
            self._meter.note(gpu, 2 * _scores_of(args[1], args[2]))
        for gradient in result:
            hold(gradient, gpu)


def _holding(tensor: Any) -> Any:
    return isinstance(tensor, torch.Tensor) and getattr(placement.storage_of(tensor), "_forcecpu_held", None)


def _form(tensor: Any) -> tuple[int, int]:
    return (tensor.numel(), tensor.shape[-1]) if _is_plain(tensor) and tensor.dim() > 2 else (-1, -1)


def _is_plain(tensor: Any) -> bool:
    return type(tensor) in placement.PLAIN and not tensor.is_nested


def _scores_of(query: Any, key: Any) -> int:
    return math.prod(query.shape[:-1]) * key.shape[-2] * max(query.element_size(), 4)


def _may_be_unfused(query: Any) -> bool:
    """Whether the program has left the GPU its unfused attention."""
    return _is_plain(query) and torch.backends.cuda.math_sdp_enabled()


def _may_fuse() -> bool:
    return torch.backends.cuda.flash_sdp_enabled() or torch.backends.cuda.mem_efficient_sdp_enabled()


def step_all_at_once(patches: Patches) -> None:
    """On a GPU an optimiser updates all weights together, which takes temporaries as large as the model."""
    # torch.optim deletes its submodules' names.
    patches.wrap(sys.modules["torch.optim.optimizer"], "_default_to_fused_or_foreach", _choose_foreach, optional=True)


def _choose_foreach(wrapped: Any, _: Any, args: Any, kwargs: Any) -> tuple[bool, bool]:
    fused, foreach = wrapped(*args, **kwargs)
    given = {**dict(zip(("params", "differentiable"), args)), **kwargs}
    on_gpu = all(type(each) in placement.PLAIN and placement.is_on_gpu(each) for each in given["params"])
    return fused, foreach or (on_gpu and not fused and not given["differentiable"])
