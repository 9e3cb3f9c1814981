"""Children in an environment where forcecpu is not installed."""

import ast
import runpy
from pathlib import Path

import pytest

from forcecpu.process.environment import BOOTSTRAP_FOLDER, HIDDEN
from tests.harness.installing import empty_environment
from tests.harness.runner import COMMAND

pytestmark = pytest.mark.usefixtures("probe")

PICK_A_GPU = """
import os, subprocess, sys
from probe import upload, sees_gpu
os.environ["CUDA_VISIBLE_DEVICES"] = "0"
print(upload(), sees_gpu(), os.environ["CUDA_VISIBLE_DEVICES"], flush=True)
subprocess.run([sys.executable, "-S", "-c", "import probe; print(probe.sees_gpu())"], env=dict(os.environ))
"""


@pytest.fixture
def other(run):
    return empty_environment(run.folder / "other")


def test_it_is_enforced_and_logged(run, other):
    start = [other[0], run.write("child.py", PICK_A_GPU)]
    assert run.command(*start, gpu=True).ok().stdout == "False True 0\nTrue\n"
    outcome = run(f"import subprocess; subprocess.run({list(map(str, start))}, check=True)", gpu=True)
    assert outcome.ok().stdout == "True False 0\nFalse\n"
    assert [record["file"] for record in outcome.records] == [str(start[1])]


def test_it_reads_the_value_that_its_parent_gave_it(run, other):
    child = [str(other[0]), "-c", "import os, probe; print(os.environ['CUDA_VISIBLE_DEVICES'], probe.sees_gpu())"]
    program = f"import os, subprocess; subprocess.run({child}, env=dict(os.environ, CUDA_VISIBLE_DEVICES='0'))"
    assert [start(program, gpu=True).ok().stdout for start in (run.bare, run)] == ["0 True\n", "0 False\n"]


def test_it_borrows_our_dependencies_without_being_able_to_import_them(run, other):
    program = """
        import importlib.util, json, sys
        from probe import patches, upload
        patches().wrap(json, "dumps", lambda wrapped, instance, args, kwargs: upload())
        print(json.dumps(1), "_forcecpu_loguru" in sys.modules)
        print([name for name in ("wrapt", "loguru", "pytest", "torch") if importlib.util.find_spec(name)])
    """
    outcome = run.command(COMMAND, "--exec", other[0], run.write("program.py", program))
    assert outcome.ok().stdout == "True True\n[]\n"


@pytest.mark.parametrize("source", [None, "print('mine')", "import nowhere", "raise ValueError('mine')"])
def test_its_own_sitecustomize_runs_as_ever_and_sys_path_is_as_ever(run, other, source):
    interpreter, site = other
    if source:
        (site / "sitecustomize.py").write_text(source)
    start = [interpreter, "-c", "import sys; print(sys.path)"]
    bare, protected = run.command(*start), run.command(COMMAND, "--exec", *start)
    assert (protected.status, protected.stdout, protected.stderr) == (bare.status, bare.stdout, bare.stderr)


def test_a_failure_there_stops_the_process(run, other):
    outcome = run.command(COMMAND, "--exec", "env", "FORCECPU_PRETEND=x", other[0], "-c", "print('ran')")
    assert (outcome.status, outcome.stdout, outcome.stderr.count("\n")) == (2, "", 1)
    assert "pretend" in outcome.stderr


def test_too_old_a_python_keeps_the_gpu_hidden_and_says_so(run, other):
    interpreter, site = other
    # No old Python can be counted on to be here, so this one is aged for the length of its start-up.
    (site / "old.pth").write_text("import sys; sys.real_version, sys.version_info = sys.version_info, (3, 7, 0)")
    script = run.write("program.py", "import sys; sys.version_info = sys.real_version" + PICK_A_GPU)
    outcome = run.command(COMMAND, "--exec", "env", "CUDA_VISIBLE_DEVICES=0", interpreter, script, gpu=True)
    assert outcome.ok().stdout == "False False 0\nFalse\n"
    assert "3.7 is too old" in outcome.stderr


def test_the_files_suit_an_old_python(monkeypatch):
    folder = Path(BOOTSTRAP_FOLDER)
    monkeypatch.syspath_prepend(folder)
    assert runpy.run_path(str(folder / "_forcecpu_old_python.py"))["HIDDEN"] == HIDDEN
    for path in folder.glob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            assert not isinstance(node, (ast.JoinedStr, ast.AnnAssign, ast.NamedExpr)), path
            assert not getattr(node, "annotation", None) and not getattr(node, "returns", None), path
