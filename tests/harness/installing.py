"""For tests of everything round the frameworks, which need not pay for importing one."""

import subprocess
import sys
import venv
from pathlib import Path

import pytest

from tests.support import clean_environment, python

# Neither function imports forcecpu, which would switch it on.
PROBE = '''
import sys

def upload(nbytes=8, kind="allocation", api="Tensor.cuda", device="cuda:0"):
    """Does what a framework's wrapper does. True means that the work stays on the CPU."""
    policy = sys.modules.get("forcecpu.accounting.policy")
    return policy is not None and policy.request(kind, "torch", api, device, nbytes)

def sees_gpu():
    import ctypes
    return ctypes.CDLL("libcuda.so.1").cuInit(0) == 0
'''


@pytest.fixture
def probe(run):
    """Lets the test's programs `from probe import upload, sees_gpu`."""
    return run.write("probe.py", PROBE)


def command():
    return python("cpu").with_name("forcecpu")


def empty_environment(folder):
    """Makes a virtual environment with nothing in it. Returns its interpreter and its site-packages."""
    venv.create(folder, symlinks=True)
    return folder / "bin" / "python", next(Path(folder).glob("lib/*/site-packages"))


def pip(*arguments):
    done = subprocess.run(
        [sys.executable, "-m", "pip", "--disable-pip-version-check", *map(str, arguments)],
        env=clean_environment(),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr


def assert_refused(outcome, *words):
    """Bad input: one line that names the cause, a failing status, and no program run."""
    assert (outcome.stdout, outcome.stderr.count("\n")) == ("", 1), outcome.stderr
    assert outcome.status != 0
    assert outcome.stderr.startswith("forcecpu: ")
    for word in words:
        assert word in outcome.stderr
