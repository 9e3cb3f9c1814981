"""A GPU tensor is saved as the CPU's, so that the file opens anywhere. Its GPU is noted where other readers never look.

That is one more record in a checkpoint's archive, or a few bytes after a pickled storage.
"""

from __future__ import annotations

import json
import threading
from functools import partial
from typing import Any

import torch

from .... import pickling
from ....patching.patches import Patches
from .. import compat
from ..core import devices, placement
from ..core.triggers import first_request

_RECORD = ".gpus"
_TRAILER = b"\0was on GPU "


class _Thread(threading.local):
    saved: dict[int, devices.Placement] | None = None
    reader: _Reader | None = None


_thread = _Thread()


class _Reader:
    """An archive that knows the GPU of the storage that torch is reading from it."""

    def __init__(self, archive: Any) -> None:
        self._archive = archive
        self._indices = json.loads(archive.get_record(_RECORD))
        self.index: int | None = None

    def __getattr__(self, name: str) -> Any:
        member = getattr(self._archive, name)

        def read(record: str, *args: Any) -> Any:
            self.index = self._indices.get(record)
            return member(record, *args)

        return read if name.startswith(("get_storage", "get_record_offset")) else member


def install_hidden(patches: Patches) -> None:
    patches.wrap(torch.serialization, "_load", _load, rebind=False)
    patches.wrap(torch.serialization, "_get_restore_location", _restorer, rebind=False)
    first_request.add(patches, _install_for_gpu_tensors)


def _install_for_gpu_tensors(patches: Patches) -> None:
    patches.wrap(torch.serialization, "_save", _save, rebind=False)
    patches.wrap(torch.serialization, "location_tag", _note_storage, rebind=False)
    patches.wrap(torch.storage, "_load_from_bytes", _unpickle, rebind=False)
    for kind in {compat.Storage, compat.TypedStorage}:
        patches.wrap(kind, "__reduce__", _pickle)
    reducers = compat.process_reducers
    for kind in [kind for kind in reducers if issubclass(kind, compat.Storage)]:
        patches.on_undo(partial(reducers.__setitem__, kind, reducers[kind]))
        reducers[kind] = partial(_send, reducers[kind])


def _save(wrapped: Any, _: Any, args: Any, kwargs: Any) -> None:
    outer, _thread.saved = _thread.saved, {}
    try:
        wrapped(*args, **kwargs)
        # torch numbers the storages in the order in which it first meets them.
        keyed = enumerate(_thread.saved.values()) if compat.NUMBERS_RECORDS else _thread.saved.items()
        indices = {f"data/{key}": gpu.index for key, gpu in keyed if gpu}
    finally:
        _thread.saved = outer
    if indices:
        record = json.dumps(indices)
        args[1].write_record(_RECORD, record, len(record))


def _note_storage(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    if _thread.saved is not None:
        _thread.saved.setdefault(args[0]._cdata, placement.of_storage(args[0]))
    return wrapped(*args, **kwargs)


def _load(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    if not compat.has_record(args[0], _RECORD):
        return wrapped(*args, **kwargs)
    _thread.reader = _Reader(args[0])
    try:
        return wrapped(_thread.reader, *args[1:], **kwargs)
    finally:
        _thread.reader = None


def _restorer(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    location, reader, _thread.reader = args[0], _thread.reader, None
    restore = wrapped(devices.gpu_name(location) if devices.placement_of(location) else location)

    def restore_to_gpu(storage: Any, tag: str) -> Any:
        if reader is None or reader.index is None:
            return restore(storage, tag)
        gpu = devices.gpus[reader.index]
        if first_request.fired:
            return restore(storage, gpu.name)
        # The file opens without a GPU, so reading it is no request. The mark takes effect if one comes.
        if location is None:
            placement.mark_storage(storage, gpu)
        return restore(storage, tag)

    return restore_to_gpu


def _pickle(wrapped: Any, storage: Any, args: Any, kwargs: Any) -> Any:
    rebuild, (data,) = wrapped(*args, **kwargs)
    gpu = placement.of_storage(_untyped(storage))
    return rebuild, (data + _TRAILER + bytes([gpu.index]) if gpu else data,)


def _send(reduce: Any, storage: Any) -> Any:
    """Processes share a GPU tensor's memory, as they do through CUDA."""
    rebuild, args = reduce(storage)
    if gpu := placement.of_storage(storage):
        return torch.serialization.default_restore_location, (pickling.Call(rebuild, *args), gpu.name)
    return rebuild, args


def _unpickle(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    storage, data = wrapped(*args, **kwargs), args[0]
    if data.endswith(_TRAILER, 0, -1):
        torch.serialization.default_restore_location(_untyped(storage), devices.gpus[data[-1]].name)
    return storage


def _untyped(storage: Any) -> Any:
    return getattr(storage, "_untyped_storage", getattr(storage, "_storage", storage))
