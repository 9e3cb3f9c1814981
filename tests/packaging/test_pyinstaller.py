"""Programs frozen by the real PyInstaller, in an environment that also has torch and Paddle."""

import shutil
from pathlib import Path

import pytest

from tests.harness.installing import empty_environment
from tests.harness.runner import COMMAND, ROOT, Runner, assert_refused

pytestmark = [pytest.mark.packaging, pytest.mark.xdist_group("pyinstaller")]

PROGRAM = Path(__file__).with_name("programs") / "frozen.py"
# One analysis serves both layouts.
SPEC = """
    found = Analysis(["frozen.py"])
    archive = PYZ(found.pure)
    EXE(archive, found.scripts, found.binaries, found.datas, name="onefile")
    start = EXE(archive, found.scripts, exclude_binaries=True, name="frozen")
    COLLECT(start, found.binaries, found.datas, name="onedir")
"""
LIBRARY = """
    def load(upload):
        upload(64)

    class Detector:
        def __init__(self, use_gpu=True):
            self.use_gpu = use_gpu
"""
TORCH = """
    import forcecpu, torch
    assert torch.cuda.is_available()
    model = torch.nn.Linear(4, 4).cuda()
    with torch.autocast("cuda"):
        result = model(torch.ones(2, 4, device="cuda"))
    if result.is_cuda:
        print(result.dtype)
"""


def freeze(run, *arguments):
    environ = {"PYINSTALLER_CONFIG_DIR": run.folder / "cache", "PYTHONPATH": run.folder / "site-packages"}
    return run.python("-m", "PyInstaller", *arguments, venv="cpu", env=environ).ok()


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    run = Runner(tmp_path_factory.mktemp("frozen"))
    for source in (PROGRAM, ROOT / "tests" / "harness" / "probe.py"):
        shutil.copy(source, run.folder)
    run.write("site-packages/installed.py", LIBRARY)
    run.write("site-packages/needs_extension.py", "import deform_pool_cuda")
    messages = freeze(run, run.write("frozen.spec", SPEC)).stderr.splitlines()
    assert [line for line in messages if "Hidden import" in line or line.startswith("forcecpu")] == []
    return run.folder / "dist"


@pytest.fixture
def onedir(built):
    return built / "onedir" / "frozen"


def logged(run, *command, **variables):
    log = run.folder / "log.jsonl"
    return run.command(*command, gpu=True, log=log, env={"FORCECPU_LOG": log, **variables}).ok()


def line_of(text):
    return next(number for number, line in enumerate(PROGRAM.read_text().splitlines(), 1) if text in line)


@pytest.mark.parametrize("layout", ["onedir/frozen", "onefile"])
def test_the_import_protects_the_program_and_every_kind_of_child(run, built, layout, probe):
    command = [built / layout, "protect", "train", "spawn", "again", "python", "become"]
    other, _ = empty_environment(run.folder / "other")
    assert logged(run, *command, OTHER_PYTHON=other, FORCECPU=0).stdout == "False True\n" * 5
    outcome = logged(run, *command, OTHER_PYTHON=other)
    assert (outcome.stdout, outcome.gpu_contacts) == ("True False\n" * 5, [])
    own = ("frozen.py", line_of("upload(16)"), 16)
    assert [(each["file"], each["line"], each["bytes"]) for each in outcome.records] == [
        *(own, own, own, ("<string>", 1, 32), own)
    ]
    assert f"frozen.py:{own[1]}" in outcome.stderr and "Traceback" not in outcome.stderr


def test_the_variable_and_exec_work_without_the_import(run, onedir):
    assert logged(run, onedir, "train").stdout == "False True\n"
    assert logged(run, onedir, "train", FORCECPU=1).stdout == "True False\n"
    assert logged(run, COMMAND, "--exec", onedir, "train").stdout == "True False\n"
    strict = run.command(onedir, "train", env={"FORCECPU": "strict"})
    assert strict.status == 1 and "GpuAttemptError" in strict.stderr
    assert_refused(run.command(onedir, "train", env={"FORCECPU": "sometimes"}), "sometimes")


def test_libraries_and_the_standard_library_are_told_from_the_users_code(run, onedir):
    library, standard = logged(run, onedir, "protect", "library", "standard").records
    assert (library["file"], library["caller_line"]) == ("installed.py", line_of("installed.load"))
    assert (standard["file"], standard["line"]) == ("frozen.py", line_of("args=[128]"))


def test_rules_stand_ins_and_sinks(run, onedir):
    rules = "[[rule]]\ntarget = 'frozen.connect'\nforce = { device = 'cpu' }\n"
    rules += "[[rule]]\ntarget = 'installed.Detector'\nforce = { use_gpu = false }\n"
    how = {"FORCECPU": 1, "FORCECPU_RULES": run.write("rules.toml", rules)}
    outcome = logged(run, onedir, "ruled", "stand_in", "sink", "train", **how)
    assert outcome.stdout == "cpu False\ndeform_conv_cuda and a fallback\n16 train\nTrue False\n"


def test_no_framework_comes_along(onedir):
    archive = (onedir.parents[2] / "build" / "frozen" / "Analysis-00.toc").read_text()
    assert "('argparse'," in archive
    large = ("torch", "paddle", "numpy", "IPython", "pytest", "setuptools")
    assert [name for name in large if f"('{name}'," in archive] == []


def test_a_program_frozen_without_the_hook_stops(run, onedir):
    copy = Path(shutil.copytree(onedir.parent, run.folder / "copy", ignore=shutil.ignore_patterns("owners.txt")))
    assert_refused(run.command(copy / "frozen", "protect", "train"), "without our hook")


@pytest.mark.heavy
def test_a_torch_program(run):
    freeze(run, run.write("job.py", TORCH))
    outcome = logged(run, run.folder / "dist" / "job" / "job")
    assert outcome.stdout == "torch.float16\n" and "could not patch" not in outcome.stderr
    allocations = [(each["file"], each["line"], each["bytes"]) for each in outcome.of_kind("allocation")]
    assert allocations == [("job.py", 3, 80), ("job.py", 5, 32)]
