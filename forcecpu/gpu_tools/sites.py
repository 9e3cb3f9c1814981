"""Names the line that called into a library, where the usual call site would be a line of that library's."""

from __future__ import annotations

import itertools
import sys
from collections.abc import Container
from types import FrameType

from ..accounting import callers, policy
from ..introspection import frames, handlers
from ..kernels.loading import fallbacks


def leaving(packages: Container[str]) -> tuple[FrameType | None, FrameType]:
    """The outermost frame of the call into these packages, if it has one, and the frame that made the call."""
    entry = None
    for frame in handlers.program_frames(sys._getframe()):
        if handlers.package(frame) in packages:
            entry = frame
        elif frames.owner(frame) != frames.FRAMEWORK:
            return entry, frame
    return entry, frames.call_site()


def nearby_handler(site: FrameType, error: type[Exception]) -> handlers.Handler | None:
    """The handler at `site` or in its caller that would carry on after `error`.

    One further out is mostly there for other failures, as in a server or a loop that skips a batch.
    """
    near = (handlers.catching(frame, error) for frame in itertools.islice(handlers.program_frames(site), 2))
    handler = next(filter(None, near), None)
    return handler if handler is not None and handler.carries_on and fallbacks.is_expected(error) else None


def request(kind: str, framework: str, api: str, site: FrameType) -> bool:
    """`policy.request`, logged at `site`."""
    frame, depth = sys._getframe(), 1
    while frame is not site and frame.f_back is not None:
        frame, depth = frame.f_back, depth + 1
    return policy.request(kind, framework, api, "cuda", depth=depth)


def refusal(call: str, site: FrameType, advice: str) -> str:
    """The text of our error. For a site in a library, it names the user's line too."""
    place = f"{frames.file_name(site)}:{site.f_lineno}"
    users = callers.users_frame(site)
    if users is not None and users is not site:
        place += f", reached from {frames.file_name(users)}:{users.f_lineno},"
    return f"{call} at {place} cannot run on a CPU under forcecpu. {advice}"
