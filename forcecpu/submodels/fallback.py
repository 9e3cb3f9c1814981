"""`--mode fallback`: a model for which the GPU is too small moves to the CPU, and the call is repeated."""

from __future__ import annotations

import gc
import sys
import threading
import traceback
from functools import partial
from typing import Any, Callable

from ..accounting import callers, console, policy
from ..introspection import frames
from ..patching.patches import Patches
from ..rules import constructors
from ..rules.enclosing import name_of
from . import border, models
from .backend import Backend
from .checkpoint import Checkpoint

Function = Callable[..., Any]


class _Thread(threading.local):
    is_guarded = False
    """Whether an enclosing call will see to a failure. The outermost model is the one that moves."""
    is_building = False


_thread = _Thread()


def install(patches: Patches, backend: Backend) -> None:
    for method in backend.uploads:
        patches.wrap(backend.Model, method, partial(_upload, backend), optional=True, stacks=True)
    patches.wrap(sys.modules[backend.name], "load", partial(_load, backend), stacks=True)
    patches.around(backend.Model, backend.call, partial(_guarding_calls, backend), stacks=True)

    def guard_constructor(cls: Any) -> None:
        if "__init__" in vars(cls):
            patches.wrap(cls, "__init__", partial(_build, backend), stacks=True)

    constructors.hide_from_lightning(patches)
    patches.on_subclass(backend.Model, guard_constructor)


def announce(name: str, framework: str, during: str, outcome: str = "it runs on the CPU from now on") -> None:
    frame = callers.users_frame(site := frames.call_site()) or site
    place = f"{frames.file_name(frame)}:{frame.f_lineno}"
    console.warning(f"{place}: the GPU ran out of memory while {name} was {during}, so {outcome}")
    with border.Scope(name):
        policy.request("device", framework, name, "cuda" if framework == "torch" else "gpu", explicit=False)


def _upload(backend: Backend, wrapped: Function, model: Any, args: Any, kwargs: Any) -> Any:
    if _thread.is_guarded or border.current() is not None:
        return wrapped(*args, **kwargs)
    try:
        return wrapped(*args, **kwargs)
    except Exception as error:
        if not backend.is_out_of_memory(error):
            raise
    _move(backend, model, "being uploaded")
    return wrapped(*args, **kwargs)


def _load(backend: Backend, wrapped: Function, _: None, args: Any, kwargs: Any) -> Any:
    """A checkpoint is a second copy of a model's weights."""
    if _thread.is_guarded or _thread.is_building or border.current() is not None:
        return wrapped(*args, **kwargs)
    file: Any = args[0] if args else kwargs.get("f", kwargs.get("path"))
    start = file.tell() if getattr(file, "seekable", bool)() else None
    try:
        return wrapped(*args, **kwargs)
    except Exception as error:
        if not backend.is_out_of_memory(error):
            raise
    name = f"{backend.name}.load"
    announce(name, backend.name, "reading a checkpoint", "that stays on the CPU")
    _release(backend)
    if start is not None:
        file.seek(start)
    with border.Scope(name):
        return wrapped(*args, **kwargs)


def _build(backend: Backend, wrapped: Function, model: Any, args: Any, kwargs: Any) -> Any:
    if _thread.is_guarded or _thread.is_building or border.current() is not None:
        return wrapped(*args, **kwargs)
    checkpoint = Checkpoint(backend, [model], args, kwargs)
    try:
        _thread.is_building = True
        return wrapped(*args, **kwargs)
    except Exception as error:
        failure = _if_repeatable(backend, model, error, checkpoint.obstacle)
    finally:
        _thread.is_building = False
    checkpoint.restore()
    name = name_of(type(model))
    announce(name, backend.name, "being built")
    _release(backend)
    return _repeat(model, failure, wrapped, args, kwargs)


def _guarding_calls(backend: Backend, original: Function) -> Function:
    def call(model: Any, /, *args: Any, **kwargs: Any) -> Any:
        if _thread.is_guarded:
            return original(model, *args, **kwargs)
        if _thread.is_building or models.is_kept(model) or border.current() is not None:
            return original(model, *args, **kwargs)
        return _run(backend, original, model, args, kwargs)

    return call


def _run(backend: Backend, original: Function, model: Any, args: Any, kwargs: Any) -> Any:
    layers = backend.layers(model)
    is_training = _is_training(backend, layers)
    if is_training:
        policy.note_training(name_of(type(model)))
    checkpoint = None if is_training else Checkpoint(backend, layers, args, kwargs)
    try:
        _thread.is_guarded = True
        return original(model, *args, **kwargs)
    except Exception as error:
        failure = _if_repeatable(backend, model, error, checkpoint.obstacle if checkpoint else lambda: "it is training")
    finally:
        _thread.is_guarded = False
    if checkpoint is not None:
        checkpoint.restore()
    # It holds the attributes that are about to move.
    del checkpoint
    is_counted = None not in map(backend.version, _tensors_of(backend, layers))
    _move(backend, model, "running")
    before = [(each, backend.version(each), backend.digest(each)) for each in _tensors_of(backend, layers)]
    result = _repeat(model, failure, partial(original, model), args, kwargs)
    # A change that no version shows, as through `.data`, may have been made by the first call too.
    unseen = ((each, digest) for each, version, digest in before if not is_counted or backend.version(each) == version)
    if any(backend.digest(each) != digest for each, digest in unseen):
        _advise(model, "it may already have changed a buffer or a weight")
        raise failure
    return result


def _tensors_of(backend: Backend, layers: list[Any]) -> list[Any]:
    held = (each for layer in layers for each in (*backend.weights(layer), *vars(layer).values()))
    return [each for each in held if isinstance(each, backend.Tensor)]


def _is_training(backend: Backend, layers: list[Any]) -> bool:
    learning = [layer for layer in layers if layer.training]
    # Paddle does not count a change of the statistics in their version.
    if not learning:
        return False
    if any(map(_keeps_statistics, learning)):
        return True
    return backend.records_gradients(weight for layer in learning for weight in backend.weights(layer))


def _keeps_statistics(layer: Any) -> bool:
    return layer._buffers.get("running_mean") is not None or "_mean" in layer._parameters


def _if_repeatable(backend: Backend, model: Any, error: Exception, obstacle: Callable[[], str | None]) -> Exception:
    """Returns `error`, which is being handled, without the tensors of its frames. Raises it if we cannot help."""
    if not backend.is_out_of_memory(error):
        raise
    if (reason := obstacle()) is not None:
        _advise(model, reason)
        raise
    traceback.clear_frames(error.__traceback__)
    return error


def _move(backend: Backend, model: Any, during: str) -> None:
    name = name_of(type(model))
    announce(name, backend.name, during)
    with policy.already_counted():
        models.keep(model, name)
    _release(backend)


def _release(backend: Backend) -> None:
    gc.collect()
    backend.release_cache()


def _repeat(model: Any, failure: Exception, function: Function, args: Any, kwargs: Any) -> Any:
    crossing = border.Crossing(name_of(type(model)))
    crossing.is_repeat = True
    try:
        return crossing.run(function, args, kwargs)
    except border.RepeatIsUnsafe:
        _advise(model, "it may already have changed an input")
    raise failure


def _advise(model: Any, reason: str) -> None:
    name = name_of(type(model))
    console.error(
        f"the GPU ran out of memory in {name}, and the call cannot be repeated on the CPU because {reason}; "
        f"--only {name} runs it there from the start"
    )
