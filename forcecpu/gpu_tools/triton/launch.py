"""One launch of a kernel: it is logged, and each program of its grid runs in Triton's interpreter."""

from __future__ import annotations

import inspect
import itertools
import re
import sys
from types import FrameType, SimpleNamespace
from typing import Any

from ...accounting import console, errors, policy
from ...introspection import frames
from ...queries import answers
from ...rules import scope
from ...state import State
from .. import absence, sites
from . import driver

_OLDEST = (3, 0)


class _Warned(State):
    def __init__(self) -> None:
        self.of_speed = False


_warned = _Warned()


class Compiled:
    """What a launch returns. Programs size their grids by it, and launch it again with the same constants."""

    n_regs, n_spills, metadata = 32, 0, SimpleNamespace(shared=1024)

    def __init__(self, kernel: Any, constants: dict[str, Any]) -> None:
        self._kernel, self._constants, self.name = kernel, constants, kernel.fn.__name__

    def _init_handles(self) -> None:
        return None

    def __getitem__(self, grid: Any) -> Any:
        def launch(*args: Any, **kwargs: Any) -> None:
            names = self._kernel.arg_names
            names = names if len(args) == len(names) else [name for name in names if name not in self._constants]
            run(self._kernel, (), {**self._constants, **dict(zip(names, args)), "grid": grid})

        return launch


def run(kernel: Any, args: tuple[Any, ...], options: dict[str, Any]) -> Compiled:
    api, site = f"{kernel.fn.__module__}.{kernel.fn.__name__}", sites.leaving(["triton"])[1]
    framework = scope.framework_in_use()
    if _has_fallback(site, framework):
        raise driver.no_driver()
    named = {name: value for name, value in options.items() if name in kernel.arg_names}
    bound = inspect.signature(kernel.fn).bind(*args, **named)
    bound.apply_defaults()
    arguments = dict(bound.arguments)
    compiled = Compiled(kernel, {each.name: arguments[each.name] for each in kernel.params if each.is_constexpr})
    if options.get("warmup"):
        return compiled
    sites.request("kernel", framework, api, site)
    if (reason := _obstacle(arguments)) is not None:
        raise _refusal(api, site, reason)
    if not _warned.of_speed:
        _warned.of_speed = True
        console.warning("Triton kernels run in Triton's interpreter, which is hundreds of times slower than torch")
    grid = options["grid"](arguments) if callable(options["grid"]) else options["grid"]
    try:
        _interpret(kernel, arguments, (*map(int, grid), 1, 1, 1)[:3])
    except Exception as error:
        if frames.is_interruption(error) or isinstance(error, MemoryError):
            raise
        cause = f"{type(error).__name__}: {str(error)[:200]}"
        raise _refusal(api, site, f"Triton's interpreter stopped ({cause}).") from error
    return compiled


def _interpret(kernel: Any, arguments: dict[str, Any], grid: tuple[int, ...]) -> None:
    # The interpreter imports NumPy, which has to be the program's.
    __import__("triton.runtime.interpreter")
    from . import language, source

    with language.interpreting() as builder:
        function = source.function_of(kernel)
        values = [language.argument(each, arguments[each.name]) for each in kernel.params]
        builder.set_grid_dim(*grid)
        for z, y, x in itertools.product(*map(range, reversed(grid))):
            builder.set_grid_idx(x, y, z)
            function(*values)


def _has_fallback(site: FrameType, framework: str) -> bool:
    """Whether the program tries the kernel, and has a CPU path of its own for when that fails."""
    if answers.always_pretends() or absence.is_fatal(RuntimeError):
        return False
    if not answers.is_committed(framework, "gpu" if framework == "paddle" else "cuda"):
        return True
    handler = sites.nearby_handler(site, RuntimeError)
    return handler is not None and handler.catches_everything and not handler.is_idle


def _obstacle(arguments: dict[str, Any]) -> str | None:
    version = sys.modules["triton"].__version__
    if tuple(map(int, re.findall(r"\d+", version)[:2])) < _OLDEST:
        return f"Triton {version} has no interpreter that works; 3.0 is the first that does."
    torch = sys.modules.get("torch")
    if torch is None:
        return None
    # The interpreter follows raw pointers.
    tensors = [each for each in arguments.values() if isinstance(each, torch.Tensor)]
    if any(each.is_meta or type(each).__name__ in ("FakeTensor", "FunctionalTensor") for each in tensors):
        return "One of its tensors has no data."
    with policy.already_counted():
        is_capturing = answers.is_committed("torch", "cuda") and torch.cuda.is_current_stream_capturing()
    return "It is being captured in a CUDA graph, whose replay would leave it out." if is_capturing else None


def _refusal(api: str, site: FrameType, reason: str) -> Exception:
    advice = f"{reason} Replace the launch with the framework's own operators."
    return errors.UnsupportedOnCpuError(sites.refusal(f"The Triton kernel {api}", site, advice))
