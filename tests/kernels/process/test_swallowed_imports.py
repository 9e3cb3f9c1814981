"""An import whose failure is swallowed with no fallback still fails, and the name that it left unbound is served."""

import pytest

USE = "def kernel():\n    return ext.fused_bias_act\n"
STAND_IN = "<forcecpu stand-in for ops.fused_act_ext.fused_bias_act>"


def wrapper(run, statement="from . import fused_act_ext as ext", handler="pass", before="", after=USE):
    run.write("ops/__init__.py", "")
    run.write("ops/wrapper.py", f"{before}\ntry:\n    {statement}\nexcept ImportError:\n    {handler}\n{after}")


@pytest.mark.parametrize("statement", ["from . import fused_act_ext as ext", "import ops.fused_act_ext as ext"])
def test_the_handler_runs_and_the_kernel_is_there_until_disabled(run, statement):
    wrapper(run, statement, "print('not compiled')", "if not __name__:\n    ext = 'built another way'")
    program = """
        import sys, forcecpu
        from ops import wrapper
        print(wrapper.kernel(), "ops.fused_act_ext" in sys.modules)
        forcecpu.disable()
        try:
            wrapper.kernel()
        except NameError:
            print(*(name for name in vars(wrapper) if not name.startswith("_")))
    """
    assert run(program).ok().stdout == f"not compiled\n{STAND_IN} False\nkernel\n"


@pytest.mark.parametrize(
    "parts",
    [
        {"handler": "ext = None"},
        {"before": "ext = None"},
        {"after": f"{USE}def available():\n    return 'ext' in globals()"},
        {"after": f"{USE}def available():\n    return ext"},
        {"after": f"{USE}def version():\n    return ext.__version__"},
        {"after": ""},
        {"statement": "from . import unknown_ext as ext"},
        {"statement": "import flash_attn as ext"},
    ],
    ids=str,
)
def test_a_name_that_the_program_binds_or_asks_about_is_left_alone(run, parts):
    wrapper(run, **parts)
    program = "from ops import wrapper\nprint(type(wrapper) in map(type, vars(wrapper).values()))"
    assert run(program).ok().stdout == "False\n"


@pytest.mark.parametrize(
    "program",
    [
        "from ops import wrapper\nprint(hasattr(wrapper, 'ext'))",
        "try:\n    from ops.wrapper import ext\nexcept ImportError:\n    print(False)",
    ],
    ids=["hasattr", "import"],
)
def test_a_name_that_the_importing_code_asks_for_is_left_alone(run, program):
    wrapper(run)
    assert run(program).ok().stdout == "False\n"


def test_a_caller_that_catches_the_name_error_still_gets_it(run):
    wrapper(run)
    program = """
        from ops import wrapper
        try:
            wrapper.kernel()
        except NameError as error:
            print(error)
        print(wrapper.kernel())
    """
    assert run(program).ok().stdout == f"name 'ext' is not defined\n{STAND_IN}\n"
