"""The fixtures for tests that start fresh processes. Tests that fork from a warm parent are harness/forking.py's."""

import os

import pytest

pytest.register_assert_rewrite("tests.harness", "tests.paddle.helpers")

from tests.harness import systems  # noqa: E402
from tests.harness.runner import ROOT, QuickRunner, Runner  # noqa: E402

pytest_plugins = ["tests.harness.forking"]
# They are no part of the quick tests, and run only where their folder is named.
collect_ignore = ["windows"]

# Importing the package must not switch it on in pytest's own process.
os.environ["FORCECPU"] = "0"


@pytest.hookimpl(tryfirst=True, optionalhook=True)
def pytest_xdist_auto_num_workers(config):
    """For a test or two, starting workers costs more than they save."""
    return 0 if config.option.keyword or any("::" in argument for argument in config.args) else None


def pytest_runtest_setup(item):
    # A release's tests are never edited, so this one cannot carry the marker.
    is_spelled_for_posix = item.name.endswith("--log-absent/gpu.jsonl]")
    needs = [marker.args[0] for marker in item.iter_markers("posix")] + ["its paths"] * is_spelled_for_posix
    if needs and systems.WINDOWS:
        pytest.skip(f"needs POSIX for {needs[0]}")


@pytest.fixture
def run(request, tmp_path):
    """Runs programs with this interpreter, or in a test marked `framework` with that of the CPU builds."""
    markers = {marker.name for marker in request.node.iter_markers()}
    if markers.isdisjoint({"framework", "gpu_build", "library", "packaging", "heavy"}):
        return QuickRunner(tmp_path)
    return Runner(tmp_path, "cpu" if "framework" in markers else None)


@pytest.fixture
def probe(run):
    """Lets the test's programs import harness/probe.py, as in `from probe import upload, sees_gpu`."""
    return run.write("probe.py", (ROOT / "tests" / "harness" / "probe.py").read_text())
