"""What happened in a suite's parent process, while it imported the framework and the test files."""

import ctypes
import os
from pathlib import Path

import pytest

from tests.harness import gpu

# Read at import: each test is then given a log of its own.
LOG = os.environ.get(gpu.LOG_VARIABLE)


@pytest.fixture
def parent(pytestconfig):
    return pytestconfig.pluginmanager.get_plugin("warm_parent")


def test_every_patch_applies(parent):
    assert "could not patch" not in parent.start_up_output


def test_no_test_file_asks_for_the_gpu_as_it_is_imported(parent):
    """Or the other files' tests would not start with the GPU unused."""
    assert [attempt for attempt in parent.attempts if attempt.kind not in ("query", "default")] == []


def test_the_gpu_is_never_seen_or_after_a_late_start_never_used(parent):
    events = Path(LOG).read_text().splitlines()
    if parent.suite.late:
        assert gpu.contacts(events) and gpu.uses(events) == []
    else:
        assert gpu.contacts(events) == []
    # This build starts the driver as it is imported.
    assert events or parent.suite.venv != "paddle-gpu"


def test_the_control_reaches_the_fake_driver(parent):
    """An empty log proves nothing unless the driver is there."""
    is_visible = ctypes.CDLL("libcuda.so.1").cuInit(0) == 0
    assert is_visible == parent.suite.late
    assert " init " in Path(LOG).read_text() + read_if_there(Path(os.environ[gpu.LOG_VARIABLE]))


def read_if_there(path):
    return path.read_text() if path.exists() else ""
