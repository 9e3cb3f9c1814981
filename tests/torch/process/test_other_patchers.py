"""Somebody else patches the same functions, before or after us, and is undone before or after us."""

import pytest

pytestmark = pytest.mark.framework

PROGRAM = """
import functools, itertools, os
import forcecpu, torch, wrapt

def with_wrapt(owner, name, calls):
    handle = wrapt.wrap_function_wrapper(owner, name, lambda call, _, args, kw: calls.append(1) or call(*args, **kw))
    return lambda: wrapt.unwrap_object(owner, name, handle)

def by_assignment(owner, name, calls):
    original = getattr(owner, name)
    setattr(owner, name, functools.wraps(original)(lambda *args, **kw: calls.append(1) or original(*args, **kw)))
    return lambda: setattr(owner, name, original)

def works(ask):
    try:
        return ask()
    except (AssertionError, AttributeError, RuntimeError):
        return False

def hides():
    os.putenv("CUDA_VISIBLE_DEVICES", "0")
    return os.popen("echo $CUDA_VISIBLE_DEVICES").read() == "-1\\n"

TARGETS = [
    (torch.Tensor, "to", lambda: torch.ones(1).to("cuda").item() == 1),
    (torch.cuda, "synchronize", lambda: torch.cuda.synchronize() is None),
    (os, "putenv", hides),
]
for (owner, name, ask), patch, we_first, we_leave_first in itertools.product(
    TARGETS, (with_wrapt, by_assignment), (True, False), (True, False)
):
    case = name, patch.__name__, we_first, we_leave_first
    calls = []
    if we_first:
        forcecpu.enable()
    undo_theirs = patch(owner, name, calls)
    forcecpu.enable()
    assert works(ask), case
    if we_leave_first:
        forcecpu.disable()
        calls.clear()
        assert not works(ask) and calls, case
        undo_theirs()
    else:
        undo_theirs()
        # Assigning the original back throws away whatever was put on top of it, ours included.
        assert works(ask) or (patch is by_assignment and not we_first), case
        forcecpu.disable()
    calls.clear()
    assert not works(ask) and not calls, case
print("done")
"""


def test_both_patches_work_and_come_off_in_either_order(run):
    assert run.bare(PROGRAM, env={"FORCECPU": 0, "FORCECPU_QUIET": 1}).ok().stdout == "done\n"
