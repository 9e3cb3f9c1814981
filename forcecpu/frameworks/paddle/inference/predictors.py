"""A predictor that we moved to the CPU: it uses oneDNN, and does without if oneDNN cannot run its model."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import paddle
import wrapt

from ....accounting import errors, policy
from ...common import trees
from ..core import placement
from ..precision import half, rounding
from .half_models import Float32Copy

# What Paddle's C++ errors become in Python.
_FAILURES = (RuntimeError, ValueError, OSError, IndexError)


class _HalfHandle(wrapt.ObjectProxy):  # type: ignore[type-arg]
    """An input or output of the float32 copy of a model, which takes and gives the model's own dtypes."""

    def __init__(self, handle: Any, dtype: str | None) -> None:
        super().__init__(handle)
        self._self_dtype = dtype

    def copy_from_cpu(self, data: Any) -> None:
        self.__wrapped__.copy_from_cpu(rounding.widened(data))

    def share_external_data(self, data: Any) -> None:
        if isinstance(data, paddle.Tensor) and half.holds_half(data):
            hint = "A float32 copy would not follow later changes to the tensor: use copy_from_cpu()."
            raise errors.unsupported("share_external_data with a half tensor", hint)
        self.__wrapped__.share_external_data(data)

    def copy_to_cpu(self) -> Any:
        array = self.__wrapped__.copy_to_cpu()
        return rounding.narrowed(array, self._self_dtype) if self._self_dtype else array


def _widened(value: Any) -> Any:
    return value.astype("float32") if isinstance(value, paddle.Tensor) and half.holds_half(value) else value


class OneDnnFallbackPredictor(wrapt.ObjectProxy):  # type: ignore[type-arg]
    def __init__(self, predictor: Any, without_onednn: Callable[[], Any] | None, copy: Float32Copy | None) -> None:
        super().__init__(predictor)
        self._self_copy = copy
        self._self_gpu: int | None = 0
        self._self_without_onednn = without_onednn
        # Programs keep their handles, which therefore have to follow us to the second predictor.
        self._self_handles: dict[tuple[str, str], Any] = {}
        self._self_hooks: list[tuple[str, Any]] = []

    @classmethod
    def create(
        cls, with_onednn: Callable[[], Any], without_onednn: Callable[[], Any], copy: Float32Copy | None = None
    ) -> OneDnnFallbackPredictor:
        """`copy` is what the two load, if the program's model is in half precision."""
        try:
            return cls(with_onednn(), without_onednn, copy)
        except _FAILURES:
            pass
        return cls(without_onednn(), None, copy)

    def get_input_handle(self, name: str) -> Any:
        return self._handle("get_input_handle", name)

    def get_output_handle(self, name: str) -> Any:
        return self._handle("get_output_handle", name)

    def register_input_hook(self, hook: Any) -> None:
        self._hook("register_input_hook", hook)

    def register_output_hook(self, hook: Any) -> None:
        self._hook("register_output_hook", hook)

    def clone(self, stream: Any = None) -> OneDnnFallbackPredictor:
        twin = OneDnnFallbackPredictor(self.__wrapped__.clone(), self._self_without_onednn, self._self_copy)
        return twin.on_gpu(self._self_gpu)

    def on_gpu(self, index: int | None) -> OneDnnFallbackPredictor:
        """Sets the virtual GPU of its outputs. Beside a real GPU they have none."""
        self._self_gpu = index
        return self

    def run(self, *args: Any, **kwargs: Any) -> Any:
        if not (args or kwargs):
            return self._run()
        if self._self_copy is not None:
            args, kwargs = trees.convert((args, kwargs), _widened)
        outputs = self._run(*args, **kwargs)
        if not isinstance(outputs, list):
            return outputs
        outputs = [self._plain(x, name) for x, name in zip(outputs, self.__wrapped__.get_output_names())]
        if self._self_copy is not None:
            outputs = [x.astype(dtype) if dtype else x for x, dtype in zip(outputs, self._self_copy.outputs)]
        # The next run writes into the same memory, so a download has to copy.
        if self._self_gpu is None:
            return [paddle.assign(x) for x in outputs]
        for tensor in placement.tensors_in(outputs):
            placement.put(tensor, self._self_gpu)
        return outputs

    def _plain(self, output: Any, name: str) -> Any:
        """Paddle 2.6 leaves an output in oneDNN's own layout, which only its handle can read."""
        if "DNN" not in output.get_tensor()._layout():
            return output
        with policy.already_counted():
            plain = paddle.to_tensor(self.__wrapped__.get_output_handle(name).copy_to_cpu(), place="cpu")
        plain.name = output.name
        return plain

    def _run(self, *args: Any, **kwargs: Any) -> Any:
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
            hint = "Export the model in float32 and without operators that are fused for an accelerator."
            raise errors.unsupported("paddle.inference.Predictor.run", hint) from failure
        raise failure

    def _run_without_onednn(self, second: Any, args: Any, kwargs: Any) -> Any:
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
            real = getattr(self.__wrapped__, getter)(name)
            if self._self_copy is None:
                handle = wrapt.ObjectProxy(real)
            else:
                dtypes = dict(zip(self.__wrapped__.get_output_names(), self._self_copy.outputs))
                handle = _HalfHandle(real, dtypes.get(name) if getter == "get_output_handle" else None)
            self._self_handles[getter, name] = handle
        return handle

    def _hook(self, register: str, hook: Any) -> None:
        getattr(self.__wrapped__, register)(hook)
        self._self_hooks.append((register, hook))


class Pool:
    """Stands in for inference.PredictorPool."""

    def __init__(self, first: OneDnnFallbackPredictor, size: int) -> None:
        self._predictors = [first, *(first.clone() for _ in range(size - 1))]

    def retrieve(self, index: int) -> OneDnnFallbackPredictor:
        return self._predictors[index]

    retrive = retrieve  # Paddle 2.6's spelling.
