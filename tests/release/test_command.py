"""The `forcecpu` command of release 0.1.0: the programs that it runs, and its tools."""

import re
import zipfile

import pytest

pytestmark = pytest.mark.usefixtures("probe")

# The programs of a folder or a zip cannot import the probe.
PROGRAM = "import os, sys; print(__name__, os.environ['CUDA_VISIBLE_DEVICES'], *sys.argv[1:]); sys.exit(7)"
UPLOAD = "from probe import upload; print(upload())"


def forcecpu(run, *arguments, **how):
    return run.python("-m", "forcecpu", *arguments, **how)


@pytest.mark.parametrize(
    "program",
    [["train.py"], ["folder"], ["archive.zip"], ["-m", "train"], ["-c", PROGRAM], ["-"]],
    ids=lambda program: program[0],
)
def test_each_form_of_program_gets_its_arguments_and_gives_its_status(run, program):
    run.write("train.py", PROGRAM)
    run.write("folder/__main__.py", PROGRAM)
    with zipfile.ZipFile(run.folder / "archive.zip", "w") as archive:
        archive.writestr("__main__.py", PROGRAM)
    outcome = forcecpu(run, *program, "--mode", "off", stdin=PROGRAM)
    assert (outcome.status, outcome.stdout) == (7, "__main__ -1 --mode off\n")


def test_the_command_is_installed(run):
    scripts = run.python("-c", "import sysconfig; print(sysconfig.get_path('scripts'))").ok().stdout.strip()
    assert run.command(f"{scripts}/forcecpu", "--quiet", "-c", UPLOAD).ok().stdout == "True\n"


def test_exec_protects_a_command_and_gives_its_status(run):
    python = run.python("-c", "import sys; print(sys.executable)").ok().stdout.strip()
    shell = ["sh", "-c", 'echo "$CUDA_VISIBLE_DEVICES"; "$0" -c "$1"; exit 7', python, UPLOAD]
    outcome = forcecpu(run, "--quiet", "--log", "gpu.jsonl", "--exec", *shell, log=run.folder / "gpu.jsonl")
    assert (outcome.status, outcome.stdout.split(), len(outcome.records)) == (7, ["-1", "True"], 1)


@pytest.mark.parametrize(("command", "status"), [("./absent", 127), ("./not-executable", 126)])
def test_exec_fails_as_a_shell_does(run, command, status):
    run.write("not-executable", "")
    assert forcecpu(run, "--exec", command).status == status


@pytest.mark.parametrize("arguments", [["--colour", "train.py"], ["absent.py"]], ids=" ".join)
def test_bad_input_gets_one_line_and_status_2(run, arguments):
    run.write("train.py", PROGRAM)
    outcome = forcecpu(run, *arguments)
    assert (outcome.status, outcome.stdout, outcome.stderr.count("\n")) == (2, "", 1)
    assert arguments[0] in outcome.stderr


@pytest.mark.parametrize("option", ["--help", "-h"])
def test_help_names_every_option_and_variable(run, option):
    words = set(re.findall(r"[\w-]+", forcecpu(run, option).ok().stdout))
    assert words >= {
        "--mode",
        "--log",
        "--quiet",
        "--pretend",
        "--rules",
        "--exec",
        "--doctor",
        "--report",
        "--version",
    }
    assert words >= {"FORCECPU", "FORCECPU_LOG", "FORCECPU_QUIET", "FORCECPU_PRETEND", "FORCECPU_RULES"}


def test_version_is_the_packages(run):
    version = run.python("-c", "import forcecpu; print(forcecpu.__version__)").ok().stdout
    assert [forcecpu(run, option).ok().stdout for option in ("--version", "-V")] == [f"forcecpu {version}"] * 2


# The doctor would spend seconds on importing each framework that is installed.
WITHOUT_FRAMEWORKS = """
    import runpy, sys
    sys.modules.update(torch=None, paddle=None)
    runpy.run_module("forcecpu", run_name="__main__")
"""


def test_the_doctor_checks_each_subject_and_fails_for_the_faulty_one(run):
    outcome = run.bare(WITHOUT_FRAMEWORKS, "--rules", "absent.toml", "--doctor")
    lines = re.findall(r"^(ok|note|FAIL) +(\w+)", outcome.stdout, re.MULTILINE)
    assert {subject for _, subject in lines} >= {"settings", "toggle", "children", "torch", "paddle", "rules"}
    assert (outcome.status, [subject for verdict, subject in lines if verdict == "FAIL"]) == (1, ["settings"])
