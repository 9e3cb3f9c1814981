"""Small environments for the tests of installation and start-up."""

import importlib.util
import shutil
import subprocess
import sys
import venv
from pathlib import Path

from scripts.environments import interpreter_in
from tests.harness import systems
from tests.harness.runner import clean_environment


def empty_environment(folder):
    """Makes a virtual environment with nothing in it. Returns its interpreter and its site-packages."""
    venv.create(folder, symlinks=not systems.WINDOWS)
    return interpreter_in(folder), next(Path(folder).glob("[Ll]ib/**/site-packages"))


def lend(name, site):
    """Makes a package of this environment importable from the folder `site`."""
    # A copy, since only an administrator may make links on Windows.
    shutil.copytree(Path(importlib.util.find_spec(name).origin).parent, site / name)


def lend_our_dependencies(site):
    for_windows = ["colorama", "win32_setctime"] * systems.WINDOWS
    for name in ("wrapt", "loguru", *["tomli"] * (sys.version_info < (3, 11)), *for_windows):
        lend(name, site)


def pip(*arguments):
    done = subprocess.run(
        [sys.executable, "-m", "pip", "--disable-pip-version-check", *map(str, arguments)],
        env=clean_environment(),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
