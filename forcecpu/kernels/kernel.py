"""The callable that a program gets in place of a CUDA kernel."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable
from typing import Any

from .. import isolation, pickling
from ..accounting import errors, policy
from ..compat import removesuffix
from . import catalogue


def load_ops(file: str) -> Any:
    # Only an extension that would have loaded torch itself gets here. It must not load out of the script's sight.
    __import__("torch")
    return isolation.load(f"forcecpu.kernels.ops.{file}")


class Kernel:
    """Logs each call and runs the stand-in. A class, because a builtin function does not bind as a method either.

    `original` is the function of an extension that did load. With `try_original` it is safe to offer it CPU
    tensors: it either has a CPU path, whose results stay as they were, or raises.
    """

    def __init__(
        self,
        module: str,
        name: str,
        target: str | None,
        original: Callable[..., Any] | None = None,
        try_original: bool = False,
        home: object = None,
        framework: str = "torch",
    ) -> None:
        self.__module__, self.__name__, self.__qualname__ = module, name, name
        self._public_module = removesuffix(module, ".flash_attn_interface")
        self._api = f"{self._public_module}.{name}"
        self._attempt = ("kernel", framework, self._api, "cuda" if framework == "torch" else "gpu")
        self._target = target
        self._built_in: Callable[..., Any] | None = None
        self._original = original
        self._try_original = try_original
        self._refused = False
        self._home = home or pickling.module(module)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        original = self._original
        if original is not None and not (policy.on_cpu() or policy.in_sub_model()):
            if not self._try_original or any(_is_on_gpu(value) for value in (*args, *kwargs.values())):
                policy.request(*self._attempt)
            return original(*args, **kwargs)
        own = catalogue.registered_for(self._public_module).get(self.__name__)
        if original is not None and self._try_original and not self._refused and own is None:
            try:
                return original(*args, **kwargs)
            except Exception as error:
                if self._target is None or not _is_refusal(error):
                    raise
        policy.request(*self._attempt)
        if own is not None:
            return own(*args, **kwargs)
        if inspect.isfunction(original):
            args, kwargs = _by_name(original, args, kwargs)
        try:
            with policy.already_counted():
                result = self._stand_in()(*args, **kwargs)
        except TypeError as error:
            # Compiled kernels of one name differ between projects.
            if self._is_python() or _accepts(self._stand_in(), args, kwargs):
                raise
            raise self._unsupported("Its arguments are not those of the stand-in that has its name.") from error
        self._refused = True
        return result

    @property
    def __signature__(self) -> inspect.Signature:
        """Programs read flash_attn's features from its signatures."""
        if self._original is None and self._target is None:
            raise ValueError(f"no signature found for {self._api}")
        return inspect.signature(self._original or self._stand_in())

    def __reduce__(self) -> Any:
        if getattr(sys.modules.get(self.__module__), self.__name__, None) is self:
            return self.__name__
        return getattr, (self._home, self.__name__)

    def __deepcopy__(self, memo: object = None) -> Kernel:
        return self

    __copy__ = __deepcopy__

    def __repr__(self) -> str:
        return f"<forcecpu stand-in for {self._api}>"

    def _stand_in(self) -> Callable[..., Any]:
        if self._target is None:
            raise self._unsupported("It has no stand-in.")
        if self._built_in is None:
            file, function = self._target.split(":")
            self._built_in = load_ops("common").as_one_operator(getattr(load_ops(file), function))
        return self._built_in

    def _is_python(self) -> bool:
        return self.__module__ in catalogue.PACKAGES or self.__module__ in catalogue.INSTALLED_ONLY

    def _unsupported(self, reason: str) -> Exception:
        return errors.unsupported(
            f"The CUDA kernel {self._api}",
            f"{reason} Write it with {self._attempt[1]} operators, and register it before the call: "
            f'forcecpu.register_kernel("{self._api}", your_function)',
        )


def _accepts(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    try:
        inspect.signature(function).bind(*args, **kwargs)
    except TypeError:
        return False
    return True


def _is_on_gpu(value: object) -> bool:
    return getattr(getattr(value, "device", None), "type", "cpu") != "cpu"


def _is_refusal(error: Exception) -> bool:
    message = str(error).lower()
    return isinstance(error, (RuntimeError, AssertionError)) or "cuda" in message or "gpu" in message


def _by_name(
    original: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """flash_attn's options changed places between releases, so the installed one says which is which."""
    parameters = list(inspect.signature(original).parameters.values())
    if not original.__module__.startswith("flash_attn") or len(args) > len(parameters):
        return args, kwargs
    options = {p.name: value for p, value in zip(parameters, args) if p.default is not p.empty}
    return args[: len(args) - len(options)], {**options, **kwargs}
