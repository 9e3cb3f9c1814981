"""The programs in first_use/: the first request is safe beside threads, interrupts and pickling."""

from pathlib import Path

import pytest

CASES = sorted(Path(__file__).with_name("first_use").glob("*.py"))


@pytest.mark.framework
@pytest.mark.parametrize("case", CASES, ids=lambda case: case.stem)
def test_in_a_fresh_process(run, case):
    assert "could not patch" not in run.python("-m", "forcecpu", case, timeout=300).ok().stderr
