import json
from pathlib import Path

import pytest

from tests.harness import gpu
from tests.harness.runner import Runner

PROGRAMS = Path(__file__).with_name("programs")


@pytest.fixture(scope="module")
def checks(tmp_path_factory):
    """Runs a program of checks on the fake GPU that computes. Gives each check's status, stderr and records."""
    runner = Runner(tmp_path_factory.mktemp("checks"))

    def run(program, *names, options=None):
        venv = f"{program.partition('_')[0]}-gpu"
        how = {"venv": venv, "gpu": True, "env": dict(gpu.COMPUTING)}
        if options is None:
            how["env"]["FORCECPU"] = "0"
            outcome = runner.bare(PROGRAMS / f"{program}.py", *names, **how)
        else:
            outcome = runner(PROGRAMS / f"{program}.py", *names, options=options, **how)
        results = json.loads(outcome.ok().stdout.splitlines()[-1])
        for result in results.values():
            result["ours"] = [line for line in result["stderr"].splitlines() if line.startswith("forcecpu: ")]
            result["records"] = [record for record in outcome.records if record["pid"] == result["pid"]]
        return results

    return run
