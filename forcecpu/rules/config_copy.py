"""Reads a nested key of a config, and makes a copy in which that key differs."""

from __future__ import annotations

import collections
import copy
from collections.abc import Sequence
from types import MappingProxyType, ModuleType
from typing import Any

ABSENT: Any = object()
"""A key that is not there, in a config that is."""
UNREACHABLE: Any = object()
"""A key whose config is not there either."""


def read(config: Any, path: Sequence[str]) -> Any:
    if not path:
        return config
    if config is ABSENT or config is None or isinstance(config, (str, bytes, int, float)):
        return UNREACHABLE
    key, rest = _split(config, path)
    value = _get(config, key)
    return UNREACHABLE if value is ABSENT and isinstance(key, int) else read(value, rest)


def replaced(config: Any, path: Sequence[str], value: Any) -> Any:
    """Only the objects along `path` are copied, so a model or a data set in the config stays the same object."""
    if not path:
        return value
    key, rest = _split(config, path)
    return _with(config, key, replaced(_get(config, key), rest, value))


def _split(config: Any, path: Sequence[str]) -> tuple[Any, Sequence[str]]:
    if isinstance(config, dict) and ".".join(path) in config:
        return ".".join(path), ()
    if isinstance(config, (list, tuple)) and path[0].isdecimal():
        return int(path[0]), path[1:]
    return path[0], path[1:]


def _is_mapping(config: Any) -> bool:
    return all(hasattr(type(config), name) for name in ("keys", "__getitem__"))


def _get(config: Any, key: Any) -> Any:
    try:
        # Looking a missing key up in a defaultdict would add it.
        if isinstance(key, int) or (_is_mapping(config) and key in config):
            return config[key]
        return vars(config).get(key, ABSENT) if _is_mapping(config) else getattr(config, key)
    except (AttributeError, LookupError, TypeError):
        return ABSENT


def _with(config: Any, key: Any, value: Any) -> Any:
    if hasattr(type(config), "_fields") and hasattr(type(config), "_replace"):
        return config._replace(**{config._fields[key] if isinstance(key, int) else key: value})
    if isinstance(key, int):
        return type(config)([*config[:key], value, *config[key + 1 :]])
    if isinstance(config, dict):
        return _dict_with(config, {key: value})
    if isinstance(config, MappingProxyType):
        return {**config, key: value}
    if isinstance(config, type):
        return type(config)(config.__name__, (config,), {key: value, "__module__": config.__module__})
    if isinstance(config, ModuleType):
        module = ModuleType(config.__name__)
        vars(module).update(vars(config), **{key: value})
        return module
    if _stored_directly(config, key):
        twin = _shallow_copy(config)
        # Goes round the refusal of frozen dataclasses and models.
        object.__setattr__(twin, key, value)
        return twin
    return _wrapper_with(config, key, value)


def _shallow_copy(config: Any) -> Any:
    # copy.copy asks the empty copy for attributes, which a home-made __getattr__ seldom survives.
    if hasattr(type(config), "__getattr__") and not hasattr(type(config), "__copy__"):
        twin = object.__new__(type(config))
        vars(twin).update(vars(config))
        return twin
    return copy.copy(config)


def _wrapper_with(config: Any, key: str, value: Any) -> Any:
    """For a config that keeps the key in some inner object, which a shallow copy shares with the caller's."""
    assign = type(config).__setitem__ if _is_mapping(config) else setattr
    before = _get(config, key)
    if not hasattr(type(config), "__deepcopy__") and hasattr(config, "__dict__"):
        twin = _shallow_copy(config)
        vars(twin).update(
            {name: _dict_with(inner, {}) for name, inner in vars(twin).items() if isinstance(inner, dict)}
        )
        assign(twin, key, value)
        if _get(config, key) is not value:
            return twin
        # It was not one of the dicts, so the caller's has to be put back.
        if before is ABSENT:
            (type(config).__delitem__ if _is_mapping(config) else delattr)(twin, key)
        else:
            assign(twin, key, before)
    twin = copy.deepcopy(config)
    assign(twin, key, value)
    return twin


def _stored_directly(config: Any, key: str) -> bool:
    on_class = getattr(type(config), key, None)
    if hasattr(on_class, "__set__"):
        return type(on_class).__name__ == "member_descriptor"
    if key in getattr(config, "__dict__", ()):
        return True
    return not _is_mapping(config) and not hasattr(type(config), "__getattr__")


def _dict_with(config: dict[Any, Any], changes: dict[str, Any]) -> Any:
    # Not copy.copy: dicts with attribute access often break it, or alias their __dict__ to themselves.
    base = collections.OrderedDict if isinstance(config, collections.OrderedDict) else dict
    twin: Any = base.__new__(type(config))
    for name, item in (*base.items(config), *changes.items()):
        base.__setitem__(twin, name, item)
    if isinstance(config, collections.defaultdict):
        twin.default_factory = config.default_factory
    attributes = vars(config) if type(config).__dictoffset__ else {}
    if attributes is config:
        object.__setattr__(twin, "__dict__", twin)
    elif attributes:
        vars(twin).update(attributes, **{key: changes[key] for key in changes.keys() & attributes.keys()})
    return twin
