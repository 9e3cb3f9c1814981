"""Each way to ask for strict defaults, and what they block."""

import pytest

from tests.harness.runner import assert_refused

pytestmark = pytest.mark.usefixtures("probe")

TAKES_A_DEFAULT = "import probe\nprobe.upload(None, 'default')\nprint('went on')"
VARIABLE = "FORCECPU_STRICT_DEFAULTS"
PASS_IT_THE_CPU = 'pass it the CPU, as in use_gpu=False or device="cpu"'


def assert_blocked(outcome):
    assert (outcome.status, outcome.stdout) == (1, "")
    assert "GpuAttemptError: Tensor.cuda would have used cuda:0 by default at " in outcome.stderr
    assert "asked for" not in outcome.stderr


@pytest.mark.parametrize(
    ("options", "variables"),
    [
        (["--mode", "strict", "--strict-defaults"], {}),
        (["--strict-defaults"], {}),
        (["--strict-defaults"], {"FORCECPU": "audit", VARIABLE: "0"}),
        (["--mode", "strict"], {VARIABLE: "yes"}),
        ([], {VARIABLE: "1"}),
    ],
)
def test_the_runner(run, options, variables):
    outcome = run(TAKES_A_DEFAULT, options=options, env=variables)
    assert_blocked(outcome)
    assert [record["action"] for record in outcome.records] == ["blocked"]


@pytest.mark.parametrize("mode", ["strict", "1"])
def test_the_variable(run, mode):
    assert_blocked(run.bare(TAKES_A_DEFAULT, env={"FORCECPU": mode, VARIABLE: "1"}))


@pytest.mark.parametrize("calls", ["enable('strict', strict_defaults=True)", "enable(strict_defaults=True); enable()"])
def test_the_argument(run, calls):
    assert_blocked(run.bare(f"from forcecpu import enable\n{calls}\n{TAKES_A_DEFAULT}"))


def test_the_argument_beats_the_variable(run):
    program = f"import forcecpu\nforcecpu.enable('strict', strict_defaults=False)\n{TAKES_A_DEFAULT}"
    assert run.bare(program, env={VARIABLE: "1"}).ok().stdout == "went on\n"


def test_a_child_inherits_them(run):
    child = run.write("child.py", TAKES_A_DEFAULT)
    parent = f"import subprocess, sys\nsys.exit(subprocess.call([sys.executable, {str(child)!r}]))"
    assert_blocked(run(parent, options=["--strict-defaults"]))


def test_under_pytest_they_fail_the_test(run):
    run.write("test_it.py", "import probe\ndef test_default(): probe.upload(None, 'default')\ndef test_other(): pass")
    assert "1 failed, 1 passed" in run.python("-m", "pytest", "--forcecpu", "test_it.py", env={VARIABLE: "1"}).stdout


def test_strict_mode_alone_lets_a_default_pass(run):
    assert run(TAKES_A_DEFAULT, options=["--mode", "strict"]).ok().stdout == "went on\n"


def test_a_caught_error_still_fails_the_process(run):
    program = "import probe\ntry: probe.upload(None, 'default')\nexcept RuntimeError: print('caught')"
    outcome = run(program, options=["--strict-defaults"])
    assert (outcome.status, outcome.stdout) == (1, "caught\n")


def test_a_constructor_left_at_its_gpu_default_is_blocked(run):
    program = """
        import forcecpu
        class Detector:
            def __init__(self, use_gpu=True): ...
        forcecpu.add_rule(Detector, use_gpu=False)
        Detector(use_gpu=False)
        print("told the CPU")
        Detector()
    """
    run(program, options=["--mode", "strict"]).ok()
    outcome = run(program, options=["--strict-defaults"])
    assert (outcome.status, outcome.stdout) == (1, "told the CPU\n")


def test_what_takes_nothing_still_passes(run):
    program = """
        from probe import policy
        policy().query("torch", "is_available", "cuda", answer=False)
        policy().request("device", "paddle", "paddle.set_flags", "gpu", explicit=False)
    """
    assert len(run(program, options=["--strict-defaults"]).ok().records) == 2


def test_beside_another_mode_they_say_that_they_have_no_effect(run):
    outcome = run(TAKES_A_DEFAULT, options=["--mode", "redirect", "--strict-defaults"]).ok()
    assert outcome.stderr.count("strict defaults have no effect in redirect mode") == 1


def test_a_bad_value_is_refused(run):
    assert_refused(run("print(1)", env={VARIABLE: "very"}), VARIABLE, "very")
    assert_refused(run("print(1)", options=["--strict-defaults=1"]), "takes no value")
    assert "SettingsError" in run.bare("import forcecpu\nforcecpu.enable(strict_defaults='very')").stderr


def test_a_flag_that_is_not_passed_on_is_caught_and_diagnosed_with_no_rule(run):
    program = """
        class Detector:
            def __init__(self, use_gpu=True): ...
        class Pipeline:
            def __init__(self, use_gpu=True):
                self.detector = Detector({})
        Pipeline(use_gpu=False)
    """
    outcome = run(program.format(""), options=["--strict-defaults"])
    assert outcome.status == 1 and "asked for" not in outcome.stderr
    assert outcome.stderr.endswith(
        f"program.py:5\nforcecpu:    | self.detector = Detector()\nforcecpu:    fix: {PASS_IT_THE_CPU}\n"
    )
    assert run(program.format("use_gpu"), options=["--strict-defaults"]).ok().stderr == ""
