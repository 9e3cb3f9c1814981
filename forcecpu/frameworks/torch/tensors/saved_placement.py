"""A GPU tensor is saved as the CPU's, so that the file opens anywhere. Its GPU is noted where other readers never look.

That is one more record in a checkpoint's archive, or one more entry in the header of the legacy format, which a pickled
storage has too.
"""

from __future__ import annotations

import contextlib
import io
import json
import threading
from functools import partial
from typing import Any, Iterator

import torch

from .... import pickling
from ....patching.patches import Patches
from .. import compat
from ..core import devices, placement
from ..core.triggers import first_request

_RECORD = ".gpus"


class _Thread(threading.local):
    saved: dict[int, devices.Placement] | None = None
    reader: _Reader | _LegacyReader | None = None


_thread = _Thread()


class _Reader:
    """An archive that knows the GPU of the storage that torch is reading from it."""

    def __init__(self, archive: Any) -> None:
        self._archive = archive
        self._indices = json.loads(archive.get_record(_RECORD))
        self._index: int | None = None

    def next_index(self) -> int | None:
        return self._index

    def __getattr__(self, name: str) -> Any:
        member = getattr(self._archive, name)

        def read(record: str, *args: Any) -> Any:
            self._index = self._indices.get(record)
            return member(record, *args)

        return read if name.startswith(("get_storage", "get_record_offset")) else member


class _LegacyReader:
    """A pickle module that finds the storages' GPUs in the header, in the order in which torch restores them."""

    def __init__(self, module: Any) -> None:
        self._module = module
        self._indices: Iterator[int | None] = iter(())

    def __getattr__(self, name: str) -> Any:
        return getattr(self._module, name)

    def load(self, *args: Any, **kwargs: Any) -> Any:
        part = self._module.load(*args, **kwargs)
        if isinstance(part, dict) and _RECORD in part:
            self._indices = iter(json.loads(part[_RECORD]))
        return part

    def next_index(self) -> int | None:
        return next(self._indices, None)


class _LegacyWriter:
    """A pickle module that holds back the header and the object until the storages are known.

    Bytes after the data would be simpler, but a file may hold several checkpoints in a row.
    """

    def __init__(self, module: Any, saved: dict[int, devices.Placement]) -> None:
        self._module, self._saved = module, saved
        self._header: dict[str, Any] = {}
        self._pickled = pickled = io.BytesIO()

        class Pickler(module.Pickler):
            def __init__(self, _: Any, **kwargs: Any) -> None:
                super().__init__(pickled, **kwargs)

        self.Pickler = Pickler

    def __getattr__(self, name: str) -> Any:
        return getattr(self._module, name)

    def dump(self, part: Any, file: Any, **kwargs: Any) -> None:
        if isinstance(part, dict):
            self._header = part
            return
        # The list of the storages' keys follows the object.
        if isinstance(part, list):
            if any(self._saved.values()):
                self._header[_RECORD] = json.dumps([gpu.index if gpu else None for gpu in self._saved.values()])
            self._module.dump(self._header, file, **kwargs)
            file.write(self._pickled.getvalue())
        self._module.dump(part, file, **kwargs)


def install_hidden(patches: Patches) -> None:
    patches.wrap(torch.serialization, "_legacy_load", _legacy_load, rebind=False)
    patches.wrap(torch.serialization, "_load", _load, rebind=False)
    patches.wrap(torch.serialization, "_get_restore_location", _restorer, rebind=False)
    first_request.add(patches, _install_for_gpu_tensors)


def _install_for_gpu_tensors(patches: Patches) -> None:
    patches.wrap(torch.serialization, "_save", _save, rebind=False)
    patches.wrap(torch.serialization, "_legacy_save", _legacy_save, rebind=False)
    patches.wrap(torch.serialization, "location_tag", _note_storage, rebind=False)
    reducers = compat.process_reducers
    for kind in [kind for kind in reducers if issubclass(kind, compat.Storage)]:
        patches.on_undo(partial(reducers.__setitem__, kind, reducers[kind]))
        reducers[kind] = partial(_send, reducers[kind])


@contextlib.contextmanager
def _noting_storages() -> Iterator[dict[int, devices.Placement]]:
    outer, _thread.saved = _thread.saved, {}
    try:
        yield _thread.saved
    finally:
        _thread.saved = outer


def _legacy_save(wrapped: Any, _: Any, args: Any, kwargs: Any) -> None:
    with _noting_storages() as saved:
        wrapped(*args[:2], _LegacyWriter(args[2], saved), *args[3:], **kwargs)


def _save(wrapped: Any, _: Any, args: Any, kwargs: Any) -> None:
    with _noting_storages() as saved:
        wrapped(*args, **kwargs)
    # torch numbers the storages in the order in which it first meets them.
    keyed = enumerate(saved.values()) if compat.NUMBERS_RECORDS else saved.items()
    indices = {f"data/{key}": gpu.index for key, gpu in keyed if gpu}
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


def _legacy_load(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    _thread.reader = _LegacyReader(args[2])
    try:
        return wrapped(*args[:2], _thread.reader, *args[3:], **kwargs)
    finally:
        _thread.reader = None


def _restorer(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    location, reader, _thread.reader = args[0], _thread.reader, None
    restore = wrapped(devices.gpu_name(location) if devices.placement_of(location) else location)

    def restore_to_gpu(storage: Any, tag: str) -> Any:
        if reader is None or (index := reader.next_index()) is None:
            return restore(storage, tag)
        gpu = devices.gpus[index]
        if first_request.fired:
            return restore(storage, gpu.name)
        # The file opens without a GPU, so reading it is no request. The mark takes effect if one comes.
        if location is None:
            placement.mark_storage(storage, gpu)
        return restore(storage, tag)

    return restore_to_gpu


def _send(reduce: Any, storage: Any) -> Any:
    """Processes share a GPU tensor's memory, as they do through CUDA."""
    rebuild, args = reduce(storage)
    if gpu := placement.of_storage(storage):
        return torch.serialization.default_restore_location, (pickling.Call(rebuild, *args), gpu.name)
    return rebuild, args
