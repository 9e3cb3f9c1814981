"""Small environments for the tests of installation and start-up."""

import importlib.util
import subprocess
import sys
import venv
from pathlib import Path

from tests.harness.runner import clean_environment


def empty_environment(folder):
    """Makes a virtual environment with nothing in it. Returns its interpreter and its site-packages."""
    venv.create(folder, symlinks=True)
    return folder / "bin" / "python", next(Path(folder).glob("lib/*/site-packages"))


def lend(name, site):
    """Makes a package of this environment importable from the folder `site`."""
    (site / name).symlink_to(Path(importlib.util.find_spec(name).origin).parent)


def pip(*arguments):
    done = subprocess.run(
        [sys.executable, "-m", "pip", "--disable-pip-version-check", *map(str, arguments)],
        env=clean_environment(),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
