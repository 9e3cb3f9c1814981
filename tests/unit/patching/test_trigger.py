"""Installing late, beside threads and interruptions. Each framework's test_late_patches.py has real ones, and forks."""

import threading
import types

import pytest

from forcecpu import state
from forcecpu.patching.patches import Patches
from forcecpu.patching.trigger import Trigger


@pytest.fixture
def late():
    return Trigger(), Patches("test"), types.SimpleNamespace()


def test_steps_wait_and_then_run_once_in_order(late):
    trigger, patches, _ = late
    ran = []
    trigger.add(patches, lambda _: (ran.append(1), trigger.fire(), ran.append(2)))
    trigger.defers(lambda _: ran.append(3))(patches)
    assert ran == [] and not trigger.fired
    trigger.fire()
    trigger.fire()
    trigger.add(patches, lambda _: ran.append(4))
    assert ran == [1, 2, 3, 4] and trigger.fired


def test_no_thread_goes_on_before_every_step_has_run(late):
    trigger, patches, target = late
    started, seen = threading.Event(), []
    others = [threading.Thread(target=lambda: (trigger.fire(), seen.append(vars(target).copy()))) for _ in range(4)]

    def slow(patches):
        started.set()
        for thread in others:
            thread.start()
            thread.join(0.01)
        patches.set(target, "done", True)

    trigger.add(patches, slow)
    trigger.fire()
    for thread in others:
        thread.join()
    assert seen == [{"done": True}] * 4


def test_after_an_interruption_nothing_is_patched_and_the_next_time_everything_is(late):
    trigger, patches, target = late
    errors = [KeyboardInterrupt()]

    def interrupted(patches):
        patches.set(target, "second", 2)
        if errors:
            raise errors.pop()

    trigger.add(patches, lambda patches: patches.set(target, "first", 1))
    trigger.add(patches, interrupted)
    with pytest.raises(KeyboardInterrupt):
        trigger.fire()
    assert vars(target) == {} and not trigger.fired
    trigger.fire()
    assert vars(target) == {"first": 1, "second": 2} and patches.problems == []


def test_a_step_that_fails_takes_only_itself_and_what_it_deferred_away(late):
    trigger, patches, target = late
    patches.step("failing", lambda: (trigger.add(patches, lambda patches: patches.set(target, "a", 1)), 1 / 0))
    trigger.add(patches, lambda patches: (patches.set(target, "b", 1), 1 / 0))
    trigger.add(patches, lambda patches: patches.set(target, "c", 1))
    trigger.fire()
    assert vars(target) == {"c": 1} and len(patches.problems) == 2


def test_a_trigger_ends_with_the_activation(late):
    trigger, patches, target = late
    trigger.fire()
    state.reset()
    trigger.add(patches, lambda patches: patches.set(target, "a", 1))
    assert vars(target) == {} and not trigger.fired
