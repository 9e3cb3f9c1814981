import importlib

import pytest


@pytest.fixture(autouse=True)
def seeded(pytestconfig):
    # The tests in process/ run where there may be no torch.
    if pytestconfig.getoption("suite"):
        importlib.import_module("torch").manual_seed(0)
