"""Patches: one for each name, rolled back with a step that fails, and installed and removed by wrapt."""

import copy
import importlib
import pickle
import signal
import sys
import types

import pytest
import wrapt

from forcecpu.patching.patches import Patches


class Model:
    def to(self, device):
        return self, device


def adding(text):
    return lambda wrapped, _, args, kwargs: wrapped(*args, **kwargs) + text


def closure(original):
    return lambda: original() + "!"


@pytest.fixture
def patches():
    group = Patches("test")
    yield group
    group.undo()


@pytest.fixture
def module(monkeypatch):
    """A module with two functions, and another module's name for the first."""
    made = []
    for name, source in (("patched", "f = lambda: 'f'\ng = lambda: 'g'"), ("user", "from patched import f")):
        made.append(types.ModuleType(name))
        monkeypatch.setitem(sys.modules, name, made[-1])
        exec(source, vars(made[-1]))
    made[0].alias = lambda: made[1].f()
    return made[0]


def test_wrapt_installs_and_removes_a_wrapper(patches, module):
    original, handle = module.f, patches.wrap(module, "f", adding("1"))
    assert module.f is handle and isinstance(handle, wrapt.FunctionWrapper) and module.f() == "f1"
    theirs = wrapt.wrap_function_wrapper(module, "f", adding("2"))
    patches.undo()
    assert module.f is theirs and theirs.__wrapped__ is original


def test_a_wrapper_of_an_inherited_method_leaves_no_copy_of_it(patches):
    heir = type("Heir", (Model,), {})
    patches.wrap(heir, "to", lambda wrapped, _, args, kwargs: wrapped("cpu"))
    assert (heir().to("cuda")[1], Model().to("cuda")[1]) == ("cpu", "cuda")
    patches.undo()
    assert "to" not in vars(heir)


@pytest.mark.parametrize("first", ["wrap", "around", "set"])
@pytest.mark.parametrize("second", ["wrap", "redirect", "around", "set"])
def test_a_second_patch_of_one_name_is_an_error_unless_it_is_declared(patches, module, first, second):
    original, values = module.f, {"wrap": adding("1"), "redirect": adding("2"), "around": closure, "set": str}
    getattr(patches, first)(module, "f", values[first])
    with pytest.raises(RuntimeError, match=r"patched\.f is patched twice"):
        getattr(patches, second)(module, "f", values[second])
    getattr(patches, second)(module, "f", values[second], stacks=True)
    patches.undo()
    assert module.f is original and patches.applied == {}


def test_a_missing_name_is_an_error_unless_it_is_optional(patches, module):
    with pytest.raises(AttributeError, match="patched has no h"):
        patches.wrap(module, "h", adding("1"))
    assert patches.wrap(module, "h", adding("1"), optional=True) is None and patches.skipped == ["patched.h"]


def test_a_step_that_fails_is_rolled_back_and_the_others_go_on(patches, module, capfd):
    items, finders = [], list(sys.meta_path)

    def failing():
        patches.wrap(module, "f", adding("1"))
        patches.step("inner", patches.set, module, "new", 1)
        patches.append(items, "item")
        patches.on_import("never_imported", print)
        patches.wrap(module, "missing", adding("1"))

    patches.step("all", lambda: (patches.step("failing", failing), patches.around(module, "g", closure)))
    assert (module.f(), module.alias(), module.g(), hasattr(module, "new")) == ("f", "f", "g!", False)
    assert items == [] and sys.meta_path == finders and len(patches.applied) == 1
    assert patches.problems == ["could not patch failing (AttributeError: patched has no missing)"]
    assert patches.problems[0] in capfd.readouterr().err


def test_other_names_follow_a_patch_and_its_undo(patches, module):
    patches.step("f", patches.wrap, module, "f", adding("1"))
    assert module.alias() == "f1"
    patches.undo()
    assert module.alias() == "f"


def raise_timeout(number, frame):
    raise TimeoutError


@pytest.mark.parametrize("handler", [raise_timeout, lambda *_: raise_timeout(0, None), signal.default_int_handler])
def test_what_a_signal_raises_in_a_step_reaches_the_program(patches, module, handler):
    previous = signal.signal(signal.SIGINT, handler)
    try:
        with pytest.raises((TimeoutError, KeyboardInterrupt)):
            patches.step("f", lambda: (patches.wrap(module, "f", adding("1")), signal.raise_signal(signal.SIGINT)))
    finally:
        signal.signal(signal.SIGINT, previous)
    assert module.f() == "f" and patches.problems == []


def test_a_reload_patches_what_is_new_and_leaves_what_is_still_patched(patches, module, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "reloaded.py").write_text("import patched\nh = lambda: 'h'")
    patches.on_import("reloaded", lambda loaded: patches.wrap(loaded, "h", adding("1")))
    patches.on_import("reloaded", lambda loaded: patches.wrap(loaded.patched, "g", adding("1")))
    reloaded = importlib.reload(importlib.import_module("reloaded"))
    del sys.modules["reloaded"]
    assert (reloaded.h(), module.g(), patches.problems) == ("h1", "g1", [])


def test_a_patched_method_is_copied_and_pickled_like_any_other(patches):
    patches.wrap(Model, "to", lambda wrapped, _, args, kwargs: wrapped("cpu"))
    model = Model()
    assert Model.to is Model.to and copy.copy(model.to)("cuda") == (model, "cpu")
    assert b"forcecpu" not in pickle.dumps((model.to, Model.to))
    for duplicate in (copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))):
        twin, method, function = duplicate((model, model.to, Model.to))
        assert twin is not model and method("cuda") == function(twin, "cuda") == (twin, "cpu")


def test_one_stand_in_for_two_classes_gives_each_its_names_back(patches, monkeypatch):
    owner, user = types.ModuleType("owner"), types.ModuleType("user")
    for each in (owner, user):
        monkeypatch.setitem(sys.modules, each.__name__, each)
    exec("class A: pass\nclass B: pass", vars(owner))
    exec("from owner import A, B", vars(user))
    before, stand_in = (owner.A, owner.B), type("StandIn", (), {})
    patches.step("both", lambda: [patches.set(owner, name, stand_in, rebind=True) for name in "AB"])
    assert user.A is user.B is stand_in
    patches.undo()
    assert (owner.A, owner.B) == (user.A, user.B) == before


def test_a_method_finds_its_instance_whichever_subclass_looked_it_up_first(patches):
    base = type("Base", (), {"method": lambda self: None})
    first, second = type("First", (base,), {}), type("Second", (base,), {})()
    patches.wrap(base, "method", lambda wrapped, instance, args, kwargs: instance)
    assert first.method is base.method and base.method(second) is second
