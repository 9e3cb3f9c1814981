"""Sorts entries into causes and their effects.

An entry is an effect of the constructor that it ran in, of the default device that was in force, or of the tensor
whose device it took. Any other entry is a cause. A record does not say whether its call named the device or was
handed it, so where the rest of the record leaves that open, the source line decides.
"""

from __future__ import annotations

import re

from .entries import Entry, Line, Totals, add_up
from .sources import Sources

DEFAULT_DEVICE, SETTER, CONSTRUCTOR, CALL = "default device", "setter", "constructor", "call"

_KINDS = ("allocation", "device", "default", "constructor", "kernel")
_SETTERS = re.compile(
    r"torch\.set_default_(device|tensor_type)|paddle\.(.*\.)?(set_device|disable_static|guard|device_guard)"
)
BUILD_ON_THE_DEFAULT = re.compile(r"ppdet\.engine\.\w+|(ppvideo\.)?tools\.ava_predict\.detection_inference")
"""The constructors whose rule is `OnPaddleDefault`. A log names a constructor, and not its rule."""
_DEEPEST_SCOPE = 32

_GPU_API = re.compile(r"\.cuda\b|Place$|use_gpu$|(Module|Layer)\.to$")
_COPYING_API = re.compile(r"_like$|\.new_|_as$|copy")
_SPELLS_A_GPU = re.compile(r"""["'](cuda|gpu|mps|xpu|npu)(:[^"']*)?["']|\.cuda\(|CUDAPlace\(""")
_PASSES_A_DEVICE = re.compile(r"\.to\(|\b(device|place)\s*=(?!=)")
# In `args.device` and the like, somebody has chosen the device.
_READS_A_DEVICE = re.compile(r"(?<!\btorch)(?<!\bself)(?<!args)(?<!\bopt)(?<!cfg)(?<!config)\.(device|place)\b")


class Cause:
    def __init__(self, sort: str, entry: Entry) -> None:
        self.sort, self.entry = sort, entry
        self.totals: Totals = {}
        # What took the default device, and where. Until memory is taken, a constructor further in is the better name.
        self.subject, self.site = entry.api, entry.site
        self.is_named = entry.kind != "constructor"

    @property
    def total(self) -> list[int]:
        return add_up(self.totals.values())


def find(totals: Totals, sources: Sources) -> list[Cause]:
    """Each entry but a query counts for exactly one cause."""
    search = _Search(sources)
    for entry, total in totals.items():
        if entry.kind in _KINDS:
            search.cause_of(entry).totals[entry] = total
    for constructor, default in search.took_default.items():
        # A constructor that did nothing else needs no fix of its own.
        if all(entry.kind == "constructor" for entry in constructor.totals):
            default.totals.update(constructor.totals)
            constructor.totals.clear()
    return [cause for cause in search.causes.values() if cause.total[1]]


def chooses_a_device(source: str) -> bool:
    """Whether a line of source says where its tensors go, other than by naming another tensor's device."""
    return bool(
        _SPELLS_A_GPU.search(source) or (_PASSES_A_DEVICE.search(source) and not _READS_A_DEVICE.search(source))
    )


class _Search:
    def __init__(self, sources: Sources) -> None:
        self._sources = sources
        self.causes: dict[tuple[object, ...], Cause] = {}
        self.took_default: dict[Cause, Cause] = {}
        # By scope and the user's line. Under None is the latest of that scope.
        self._constructors: dict[tuple[tuple[str, ...], Line | None], tuple[Entry, Cause]] = {}
        # By framework and device. Under None is the framework's latest.
        self._defaults: dict[tuple[str, str | None], Cause] = {}
        self._last_upload: dict[str, Cause] = {}

    def cause_of(self, entry: Entry) -> Cause:
        constructor, enclosing = self._enclosing(entry)
        default = self._paddles_default(entry, constructor, enclosing) or self._default_in_force(entry)
        if default and default.sort == DEFAULT_DEVICE and enclosing and enclosing.sort == CONSTRUCTOR:
            self.took_default[enclosing] = default
        cause = default or enclosing or self._followed(entry) or self._new(entry)
        if entry.kind == "constructor":
            for caller in (entry.caller, None):
                self._constructors[(*entry.inside, entry.api), caller] = entry, cause
        if _sets_default(entry) or _is_paddles_default(entry):
            self._defaults[entry.framework, entry.device] = self._defaults[entry.framework, None] = cause
        if entry.kind in ("allocation", "constructor") and "pinned" not in entry.device:
            self._last_upload[entry.framework] = cause
        return cause

    def _enclosing(self, entry: Entry) -> tuple[Entry, Cause] | tuple[None, None]:
        """The innermost constructor that was logged. A setter or constructor on a line of its own is its own cause."""
        callers = (entry.caller,) if entry.kind == "constructor" or _sets_default(entry) else (entry.caller, None)
        for depth in range(len(entry.inside), 0, -1)[:_DEEPEST_SCOPE]:
            for caller in callers:
                if found := self._constructors.get((entry.inside[:depth], caller)):
                    return found
        return None, None

    def _paddles_default(self, entry: Entry, constructor: Entry | None, enclosing: Cause | None) -> Cause | None:
        """The cause of an entry that is known to take the default device."""
        if not _is_paddles_default(entry):
            return None
        if entry.kind == "constructor":
            cause = self._defaults.get((entry.framework, None)) or self._cause(DEFAULT_DEVICE, entry)
            if cause is enclosing and not cause.is_named:
                cause.subject, cause.site = entry.api, entry.site
            return cause
        is_expected = enclosing is not None and enclosing.sort == DEFAULT_DEVICE and not enclosing.is_named
        cause = enclosing if enclosing is not None and is_expected else self._cause(DEFAULT_DEVICE, entry)
        if constructor is not None:
            cause.subject, cause.site = constructor.api, constructor.site
        cause.is_named = True
        return cause

    def _default_in_force(self, entry: Entry) -> Cause | None:
        default = self._defaults.get((entry.framework, entry.device))
        if default is None or entry.kind not in ("allocation", "device") or _sets_default(entry):
            return None
        return None if entry.api.endswith(".to") or self._names_device(entry) else default

    def _followed(self, entry: Entry) -> Cause | None:
        """The upload before an entry that only goes where another tensor is."""
        earlier = self._last_upload.get(entry.framework)
        if earlier is None or entry.kind not in ("allocation", "device") or _sets_default(entry):
            return None
        if _COPYING_API.search(entry.api) and not _SPELLS_A_GPU.search(self._sources[entry.site]):
            return earlier
        if self._names_device(entry):
            return None
        # A tensor's device always has an index.
        in_library = entry.site != entry.caller and ":" in entry.device
        return earlier if in_library or _READS_A_DEVICE.search(self._sources[entry.shown_at]) else None

    def _names_device(self, entry: Entry) -> bool:
        if _GPU_API.search(entry.api) or _SPELLS_A_GPU.search(self._sources[entry.site]):
            return True
        return entry.caller is not None and chooses_a_device(self._sources[entry.caller])

    def _new(self, entry: Entry) -> Cause:
        return self._cause(
            SETTER if _sets_default(entry) else CONSTRUCTOR if entry.kind == CONSTRUCTOR else CALL, entry
        )

    def _cause(self, sort: str, entry: Entry) -> Cause:
        """One line of the user's is one cause, however many lines of a library carry it out."""
        is_request = sort == CALL and entry.kind in ("allocation", "device")
        key = (sort, entry.shown_at, None if is_request else entry.api)
        return self.causes.get(key) or self.causes.setdefault(key, Cause(sort, entry))


def _sets_default(entry: Entry) -> bool:
    return entry.kind == "device" and _SETTERS.fullmatch(entry.api) is not None


def _is_paddles_default(entry: Entry) -> bool:
    """Only Paddle starts with the GPU as its default device. torch's `default` records are single features."""
    if entry.kind == "constructor":
        return BUILD_ON_THE_DEFAULT.fullmatch(entry.api) is not None
    return entry.kind == "default" and entry.framework == "paddle"
