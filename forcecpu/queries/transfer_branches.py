"""Recognises a branch that does nothing but move tensors, as in `if x.is_cuda: x = x.cpu()`.

A move copies, so skipping that branch would leave two names on one memory. Taking it is always safe.
"""

from __future__ import annotations

from types import FrameType

from ..introspection import lookahead
from ..introspection.instructions import once_per_site
from ..introspection.lookahead import Step

_MOVES = frozenset(("cpu", "cuda", "to", "type_as"))
_HARMLESS_CALLS = _MOVES | frozenset(
    "detach numpy clone contiguous float double long item tolist get_device current_device device".split()
)
_IN_CONDITIONS = (None, "device")
_KEEPING = ("STORE", "COPY", "DUP")
_HARMLESS_INSTRUCTIONS = (
    *("LOAD", "STORE", "CALL", "PRECALL", "KW_NAMES", "PUSH_NULL", "POP_", "JUMP", "RETURN", "NOP", "NOT_TAKEN"),
    *("TO_BOOL", "UNARY_NOT", "IS_OP", "COMPARE_OP", "BINARY_SUBSCR", "SWAP", "ROT_", "EXTENDED_ARG"),
)


@once_per_site
def only_moves(frame: FrameType, truth: object, gpu_answer: object) -> bool:
    """Whether all that `gpu_answer` changes in `frame` is that some tensors are moved."""
    try:
        return _is_detour(lookahead.trails(frame, truth), lookahead.trails(frame, gpu_answer))
    except lookahead.MISREAD:
        return False


def _is_detour(usual: list[list[Step]], offered: list[list[Step]]) -> bool:
    if not usual or not offered:
        return False
    shared = _shared_start([*usual, *offered])
    # An answer that is kept, or passed on, may be acted on again elsewhere.
    if any(step.name.startswith(_KEEPING) or step.callee not in _IN_CONDITIONS for step in usual[0][:shared]):
        return False
    straight = usual[0][shared : _shared_start(usual)]
    places = [step.place for step in straight]
    moves = False
    for trail in offered:
        rest = trail[shared:]
        join = next((number for number, step in enumerate(rest) if step.place in places), None)
        detour = rest[:join]
        skipped = straight if join is None else straight[: places.index(rest[join].place)]
        if join is None and not (_returns(detour) and _returns(skipped)):
            return False
        count = sum(step.callee in _MOVES for step in detour)
        # A store beyond one for each move sets a flag, or chooses a kernel.
        if not all(map(_is_harmless, detour + skipped)) or max(_stores(detour), _stores(skipped)) > count:
            return False
        moves = moves or count > 0
    return moves


def _shared_start(trails: list[list[Step]]) -> int:
    columns = zip(*([step.place for step in trail] for trail in trails))
    return next((number for number, column in enumerate(columns) if len(set(column)) > 1), min(map(len, trails)))


def _returns(steps: list[Step]) -> bool:
    return bool(steps) and steps[-1].name.startswith("RETURN")


def _stores(steps: list[Step]) -> int:
    return sum(step.name.count("STORE") for step in steps)


def _is_harmless(step: Step) -> bool:
    return step.name.startswith(_HARMLESS_INSTRUCTIONS) and (step.callee is None or step.callee in _HARMLESS_CALLS)
