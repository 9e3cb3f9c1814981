"""The stand-ins' numbers. The checks in checks/ share one process, which has torchvision and the fake card."""

import json
import re
from pathlib import Path

import pytest

from tests.support import Runner

pytestmark = pytest.mark.xdist_group("kernels")

CHECKS = Path(__file__).parent / "checks"
NAMES = [
    f"{file.stem}.{name}"
    for file in sorted(CHECKS.glob("*.py"))
    for name in re.findall(r"^def (check_\w+)", file.read_text(), re.MULTILINE)
]


@pytest.fixture(scope="module")
def outcome(tmp_path_factory, fake_gpu_lib):
    run = Runner(tmp_path_factory.mktemp("checks"), fake_gpu_lib)
    # Empty packages: the extensions that belong in them were never compiled.
    for package in ("dcn", "model", "ops", "psroialign/PSROIAlign/model"):
        run.write(f"{package}/__init__.py", "")
    return run(CHECKS / "main.py", *NAMES, venv="torch-gpu", card=True, env={"PYTHONPATH": run.folder}).ok()


@pytest.mark.parametrize("name", NAMES)
def test_check(outcome, name):
    failure = json.loads(outcome.stdout)[name]
    assert failure is None, failure


def test_the_card_is_left_alone(outcome):
    assert outcome.card_contacts == []


def test_each_call_is_logged_at_the_callers_line(outcome):
    records = [record for record in outcome.of_kind("kernel") if record["api"] == "model._C.nms"]
    assert records
    for record in records:
        assert "_C.nms(" in Path(record["file"]).read_text().splitlines()[record["line"] - 1]
        assert (record["framework"], record["device"], record["action"]) == ("torch", "cuda", "redirected")
