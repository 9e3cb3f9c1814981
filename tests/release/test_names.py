"""The public names of release 0.1.0, and their arguments. A later release may add to these, but not change them."""

import importlib
import inspect
import pickle

import pytest

EXPORTED = {
    "Attempt",
    "GpuAttemptError",
    "Rule",
    "SettingsError",
    "UnsupportedOnCpuError",
    "add_rule",
    "attempts",
    "disable",
    "enable",
    "is_enabled",
    "register_kernel",
}
SIGNATURES = {
    "Rule": lambda target, force=None, /, **arguments: None,
    "add_rule": lambda target, force=None, /, **arguments: None,
    "attempts": lambda: None,
    "disable": lambda: None,
    "enable": lambda mode=None, *, log=None, quiet=None, pretend=None, rules=None: None,
    "is_enabled": lambda: None,
    "load_ipython_extension": lambda shell: None,
    "register_kernel": lambda name, function=None: None,
    "unload_ipython_extension": lambda shell: None,
}
BASES = {"GpuAttemptError": RuntimeError, "UnsupportedOnCpuError": RuntimeError, "SettingsError": ValueError}


@pytest.fixture
def forcecpu(monkeypatch):
    """The package, imported without switching it on in pytest's own process."""
    monkeypatch.setenv("FORCECPU", "0")
    return importlib.import_module("forcecpu")


def test_every_name_is_still_exported(forcecpu):
    assert EXPORTED <= set(forcecpu.__all__)
    assert [name for name in EXPORTED if not callable(getattr(forcecpu, name))] == []


def as_callers_see(parameter):
    named = parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY)
    return parameter.name if named else None, parameter.kind, parameter.default


@pytest.mark.parametrize("name", SIGNATURES)
def test_every_call_that_was_valid_means_the_same(forcecpu, name):
    released, present = (
        [as_callers_see(parameter) for parameter in inspect.signature(function).parameters.values()]
        for function in (SIGNATURES[name], getattr(forcecpu, name))
    )
    positional = [each for each in released if each[1] <= inspect.Parameter.POSITIONAL_OR_KEYWORD]
    assert present[: len(positional)] == positional
    assert [each for each in released if each not in present] == []

    added = [each for each in present if each not in released]
    variadic = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
    assert [new for new, kind, default in added if default is inspect.Parameter.empty and kind not in variadic] == []
    if any(kind is inspect.Parameter.VAR_KEYWORD for _, kind, _ in released):
        # A new keyword would capture the argument of that name that somebody's rule forces.
        assert [new for new, _, _ in added if new] == []


@pytest.mark.parametrize("name", BASES)
def test_an_error_keeps_its_base_and_survives_a_pickle(forcecpu, name):
    error = getattr(forcecpu, name)
    assert issubclass(error, BASES[name])
    assert [other for other in BASES if issubclass(error, getattr(forcecpu, other))] == [name]
    copy = pickle.loads(pickle.dumps(error("the reason")))
    assert (type(copy), str(copy)) == (error, "the reason")


def test_an_attempt_is_a_dict_whose_keys_are_attributes_too(forcecpu):
    attempt = forcecpu.Attempt(api="torch.Tensor.cuda", bytes=8)
    assert isinstance(attempt, dict)
    assert (attempt["bytes"], attempt.bytes, hasattr(attempt, "colour")) == (8, 8, False)
    assert pickle.loads(pickle.dumps(attempt)).api == "torch.Tensor.cuda"


def test_bad_arguments_raise_the_same_errors(forcecpu):
    with pytest.raises(forcecpu.SettingsError):
        forcecpu.Rule("not a target")
    with pytest.raises(TypeError):
        forcecpu.add_rule(forcecpu.Rule("project.Detector"), use_gpu=False)
    with pytest.raises(ValueError):
        forcecpu.register_kernel("no_module", print)
    with pytest.raises(TypeError):
        forcecpu.register_kernel("module.kernel", "not callable")
