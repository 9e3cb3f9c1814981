"""What stderr says: a line for each new line of the user's that makes an attempt, and a diagnosis at exit."""

from __future__ import annotations

import os

from .. import isolation
from ..introspection import frames
from ..settings import SHARING
from . import console, in_force, text
from .record import Site

MOST_LINES = 20

muted: list[object] = []
"""While this holds anything, new call sites are not announced."""
_announced: set[str] = set()
# The (framework, device) of each default that was taken or set.
_defaults: set[tuple[str, str | None]] = set()


def announce(site: Site, message: str) -> None:
    """Says `message` about the user's line, unless that line has been mentioned or too many have."""
    # These modes are meant to use the GPU, and say in a line of their own what does not.
    if in_force.mode in SHARING:
        return
    if site.kind == "default" or ".set_de" in site.api:
        _defaults.add((site.framework, site.device))
    elif site.kind in ("allocation", "device") and not site.explicit and (site.framework, site.device) in _defaults:
        # What merely follows from a default is left to the diagnosis.
        return
    if muted or len(_announced) > MOST_LINES or site.users_place in _announced:
        return
    _announced.add(site.users_place)
    if len(_announced) > MOST_LINES:
        console.info("further call sites are counted, not shown; --log FILE keeps them all")
    else:
        within = "" if site.users_place == site.place else f" (in {text.short_path(site.place)})"
        console.info(f"{site.users_place}: {message}{within}")
        if len(_announced) == 1 and not in_force.quiet:
            # Loaded only at exit, its named tuples would make Python forget that Ctrl-C ended the program.
            _diagnosis([])


def describe(site: Site, nbytes: int | None) -> str:
    if site.kind == "query":
        return f"{site.api} asked about {site.device or 'a GPU'}"
    outcome = {"redirected": "kept on the CPU", "blocked": "blocked", "allowed": "allowed"}[site.action]
    if site.kind == "kernel":
        return f"{site.api} {'served by a CPU stand-in' if site.action == 'redirected' else outcome}"
    wanted = ("" if nbytes is None else f"{text.size(nbytes)} on ") + (site.device or "a GPU")
    may_take_default = site.kind == "allocation" and not site.api.endswith((".cuda", ".to"))
    if site.explicit and not (may_take_default and (site.framework, site.device) in _defaults):
        return f"{site.api} asked for {wanted}, {outcome}"
    why = " by default" if site.kind in ("default", "constructor") else ""
    return f"{site.api} {'took' if site.action == 'allowed' else 'would have used'} {wanted}{why}, {outcome}"


def refusal(site: Site) -> str:
    """The message of strict mode's error."""
    place = site.place if site.users_place == site.place else f"{site.place}, reached from {site.users_place}"
    if site.explicit:
        return f"{site.api} asked for {site.device or 'a GPU'} at {place}, which strict mode forbids"
    return f"{site.api} would have used {site.device or 'a GPU'} by default at {place}, which strict defaults forbid"


def show(sites: list[Site], unlisted: int) -> None:
    """The closing lines. `unlisted` counts attempts whose sites were dropped to bound memory."""
    made = [site for site in sites if site.count and site.kind != "query"]
    if not made or in_force.quiet or in_force.mode in SHARING:
        return
    count = text.counted(unlisted + sum(site.count for site in made), "GPU attempt")
    heading = f"{count} {' or '.join(sorted({site.action for site in made}))} in process {os.getpid()}"
    console.info(heading, *_diagnosis(sites))


def _diagnosis(sites: list[Site]) -> list[str]:
    try:
        with isolation.View():
            from . import diagnosis
        return diagnosis.of_sites(sites)
    except Exception as error:
        if frames.is_interruption(error):
            raise
        # The program may have used up its descriptors, and strict mode has still to set the status.
        return [f"no diagnosis: {error}"]


def reset() -> None:
    _announced.clear()
