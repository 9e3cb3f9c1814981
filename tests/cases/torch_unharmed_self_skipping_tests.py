"""Tests that skip themselves without a GPU still skip, and a test that expects the error still gets it."""
# ruff: noqa: B011

import subprocess
import sys
import unittest

if __name__ == "__main__":
    sys.exit(
        subprocess.run(
            [sys.executable, "-m", "pytest", "-q", "--tb=no", "-p", "no:cacheprovider", "--forcecpu", "--", __file__]
        ).returncode
    )
import pytest
import torch


def test_inline():
    if not torch.cuda.is_available():
        pytest.skip("no GPU")
    assert False


@pytest.fixture
def gpu():
    if not torch.cuda.is_available():
        pytest.skip("no GPU")


def test_fixture(gpu):
    assert False


@pytest.mark.skipif(torch.cuda.device_count() < 1, reason="no GPU")
def test_count():
    assert False


class Test(unittest.TestCase):
    def test_method(self):
        if not torch.cuda.is_available():
            self.skipTest("no GPU")
        assert False

    def test_raise(self):
        if not torch.cuda.is_available():
            raise unittest.SkipTest("no GPU")
        assert False


def require_gpu():
    if not torch.cuda.is_available():
        raise RuntimeError("no GPU")


def test_error_without_gpu():
    with pytest.raises(RuntimeError):
        require_gpu()
