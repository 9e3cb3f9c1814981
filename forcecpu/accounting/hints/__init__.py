"""One line of advice for a program that has died. It loads only then, and says nothing unless it sees the cause."""

from __future__ import annotations

import re

from ...introspection import frames
from .. import in_force, policy, text
from ..errors import GpuAttemptError, UnsupportedOnCpuError, says_gpu_is_full
from ..record import Query
from . import gpu_libraries
from .dependence import Answer, Failure

_MOST_CAUSES = 8
_MOST_QUERIES = 30

# The questions whose answer `--pretend` changes.
_ABOUT_PRESENCE = re.compile(
    r"available|count$|is_compiled|is_built|supported$|get_device$|current_accelerator$|device\.type$"
    r"|is_(cuda|cpu|[gc]pu_place)$"
)
_ABOUT_NOTHING = re.compile(r"empty|index out of range|(literal for int|to float).*: b?''|not enough values|by zero")
_GPU = r"\b(cuda|gpus?)\b"
_DEMANDS_A_GPU = re.compile(
    rf"\b(requires?|needs?|only|no|without)\b[^.]{{0,60}}{_GPU}"
    rf"|{_GPU}[^.]{{0,40}}\b(required|needed|only|unavailable|not (available|found|detected))\b",
    re.IGNORECASE,
)


def for_error(error: BaseException) -> str | None:
    # Our own errors say what to do. One that a GPU library's became does not know what led the program there.
    if isinstance(error, (GpuAttemptError, UnsupportedOnCpuError)):
        return _way_round(Failure(error)) if hasattr(error, "explanation") else None
    chain = _with_causes(error)
    if not in_force.enforcing:
        return _full_gpu() if any(map(says_gpu_is_full, chain)) else None
    failure = Failure(error)
    specific = _withheld_stand_in(failure, chain) or _gpu_library(failure, chain) or _withheld_tool(failure)
    return specific or _cpu_branch(failure)


def _with_causes(error: BaseException) -> list[BaseException]:
    """An error that was only being handled when this one was raised is a cause if it was raised on purpose."""
    chain = [error]
    while len(chain) < _MOST_CAUSES:
        last = chain[-1]
        cause = last.__cause__ or (last.__context__ if last.__context__ and Failure(last).is_deliberate else None)
        if cause is None:
            break
        chain.append(cause)
    return chain


def _full_gpu() -> str:
    if in_force.training:
        return (
            f"the GPU is out of memory, and training cannot be repeated; --only {in_force.training} runs it on the CPU"
        )
    if policy.shares_gpu():
        return "the GPU is out of memory; --memory names the largest part, and --only runs it on the CPU"
    reason = "audit mode only logs"
    if in_force.mode == "follow":
        reason = "follow mode saw no flag such as --use_gpu=False"
    return (
        f"the GPU is out of memory, and {reason}; --mode redirect (FORCECPU=redirect) runs the program on the CPU; "
        "--mode fallback moves only what does not fit"
    )


def _withheld_stand_in(failure: Failure, chain: list[BaseException]) -> str | None:
    searches = sorted(in_force.withheld.items(), key=lambda each: frames.owner_of_file(each[0][1]) != frames.USER)
    for (module, file, line), has_stand_in in searches[:_MOST_QUERIES]:
        # Messages say flash-attn or FlashAttention as often as flash_attn.
        words = map(re.escape, module.rpartition(".")[2].split("_"))
        spelling = "[-_ ]?".join(words).replace("attn", "att(n|ention)")
        is_named = len(module) > 4 and any(re.search(rf"\b{spelling}", str(each), re.IGNORECASE) for each in chain)
        if (is_named or failure.follows_from(Answer(file, line, None, False, True))) and has_stand_in():
            is_build = module.endswith(")")
            remedy = "make that call outside its `try`" if is_build else f"put `import {module}` before that line runs"
            return (
                f"forcecpu has a CPU stand-in for {module}, and withheld it because {text.short_path(file)}:{line} "
                f"seemed able to do without; to get it, {remedy}"
            )
    return None


def _gpu_library(failure: Failure, chain: list[BaseException]) -> str | None:
    hint = next(filter(None, map(gpu_libraries.hint, chain)), None)
    way_round = _way_round(failure) if hint else None
    return f"{hint}; or {way_round}" if way_round else hint


def _way_round(failure: Failure) -> str | None:
    """Offers the truth in place of a pretence, unless the program would then stop, or skip its work in silence."""
    query = _deciding(failure, _queries(pretended=True))
    if query is None or failure.stops_otherwise(_answer(query)):
        return None
    if "Tensor." in query.api and not failure.has_two_arms(_answer(query)):
        return None
    return f"try --pretend never (FORCECPU_PRETEND=never), since {_answered(query)}"


def _withheld_tool(failure: Failure) -> str | None:
    """nvidia-smi or GPUtil gave nothing, and the same file then failed on something empty."""
    if in_force.pretend != "guards" or not _ABOUT_NOTHING.search(str(failure.error)[:2000]):
        return None
    for query in reversed(policy.queries()):
        if query.api.startswith(("nvidia-smi", "GPUtil.")) and not query.answer and failure.passes(query.code_file):
            return (
                f"{query.api} found no GPU at {text.short_path(query.place)}, where the program seemed able to do "
                "without; try --pretend always (FORCECPU_PRETEND=always), which tells it of the virtual GPU"
            )
    return None


def _cpu_branch(failure: Failure) -> str | None:
    denials = _queries(pretended=False)
    # A full host would stop the GPU's branch too.
    if in_force.pretend == "always" or not denials or isinstance(failure.error, MemoryError):
        return None
    query = _deciding(failure, denials)
    if query is None and not (failure.is_deliberate and _DEMANDS_A_GPU.search(str(failure.error)[:2000])):
        return None
    return (
        f"the program failed after {_answered(query or denials[0])}; "
        "try --pretend always (FORCECPU_PRETEND=always), which runs its GPU branch on the CPU"
    )


def _queries(pretended: bool) -> list[Query]:
    """The denials of a GPU or the pretences of one: the user's own first, and of those the latest."""
    found = [
        query
        for query in reversed(policy.queries())
        if _ABOUT_PRESENCE.search(query.api) and query.pretended == _says_gpu(query) == pretended
    ]
    return sorted(found, key=lambda query: frames.owner_of_file(query.code_file) != frames.USER)[:_MOST_QUERIES]


def _says_gpu(query: Query) -> bool:
    return (query.answer not in (None, 0, -1, "cpu")) != ("is_cpu" in query.api)


def _opposite(query: Query) -> object:
    if isinstance(query.answer, int):
        return type(query.answer)(not query.answer)
    return "cpu" if _says_gpu(query) else "gpu:0" if query.framework == "paddle" else "cuda"


def _deciding(failure: Failure, queries: list[Query]) -> Query | None:
    return next((query for query in queries if failure.follows_from(_answer(query))), None)


def _answer(query: Query) -> Answer:
    return Answer(query.code_file, query.line, query.api.rpartition(".")[2], query.answer, _opposite(query))


def _answered(query: Query) -> str:
    return f"{query.api} answered {query.answer} at {text.short_path(query.place)}"
