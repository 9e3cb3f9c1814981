"""Keeps an attribute on storages before torch 2.2, where each access makes a new Python object for them."""

from __future__ import annotations

from typing import Any

from torch.multiprocessing.reductions import StorageWeakRef

from ....patching.patches import Patches

# They outlast the patch, as attributes would. A weak reference keeps a storage's address from being used again.
_tables: dict[str, dict[int, tuple[Any, object]]] = {}


def sweep() -> None:
    """Forgets the storages that are gone."""
    for table in _tables.values():
        for address, (reference, _) in table.copy().items():
            if reference.expired():
                table.pop(address, None)


def keep_attribute(patches: Patches, storage_class: type, name: str) -> None:
    table = _tables.setdefault(name, {})
    sweep_at = 64

    def read(storage: Any) -> object:
        entry = table.get(storage._cdata)
        return entry and entry[1]

    def write(storage: Any, value: object) -> None:
        nonlocal sweep_at
        if len(table) >= sweep_at:
            sweep()
            sweep_at = 2 * len(table) + 64
        table[storage._cdata] = (StorageWeakRef(storage), value)

    patches.set(storage_class, name, property(read, write))
