"""The pytest plugin and the IPython extension of release 0.1.0."""

import re

import pytest

pytestmark = pytest.mark.usefixtures("probe")

SUITE = """
    from probe import upload

    def test_is_redirected():
        assert upload()

    def test_catches_the_error():
        try:
            upload()
        except RuntimeError:
            pass

    def test_asks_for_nothing():
        pass
"""


@pytest.mark.parametrize(
    ("options", "loaded", "failed", "actions"),
    [
        ([], False, ["is_redirected"], []),
        (["--forcecpu"], True, [], ["redirected"] * 2),
        (["--forcecpu=strict"], True, ["is_redirected", "catches_the_error"], ["blocked"] * 2),
    ],
    ids=["absent", "plain", "strict"],
)
def test_the_pytest_option(run, options, loaded, failed, actions):
    run.write("conftest.py", "import sys; print('loaded before conftest:', 'forcecpu' in sys.modules)")
    run.write("test_suite.py", SUITE)
    slow_plugins = ["-pno:hypothesispytest", "-pno:xdist", "-pno:anyio", "-pno:cacheprovider"]
    log = run.folder / "gpu.jsonl"
    arguments = ["-m", "pytest", *slow_plugins, "-s", "-rf", "--tb=no", *options, "test_suite.py"]
    outcome = run.python(*arguments, env={"FORCECPU_LOG": log, "FORCECPU_QUIET": "1"}, log=log)
    assert f"loaded before conftest: {loaded}" in outcome.stdout
    assert re.findall(r"^FAILED \S+::test_(\w+)", outcome.stdout, re.MULTILINE) == failed
    assert (outcome.status, [record["action"] for record in outcome.records]) == (int(bool(failed)), actions)


@pytest.mark.framework
def test_the_ipython_extension_loads_and_unloads(run):
    program = """
        from IPython.core.interactiveshell import InteractiveShell

        shell = InteractiveShell.instance()
        upload = "from probe import upload; print(upload())"
        for cell in ("%load_ext forcecpu", upload, "%unload_ext forcecpu", upload):
            shell.run_cell(cell).raise_error()
    """
    outcome = run.bare(program, env={"FORCECPU": "0", "FORCECPU_QUIET": "1", "IPYTHONDIR": run.folder}).ok()
    assert outcome.stdout.split() == ["True", "False"]
