"""--memory on releases that lack what it needs."""

import pytest

pytestmark = pytest.mark.gpu_build


@pytest.mark.parametrize(("name", "needed"), [("torch", "torch 2.2"), ("paddle", "Paddle 2.5")])
def test_it_says_so_in_one_line_and_the_program_runs(run, name, needed):
    program = f"import {name}\nprint({name}.ones([3]).cuda().sum().item())"
    outcome = run(
        program, options=["--memory", "--quiet"], venv=f"old-{name}", gpu=True, env={"FAKE_GPU_DRIVER_ONLY": 1}
    )
    (line,) = [line for line in outcome.ok().stderr.splitlines() if line.startswith("forcecpu: ")]
    assert f"--memory needs {needed} or later" in line
    assert (outcome.stdout, outcome.of_kind("memory"), outcome.gpu_contacts) == ("3.0\n", [], [])
