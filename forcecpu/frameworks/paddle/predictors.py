"""A predictor that we moved to the CPU: it uses oneDNN, and does without if oneDNN cannot run its model."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import wrapt

from ...accounting import errors
from . import half

# What Paddle's C++ errors become in Python.
_FAILURES = (RuntimeError, ValueError, OSError, IndexError)


class ForgivingPredictor(wrapt.ObjectProxy):  # type: ignore[type-arg]
    def __init__(self, predictor: Any, without_onednn: Callable[[], Any] | None) -> None:
        super().__init__(predictor)
        self._self_without_onednn = without_onednn
        # Programs keep their handles, which therefore have to follow us to the second predictor.
        self._self_handles: dict[tuple[str, str], Any] = {}
        self._self_hooks: list[tuple[str, Any]] = []

    @classmethod
    def create(cls, with_onednn: Callable[[], Any], without_onednn: Callable[[], Any]) -> ForgivingPredictor:
        try:
            return cls(with_onednn(), without_onednn)
        except _FAILURES:
            pass
        return cls(without_onednn(), None)

    def get_input_handle(self, name: str) -> Any:
        return self._handle("get_input_handle", name)

    def get_output_handle(self, name: str) -> Any:
        return self._handle("get_output_handle", name)

    def register_input_hook(self, hook: Any) -> None:
        self._hook("register_input_hook", hook)

    def register_output_hook(self, hook: Any) -> None:
        self._hook("register_output_hook", hook)

    def clone(self, stream: Any = None) -> ForgivingPredictor:
        return ForgivingPredictor(self.__wrapped__.clone(), self._self_without_onednn)

    def run(self, *args: Any, **kwargs: Any) -> Any:
        try:
            return self.__wrapped__.run(*args, **kwargs)
        except _FAILURES as error:
            failure = error
        if self._self_without_onednn is not None:
            try:
                return self._run_without_onednn(self._self_without_onednn(), args, kwargs)
            except _FAILURES:
                # The fault is not oneDNN's, so the first error stands.
                pass
        if half.lacks_kernel(failure):
            way_out = "Export the model in float32 and without operators that are fused for an accelerator."
            raise errors.unsupported("paddle.inference.Predictor.run", way_out) from failure
        raise failure

    def _run_without_onednn(self, second: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        for (getter, name), handle in self._self_handles.items():
            if getter == "get_input_handle" and not (args or kwargs):
                target = second.get_input_handle(name)
                target.copy_from_cpu(handle.copy_to_cpu())
                target.set_lod(handle.lod())
        for register, hook in self._self_hooks:
            getattr(second, register)(hook)
        result = second.run(*args, **kwargs)
        for (getter, name), handle in self._self_handles.items():
            handle.__wrapped__ = getattr(second, getter)(name)
        self.__wrapped__, self._self_without_onednn = second, None
        return result

    def _handle(self, getter: str, name: str) -> Any:
        handle = self._self_handles.get((getter, name))
        if handle is None:
            handle = self._self_handles[getter, name] = wrapt.ObjectProxy(getattr(self.__wrapped__, getter)(name))
        return handle

    def _hook(self, register: str, hook: Any) -> None:
        getattr(self.__wrapped__, register)(hook)
        self._self_hooks.append((register, hook))


class Pool:
    """Stands in for inference.PredictorPool."""

    def __init__(self, first: ForgivingPredictor, size: int) -> None:
        self._predictors = [first, *(first.clone() for _ in range(size - 1))]

    def retrieve(self, index: int) -> ForgivingPredictor:
        return self._predictors[index]

    retrive = retrieve  # Paddle 2.6's spelling.
