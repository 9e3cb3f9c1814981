"""Builds the virtual environments that the tests use, one per file in tests/harness/requirements.

usage: python scripts/environments.py NAME...      prints each environment's interpreter

They are kept in $FORCECPU_ENVS (default ~/.cache/forcecpu/envs), have this checkout installed in editable
mode, and are brought up to date when their requirements change. The name quick-3.8 is quick on Python 3.8.
A requirements file may have these lines:

# python: VERSION    the environment's Python: pythonVERSION on the PATH, or else one that micromamba installs
# pip: OPTIONS       more options for pip
# then: ARGUMENTS    a second `pip install`, for a package that builds only once the others are there
# run: SCRIPT        a script, relative to the checkout, that the environment's Python runs at the end
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
REQUIREMENTS = ROOT / "tests" / "harness" / "requirements"
HOME = Path(os.environ.get("FORCECPU_ENVS") or Path.home() / ".cache" / "forcecpu" / "envs")
OWN_VERSION = f"{sys.version_info.major}.{sys.version_info.minor}"
# ensurepip would compile every file of pip and setuptools, which takes three times as long as the first use of them.
ADD_PIP = """
import ensurepip, pathlib, sysconfig, zipfile
wheels = list(pathlib.Path(ensurepip.__file__).parent.glob("_bundled/*.whl"))
for wheel in wheels:
    zipfile.ZipFile(wheel).extractall(sysconfig.get_path("purelib"))
if not wheels:
    ensurepip.bootstrap()
"""


def python(name: str) -> Path:
    """The interpreter of the environment `name`, which is built first if need be."""
    # The small environment follows the Python that asks for it, so that one cache serves every version.
    name = f"quick-{OWN_VERSION}" if name == "quick" else name
    is_quick = name.startswith("quick-")
    requirements = REQUIREMENTS / ("quick.txt" if is_quick else f"{name}.txt")
    listed = requirements.read_text()
    options = [word for words in _directives(listed, "pip") for word in words]
    (version,) = name.split("-")[1:] if is_quick else next(iter(_directives(listed, "python")), [OWN_VERSION])
    folder = HOME / name
    interpreter = interpreter_in(folder)
    scripts = [ROOT / script for (script,) in _directives(listed, "run")]
    # An editable install holds copies of the start-up files.
    copied = [ROOT / "pyproject.toml", *sorted((ROOT / "forcecpu" / "_startup").glob("*.*"))]
    project = str(ROOT) + "".join(path.read_text(encoding="utf-8") for path in copied)

    def pip(*arguments: str | Path) -> None:
        run(interpreter, "-m", "pip", "install", "--quiet", *arguments)

    def install_requirements() -> None:
        pip(*options, "-r", requirements)
        for arguments in _directives(listed, "then"):
            pip(*options, *arguments)
        for script in scripts:
            run(interpreter, script)

    with locked(folder.name):
        if not interpreter.exists():
            run(_base_python(version), "-m", "venv", "--clear", "--without-pip", folder)
            run(interpreter, "-c", ADD_PIP)
        recipe = listed + "".join(script.read_text() for script in scripts)
        once(folder / "requirements.stamp", recipe, install_requirements)
        once(folder / "project.stamp", project, lambda: pip("--no-deps", "--editable", ROOT))
    return interpreter


def interpreter_in(venv: Path) -> Path:
    return venv / "Scripts" / "python.exe" if os.name == "nt" else venv / "bin" / "python"


@contextlib.contextmanager
def locked(name: str) -> Iterator[None]:
    """Keeps two processes from building `name` at once."""
    HOME.mkdir(parents=True, exist_ok=True)
    with open(HOME / f"{name}.lock", "a") as lock:
        _wait_for(lock.fileno())
        yield


def _wait_for(lock: int) -> None:
    if sys.platform != "win32":
        import fcntl

        return fcntl.flock(lock, fcntl.LOCK_EX)
    import msvcrt

    while True:
        with contextlib.suppress(PermissionError):
            return msvcrt.locking(lock, msvcrt.LK_NBLCK, 1)
        time.sleep(1)


def _base_python(version: str) -> str | Path:
    if version == OWN_VERSION:
        return sys.executable
    found = shutil.which(f"python{version}")
    # A version manager has a launcher for each of its Pythons, which fails unless that one is selected.
    if found and subprocess.run([found, "-c", ""], capture_output=True).returncode == 0:
        return found
    if not shutil.which("micromamba"):
        raise RuntimeError(f"these tests need python{version} on the PATH, or micromamba to install it with")
    prefix = HOME / f"python-{version}"
    interpreter = prefix / ("python.exe" if os.name == "nt" else "bin/python")
    with locked(prefix.name):
        if not interpreter.exists():
            run("micromamba", "create", "--yes", "--prefix", prefix, "--channel", "conda-forge", f"python={version}")
    return interpreter


def _directives(listed: str, name: str) -> list[list[str]]:
    return [line.split()[2:] for line in listed.splitlines() if line.startswith(f"# {name}:")]


def once(stamp: Path, inputs: str, action: Callable[[], None]) -> None:
    digest = hashlib.sha256(inputs.encode()).hexdigest()
    if not stamp.exists() or stamp.read_text() != digest:
        print(f"installing {stamp.stem} into {stamp.parent}", file=sys.stderr, flush=True)
        action()
        stamp.write_text(digest)


def run(*command: str | Path) -> None:
    environ = {name: value for name, value in os.environ.items() if not name.startswith("FORCECPU")}
    # Optimising the packages that come as source takes minutes and gains the tests nothing.
    environ.setdefault("CFLAGS", "-O0")
    done = subprocess.run(command, env=environ, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, errors="replace")
    if done.returncode:
        raise RuntimeError(f"{' '.join(map(str, command))} failed:\n{done.stdout[-4000:]}")


if __name__ == "__main__":
    for wanted in sys.argv[1:] or sys.exit(__doc__):
        print(python(wanted))
