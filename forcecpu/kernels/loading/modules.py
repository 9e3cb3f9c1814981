"""Fills an empty module with stand-ins, or puts them into an extension that did load."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Collection
from types import FrameType, ModuleType

from ...introspection import instructions
from ...patching import names
from ...patching.patches import Patches
from .. import catalogue
from ..catalogue import Family
from ..kernel import Kernel, load_ops
from . import fallbacks, recognition

_MARK = "__forcecpu_stand_in__"
_VERSIONS = {"flash_attn": "2.8.3", "causal_conv1d": "1.6.1"}
_FLASH_BACK_ENDS = ("flash_attn_2_cuda", "flash_attn_cuda")


def is_stand_in(module: object) -> bool:
    return isinstance(module, ModuleType) and _MARK in ModuleType.__getattribute__(module, "__dict__")


def fill(module: ModuleType, family: Family, declared: Collection[str] = (), home: object = None) -> None:
    """`declared` holds the functions that the extension's sources export, if they are known.

    `home` is how a pickle gets the module, where importing it would not.
    """
    name, namespace = module.__name__, vars(module)
    namespace[_MARK] = True
    if name in catalogue.PACKAGES:
        _fill_package(module, family)
        return

    def kernel(function: str) -> Kernel:
        return Kernel(name, function, family.kernels.get(function), home=home, framework=family.framework)

    def unknown_kernel(attribute: str) -> Kernel:
        # Forks add kernels and bind them at import, as in `ml_nms = _C.ml_nms`; only a call may fail.
        # mmcv asserts at import that it has each of its hundred kernels.
        is_denied = family is not catalogue.MMCV and attribute not in _known(name, family)
        if attribute.startswith("_") or (is_denied and _is_probing(sys._getframe(1))):
            raise AttributeError(f"module {name!r} has no attribute {attribute!r}")
        return kernel(attribute)

    for function in declared or _known(name, family):
        namespace[function] = kernel(function)
    namespace["__getattr__"] = unknown_kernel
    _add_helpers(module, family)


def fill_when_needed(module: ModuleType, family: Family) -> None:
    """Leaves the module empty until a kernel is wanted by code that could not go on without it."""

    def on_first_use(attribute: str) -> Kernel:
        if attribute not in _known(module.__name__, family) or _can_do_without(sys._getframe(1)):
            raise AttributeError(f"module {module.__name__!r} has no attribute {attribute!r}")
        fill(module, family)
        return getattr(module, attribute)

    vars(module)["__getattr__"] = on_first_use


def lend(name: str, family: Family) -> None:
    """Lets the `from package import extension` in progress succeed, and leaves no module behind for a later one."""
    parent, _, last = name.rpartition(".")
    namespace, stand_in = vars(sys.modules[parent]), ModuleType(name)
    fill(stand_in, family)

    def once(attribute: str) -> ModuleType:
        if attribute != last:
            raise AttributeError(f"module {parent!r} has no attribute {attribute!r}")
        del namespace["__getattr__"]
        return stand_in

    namespace.setdefault("__getattr__", once)


def adapt(patches: Patches, name: str, module: ModuleType) -> None:
    """Routes a loaded extension's known kernels to their stand-ins."""
    namespace = vars(module)
    family = catalogue.INSTALLED_ONLY.get(name) or recognition.by_name(name) or recognition.by_use(name, namespace)
    family = family or catalogue.UNKNOWN
    # The real flash_attn and xformers are Python that leads straight to a CUDA back end.
    is_flash = name in catalogue.FLASH_MODULES and any(back_end in sys.modules for back_end in _FLASH_BACK_ENDS)
    is_front_end = is_flash or name in catalogue.INSTALLED_ONLY
    if name in catalogue.PACKAGES and name not in catalogue.FLASH_MODULES:
        family = catalogue.UNKNOWN
    for function in _known(name, family):
        original = namespace.get(function)
        if callable(original) and not isinstance(original, Kernel):
            safe = family.checks_device or not (is_front_end or inspect.isbuiltin(original))
            patches.set(
                module, function, Kernel(name, function, family.kernels.get(function), original, safe), rebind=True
            )


def _known(name: str, family: Family) -> list[str]:
    return [*family.kernels, *catalogue.registered_for(name)]


def _fill_package(module: ModuleType, family: Family) -> None:
    name, namespace = module.__name__, vars(module)
    children = [other for other in catalogue.PACKAGES if other.rpartition(".")[0] == name]
    if children:
        namespace.setdefault("__path__", [])
    if name in _VERSIONS:
        namespace.setdefault("__version__", _VERSIONS[name])
    if name == "flash_attn":
        __import__("flash_attn.flash_attn_interface")
        interface = vars(sys.modules["flash_attn.flash_attn_interface"])
        namespace.update({function: interface[function] for function in family.kernels if function in interface})
    if name == "flash_attn.flash_attn_interface":
        # xformers takes the back end from here when it is imported.
        namespace["flash_attn_gpu"] = back_end = ModuleType(_FLASH_BACK_ENDS[0])
        fill(back_end, catalogue.UNKNOWN)
    for child in () if name in catalogue.FLASH_MODULES else children:
        __import__(child)
    for function in _known(name, family):
        namespace.setdefault(function, Kernel(name, function, family.kernels.get(function)))
    _add_helpers(module, family)

    def lacking(attribute: str) -> Kernel:
        if attribute not in family.lacks or _can_do_without(sys._getframe(1)):
            raise AttributeError(f"module {name!r} has no attribute {attribute!r}")
        return Kernel(name, attribute, None)

    if family.lacks:
        namespace["__getattr__"] = lacking


def _add_helpers(module: ModuleType, family: Family) -> None:
    helpers = None if family.helpers is None else load_ops(family.helpers)
    for name in getattr(helpers, "__all__", ()):
        # apex.normalization has a module and a function of one name, and the module wins.
        if not isinstance(vars(module).get(name), ModuleType):
            vars(module)[name] = helper = getattr(helpers, name)
            names.rename(helper, module, name)


def _can_do_without(asker: FrameType) -> bool:
    """Whether the frame is ready for the attribute that it wants to be missing."""
    error = ImportError if instructions.in_progress(asker)[0] == "IMPORT_FROM" else AttributeError
    return _is_probing(asker) or fallbacks.is_expected(error)


def _is_probing(frame: FrameType) -> bool:
    """Whether the attribute is wanted by hasattr(), or by getattr() with a default."""
    operation, arguments = instructions.in_progress(frame)
    return "CALL" in operation and (arguments == 3 or "hasattr" in frame.f_code.co_names)
