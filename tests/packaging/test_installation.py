"""Every way to install, outside the checkout: all three ways in work, and nothing is left after."""

import shutil
import subprocess
import tarfile
import zipfile

import pytest

from tests.harness.installing import empty_environment, pip
from tests.harness.runner import ROOT, clean_environment, python

pytestmark = [pytest.mark.packaging, pytest.mark.xdist_group("installation")]

JOB = """
import paddle

class Detector(paddle.nn.Linear):
    def __init__(self):
        paddle.set_device("gpu")
        super().__init__(2, 2)

print(Detector()(paddle.ones([1, 2]).cuda()).place)
"""
# Importing Paddle takes as long as an installation, so each one runs the real job by one way in, and this by the rest.
SMALL_JOB = """
import ctypes

getenv = ctypes.CDLL(None).getenv
getenv.restype = ctypes.c_char_p
print(getenv(b"CUDA_VISIBLE_DEVICES").decode())
"""
SOURCES = ["wheel", "sdist", "git", "editable"]
OURS = ("forcecpu", "wrapt", "loguru")


@pytest.fixture(scope="module")
def depot(tmp_path_factory):
    """A copy of the project under git, what is built from it, and wheels of all else that an installation needs."""
    folder = tmp_path_factory.mktemp("depot")
    source = folder / "source"
    shutil.copytree(ROOT / "forcecpu", source / "forcecpu", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, source)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
    build = [python("cpu"), "-m", "build", "--no-isolation", "--outdir", folder]
    environ = {name: value for name, value in clean_environment().items() if not name.startswith("GIT_")}
    for command in ([*git, "init"], [*git, "add", "."], [*git, "commit", "-m", "Copy"], build):
        subprocess.run(command, cwd=source, env=environ, check=True, capture_output=True)
    pip("download", "--dest", folder / "wheels", "wrapt", "loguru", "hatchling", "editables")
    # Paddle is borrowed from the CPU builds' environment, through links that leave our own packages out.
    (folder / "borrowed").mkdir()
    for entry in next(python("cpu").parent.parent.glob("lib/*/site-packages")).iterdir():
        if entry.suffix not in (".pth", ".dist-info") and not any(name in entry.name for name in (*OURS, "__")):
            (folder / "borrowed" / entry.name).symlink_to(entry)
    return folder


def files(folder):
    return {path for path in folder.rglob("*") if path.name != ".lock" and not path.match("*/__pycache__")}


@pytest.mark.parametrize("installer", ["pip", "uv"])
@pytest.mark.parametrize("source", SOURCES)
def test_install_use_and_uninstall(run, depot, installer, source):
    target = {
        "wheel": list(depot.glob("*.whl")),
        "sdist": list(depot.glob("*.tar.gz")),
        "git": [f"git+{(depot / 'source').as_uri()}"],
        "editable": ["--editable", depot / "source"],
    }[source]
    interpreter, site = empty_environment(run.folder / "venv")
    (site / "borrowed.pth").write_text(str(depot / "borrowed"))
    before = files(run.folder / "venv")
    environ = {"PYTHONDONTWRITEBYTECODE": None, "UV_CACHE_DIR": depot / "uv", "UV_NO_CONFIG": 1, "PIP_NO_CACHE_DIR": 1}

    def manage(action, *arguments):
        if installer == "pip":
            start = ["pip", "--python", interpreter, action, *(["--yes"] if action == "uninstall" else [])]
        else:
            start = ["uv", "pip", action, "--python", interpreter]
        run.command(python("cpu"), "-m", *start, *arguments, env=environ).ok()

    manage("install", "--no-index", "--find-links", depot / "wheels", *target)
    ways = [
        (interpreter.with_name("forcecpu"), "", {}),
        (interpreter, "import forcecpu", {}),
        (interpreter, "", {"FORCECPU": 1}),
    ]
    for number, (command, first_line, toggle) in enumerate(ways):
        is_real = number == (SOURCES.index(source) + (installer == "uv")) % len(ways)
        job, log = run.write("job.py", first_line + (JOB if is_real else SMALL_JOB)), run.folder / f"{number}.jsonl"
        outcome = run.command(command, job, env={**environ, **toggle, "FORCECPU_LOG": log}, log=log).ok()
        assert outcome.stdout == ("Place(cpu)\n" if is_real else "-1\n")
        assert not is_real or [record["bytes"] for record in outcome.of_kind("allocation")][-1] == 8
    where = run.command(interpreter, "-m", "forcecpu", "-c", "import forcecpu; print(forcecpu.__file__)").ok()
    assert where.stdout.startswith(str(depot / "source" if source == "editable" else site))

    manage("uninstall", *OURS)
    assert files(run.folder / "venv") == before
    assert run.command(interpreter, "-c", "print('ran')", env={"FORCECPU": 1}).ok().stderr == ""


def test_the_archives_hold_what_start_up_needs(depot):
    wheel = set(zipfile.ZipFile(next(depot.glob("*.whl"))).namelist())
    assert {"forcecpu.pth", "_forcecpu_gate.start", "_forcecpu_gate/__init__.py"} <= wheel
    assert {"forcecpu/py.typed", "forcecpu/_startup/bootstrap/sitecustomize.py"} <= wheel
    with tarfile.open(next(depot.glob("*.tar.gz"))) as sdist:
        assert any(name.endswith("/LICENSE") for name in sdist.getnames())
