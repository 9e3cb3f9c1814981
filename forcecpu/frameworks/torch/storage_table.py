"""Keeps an attribute on storages before torch 2.2, where each access makes a new Python object for them."""

from __future__ import annotations

from typing import Any

from torch.multiprocessing.reductions import StorageWeakRef

from ...patching.patches import Patches


def keep_attribute(patches: Patches, storage_class: type, name: str) -> None:
    # The weak reference keeps the storage's address from being given to another one.
    table: dict[int, tuple[Any, object]] = {}
    sweep_at = 64

    def read(storage: Any) -> object:
        entry = table.get(storage._cdata)
        return entry and entry[1]

    def write(storage: Any, value: object) -> None:
        nonlocal sweep_at
        if len(table) >= sweep_at:
            for address, (reference, _) in table.copy().items():
                if reference.expired():
                    table.pop(address, None)
            sweep_at = 2 * len(table) + 64
        table[storage._cdata] = (StorageWeakRef(storage), value)

    patches.set(storage_class, name, property(read, write))
