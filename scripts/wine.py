"""Runs pytest on Windows' own Python, under Wine.

usage: python scripts/wine.py [--python VERSION] [--frameworks] [PYTEST ARGUMENTS...]

With no arguments for pytest, it runs tests/windows. It needs Linux on x86-64 with Wine, the sources of the locales,
gcc and micromamba. The Windows that it builds is kept in $FORCECPU_ENVS/windows, and gets a fresh copy of this
checkout, and its wheel, at each run.
"""

from __future__ import annotations

import argparse
import contextlib
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT))

from scripts import environments  # noqa: E402
from scripts.environments import once, run  # noqa: E402
from tests.harness.runner import clean_environment  # noqa: E402

HOME = environments.HOME / "windows"
DRIVE = HOME / "prefix" / "drive_c"
DLL_SOURCES = ROOT / "tests" / "windows" / "dlls"
# Wine takes its code page from the locale. This one gives 936, in which little text is what UTF-8 would make of it.
LOCALE = "zh_CN"
# The oldest that we support, which also differs most from the others on Windows.
DEFAULT_PYTHON = "3.8"
PACKAGES = ["pip", "wrapt", "loguru", "tomli", "pytest", "pytest-xdist", "hypothesis", "jupyter-client"]
COPIED = ["forcecpu", "scripts", "tests", "docs", "examples", "pyproject.toml", "LICENSE", "*.md"]
_HOW_TO_INSTALL = "apt-get install --no-install-recommends wine wine64 locales gcc"


def pytest(version: str, arguments: list[str], frameworks: bool = False) -> int:
    """Returns pytest's status. Raises RuntimeError if Windows cannot be set up."""
    folder = DRIVE / f"Python{version.replace('.', '')}{'-frameworks' * frameworks}"
    with environments.locked("windows"), _running():
        _add_python(folder, version, frameworks)
        checkout, wheel = _add_project(folder)
        selection = ["-m", "not (gpu_build or library or packaging or heavy)"] * frameworks
        command = ["-m", "pytest", *selection, "-p", "no:cacheprovider", *arguments]
        return _python(folder, command, cwd=checkout, BUILT_WHEEL=on_windows(wheel))


def on_windows(path: Path) -> str:
    """The name by which a Windows program reaches a file."""
    name = f"C:/{path.relative_to(DRIVE)}" if DRIVE in path.parents else f"Z:{path}"
    return name.replace("/", "\\")


@contextlib.contextmanager
def _running() -> Iterator[None]:
    """Keeps Windows up, and at the end stops whatever is left in it."""
    DRIVE.mkdir(parents=True, exist_ok=True)
    once(HOME / "locale.stamp", LOCALE, _add_locale)
    # Wine's own services would hold a pipe open.
    silent = {"env": _environment(), "stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL}
    subprocess.run([_tool("wineserver"), "--persistent"], stderr=subprocess.STDOUT, **silent)
    try:
        subprocess.run([*_wine(), "wineboot"], stderr=subprocess.STDOUT, **silent)
        once(HOME / "system.stamp", "".join(map(Path.read_text, sorted(DLL_SOURCES.iterdir()))), _add_to_the_system)
        yield
    finally:
        subprocess.run([_tool("wineserver"), "--kill"], **silent)
        subprocess.run([_tool("wineserver"), "--wait"], **silent)


def _add_locale() -> None:
    (HOME / "locales").mkdir(exist_ok=True)
    run(_tool("localedef"), "-i", LOCALE, "-f", "UTF-8", HOME / "locales" / f"{LOCALE}.UTF-8")


def _add_to_the_system() -> None:
    (HOME / "drive_d").mkdir(exist_ok=True)
    second_drive = DRIVE.with_name("dosdevices") / "d:"
    second_drive.unlink(missing_ok=True)
    second_drive.symlink_to(HOME / "drive_d")
    system, compiled = DRIVE / "windows" / "system32", HOME / "dll.o"
    flags = "-c -mabi=ms -fno-pic -fno-ident -fno-stack-protector -fno-asynchronous-unwind-tables".split()
    for source in DLL_SOURCES.glob("*.c"):
        run(_tool("gcc"), *flags, "-o", compiled, source)
        imported = system / "kernel32.dll", system / "advapi32.dll"
        run("ld", "-m", "i386pep", "-shared", "-e", "0", "-o", system / f"{source.stem}.dll", compiled, *imported)


def _add_python(folder: Path, version: str, frameworks: bool) -> None:
    def create() -> None:
        shutil.rmtree(folder, ignore_errors=True)
        source = ["--platform", "win-64", "--override-channels", "--channel", "conda-forge"]
        run(_tool("micromamba"), "create", "--yes", *source, "--prefix", folder, f"python={version}")
        # micromamba makes this for Linux's sake, and to Windows it is the same name as Lib.
        shutil.rmtree(folder / "lib", ignore_errors=True)
        target = ["--python-platform", "windows", "--python-version", version, "--target", folder / "Lib/site-packages"]
        _uv("pip", "install", "--only-binary", ":all:", *target, *PACKAGES, *["-r", listed] * frameworks)

    listed = environments.REQUIREMENTS / "wine-frameworks.txt"
    once(HOME / f"{folder.name}.stamp", " ".join(PACKAGES) + listed.read_text() * frameworks, create)


def _add_project(folder: Path) -> tuple[Path, Path]:
    """Returns the copy of the checkout, which keeps Windows' bytecode out of the real one, and its wheel."""
    checkout = DRIVE / "checkout"
    shutil.rmtree(checkout, ignore_errors=True)
    checkout.mkdir()
    for path in (path for pattern in COPIED for path in ROOT.glob(pattern)):
        if path.is_dir():
            shutil.copytree(path, checkout / path.name, ignore=shutil.ignore_patterns("__pycache__"))
        else:
            shutil.copy(path, checkout)
    _uv("build", "--wheel", checkout)
    (wheel,) = checkout.glob("dist/*.whl")
    # Only Windows' own pip makes forcecpu.exe.
    options = "--quiet --disable-pip-version-check --no-index --no-deps --force-reinstall".split()
    if _python(folder, ["-m", "pip", "--isolated", "install", *options, on_windows(wheel)]):
        raise RuntimeError("Windows' pip could not install the wheel")
    return checkout, wheel


def _python(folder: Path, arguments: list[str], cwd: Path = DRIVE, **variables: str) -> int:
    search_path = f"{on_windows(folder)};{on_windows(folder / 'Scripts')}"
    environ = _environment(WINEPATH=search_path, PYTHONIOENCODING="utf-8", **variables)
    command = [*_wine(), on_windows(folder / "python.exe"), *arguments]
    # Windows' Python cannot start on a standard stream that is a Linux file.
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(command, cwd=cwd, env=environ, **pipes) as child:
        while chunk := child.stdout.read1():
            sys.stdout.buffer.write(chunk.replace(b"\r", b""))
            sys.stdout.flush()
    return child.returncode


def _wine() -> list[str]:
    # With addresses drawn at random, Linux now and then takes one that Wine needs, and the process does not start.
    return ["setarch", "--addr-no-randomize", _tool("wine64")]


def _environment(**variables: str) -> dict[str, str]:
    # No Mono, Gecko, menus or debugger. The C and C++ runtimes are Microsoft's own, which come with conda's Python.
    overrides = "mscoree,mshtml,winemenubuilder.exe,winedbg.exe="
    overrides += ";ucrtbase,msvcp140,vcruntime140,vcruntime140_1,vcomp140=n,b"
    return clean_environment(
        WINEPREFIX=DRIVE.parent,
        WINEDEBUG=os.environ.get("WINEDEBUG", "-all"),
        WINEDLLOVERRIDES=overrides,
        LOCPATH=HOME / "locales",
        LC_ALL=f"{LOCALE}.UTF-8",
        # Intel's OpenMP would stop at GetNumaNodeProcessorMaskEx, which Wine 8 lacks.
        KMP_AFFINITY="disabled",
        GLOO_SOCKET_IFNAME=None,
        TMPDIR=None,
        **variables,
    )


def _uv(*arguments: str | Path) -> None:
    run(environments.python("wine"), "-m", "uv", *arguments)


def _tool(name: str) -> str:
    # Debian keeps Wine's own programs off the PATH.
    found = shutil.which(name, path=os.pathsep.join(["/usr/lib/wine", os.environ["PATH"]]))
    if found is None:
        how = "see conda-forge" if name == "micromamba" else f"on Debian: {_HOW_TO_INSTALL}"
        raise RuntimeError(f"the tests on Windows need {name} ({how})")
    return found


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter, allow_abbrev=False
    )
    parser.add_argument("--python", default=DEFAULT_PYTHON, metavar="VERSION", help="default: %(default)s")
    parser.add_argument("--frameworks", action="store_true", help="install torch and Paddle, and run their tests too")
    ours, arguments = parser.parse_known_args()
    try:
        return pytest(ours.python, arguments or ["tests/windows"], ours.frameworks)
    except RuntimeError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    sys.exit(main())
