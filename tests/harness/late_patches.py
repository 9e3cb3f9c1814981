"""What the forked tests of both frameworks do to their late patches: interrupt them, fork in them and pickle them."""

import itertools
import os
import pickle
import pickletools
import random
import sys
import threading
import traceback

import cloudpickle

from forcecpu import activation

# Set the variable for a thorough run by hand.
POINTS = int(os.environ.get("INTERRUPTIONS", 6))


def in_a_fork(action):
    """The result of `action()` in a child process, which leaves this one as it was."""
    reader, writer = os.pipe()
    if not (child := os.fork()):
        try:
            outcome = action(), None
        except BaseException:
            outcome = None, traceback.format_exc()
        os.write(writer, pickle.dumps(outcome))
        os._exit(0)
    os.close(writer)
    with open(reader, "rb") as file:
        result, failure = pickle.load(file)
    os.waitpid(child, 0)
    assert failure is None, failure
    return result


def calls_during(request, at=None, action=None):
    """Counts the calls that forcecpu's own code makes during `request()`, and runs `action` at one of them.

    Python handles a signal as a function starts, or as one written in C returns.
    """
    counter = itertools.count()

    def profile(frame, event, argument):
        is_ours = str(frame.f_globals.get("__name__")).startswith("forcecpu.")
        if event in ("call", "c_return") and is_ours and next(counter) == at:
            action()

    sys.setprofile(profile)
    try:
        request()
    finally:
        sys.setprofile(None)
    return next(counter)


def points(request):
    total = in_a_fork(lambda: calls_during(request))
    return random.Random(0).sample(range(total), POINTS)


def patched(framework):
    group = activation.current.groups[framework]
    assert group.problems == []
    return {name for _, name in group.applied}, len(group.applied)


def check_interruptions(framework, request, check):
    """Wherever Ctrl-C stops `request`, the next one finds or makes the same patches, and `check` passes."""

    def interrupt():
        raise KeyboardInterrupt

    def run(point):
        try:
            calls_during(request, point, interrupt)
        except KeyboardInterrupt:
            pass
        check()
        return patched(framework)

    expected = in_a_fork(lambda: run(None))
    for point in points(request):
        assert in_a_fork(lambda point=point: run(point)) == expected, point


def check_forks(framework, request, check):
    """The same in a child that is forked while another thread is in the middle of `request`."""

    def run(point):
        paused, resumed = threading.Event(), threading.Event()

        def pause():
            paused.set()
            # Not for ever: a fork waits for some locks, such as the import lock, which the thread may hold.
            resumed.wait(1)

        thread = threading.Thread(target=lambda: (calls_during(request, point, pause), paused.set()))
        thread.start()
        paused.wait()
        try:
            return in_a_fork(lambda: (check(), patched(framework)))
        finally:
            resumed.set()
            thread.join()

    expected = in_a_fork(lambda: run(None))
    for point in points(request):
        assert in_a_fork(lambda point=point: run(point)) == expected, point


def faults_in_pickles(values):
    """Those of `values` whose pickle names forcecpu or cannot be made and loaded, as (name, pickler, fault)."""
    faults = []
    for name, value in values.items():
        for module in (pickle, cloudpickle):
            try:
                pickle.loads(data := module.dumps(value))
            except Exception as error:
                faults.append((name, module.__name__, repr(error)))
            else:
                words = [word for _, word, _ in pickletools.genops(data) if isinstance(word, str)]
                faults += [(name, module.__name__, word) for word in words if word.lstrip("_").startswith("forcecpu")]
    return faults


def patched_and_picklable(framework):
    """Every patched attribute that can be pickled without forcecpu, by its name."""
    places = [(owner, name) for (_, name), (owner, _) in activation.current.groups[framework].applied.items()]

    def picklable_when_off():
        activation.disable()
        found = {number: getattr(*place) for number, place in enumerate(places) if hasattr(*place)}
        return found.keys() - {fault[0] for fault in faults_in_pickles(found)}

    return {f"{places[n][0]!r}.{places[n][1]}": getattr(*places[n]) for n in in_a_fork(picklable_when_off)}
