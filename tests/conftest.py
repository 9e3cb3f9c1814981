"""Every test of behaviour runs a real program in a process of its own, through the `run` fixture."""

import os
import subprocess

import pytest

from tests.plumbing import probe  # noqa: F401
from tests.support import FAKE_GPU, Runner

# Tests that import the package must not have it switched on in pytest's own process.
os.environ["FORCECPU"] = "0"


@pytest.fixture(scope="session")
def fake_gpu_lib(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fake_gpu")
    subprocess.run(["sh", FAKE_GPU / "build.sh"], env={**os.environ, "FAKE_GPU_LIB": str(folder)}, check=True)
    return folder


@pytest.fixture
def run(tmp_path, fake_gpu_lib):
    return Runner(tmp_path, fake_gpu_lib)
