"""A user's rule finds its target however it is spelled, and wherever it is defined."""

import pytest

OFF = {"use_gpu": False}

SCRIPT = """
    import dataclasses, multiprocessing, typing

    class Plain:
        def __init__(self, use_gpu=True):
            self.use_gpu = use_gpu

    @dataclasses.dataclass
    class Decorated:
        use_gpu: bool = True

    class Fixed(typing.NamedTuple):
        use_gpu: bool = True

    def build(use_gpu=True):
        return use_gpu

    def show():
        print(Plain().use_gpu, Decorated().use_gpu, Fixed().use_gpu, flush=True)

    if __name__ == "__main__":
        print(build(), flush=True)
        show()
        child = multiprocessing.get_context("spawn").Process(target=show)
        child.start()
        child.join()
"""


@pytest.mark.parametrize(
    "target",
    [
        "project.Detector",
        "project.models.Detector",
        "project.models.Detector.__init__",
        "project.models:Detector",
        "project.models:Detector.__init__",
        "project/models.py:Detector",
    ],
)
def test_spellings(ruled, target):
    outcome = ruled({target: OFF}, "from project.models import Detector\nprint(Detector().use_gpu)").ok()
    assert (outcome.stdout, len(outcome.records)) == ("False\n", 1)


@pytest.mark.parametrize("module", ["__main__", "program"])
def test_definitions_in_the_script_itself(ruled, run, module):
    rules = {f"{module}.{name}": OFF for name in ("Plain", "Decorated", "Fixed", "build")}
    by_runner = ruled(rules, SCRIPT).ok()
    by_variable = run.bare(SCRIPT, env={"FORCECPU": "1", "FORCECPU_RULES": "rules.toml"}).ok()
    by_import = run.bare("\n    import forcecpu" + SCRIPT, env={"FORCECPU_RULES": "rules.toml"}).ok()
    for outcome in (by_runner, by_variable, by_import):
        assert outcome.stdout.split() == ["False"] * 7
        assert "never matched" not in outcome.stderr


def test_a_class_used_while_its_module_is_imported_or_reloaded(ruled, run):
    run.write("eager.py", "class Model:\n    def __init__(self, use_gpu=True): print(use_gpu)\nMODEL = Model()")
    outcome = ruled({"eager.Model": OFF}, "import eager, importlib\nimportlib.reload(eager).Model()").ok()
    assert (outcome.stdout.split(), len(outcome.records)) == (["False"] * 3, 3)


def test_rules_from_python_hold_whenever_forcecpu_is_on(ruled, run):
    program = """
        import builtins, project
        from project import build
        build_class, initialise = builtins.__build_class__, project.Detector.__init__
        import forcecpu

        def local():
            class Local:
                def __init__(self, cfg): self.device = cfg["device"]
            forcecpu.add_rule(Local, {"cfg.device": "cpu"})
            return Local

        Local = local()
        forcecpu.add_rule(forcecpu.Rule("project.models:Detector", use_gpu=False))
        forcecpu.add_rule(build, device="cpu")
        forcecpu.add_rule("__main__.Undefined")

        def show():
            print(project.Detector().use_gpu, build(device=0)["device"], Local({"device": 0}).device)

        show()
        forcecpu.disable()
        show()
        assert (builtins.__build_class__, project.Detector.__init__) == (build_class, initialise)
        assert "Undefined" not in globals()
        forcecpu.enable()
        show()
        try:
            forcecpu.add_rule("no target")
        except ValueError as error:
            print(error)
    """
    outcome = run.bare(program).ok()
    *shown, refusal = outcome.stdout.splitlines()
    assert shown == ["False cpu cpu", "True 0 0", "False cpu cpu"]
    assert refusal.startswith("'no target' is not a target")
    assert "program.py:15: the rule for __main__.Undefined never matched" in outcome.stderr
