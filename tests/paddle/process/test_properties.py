"""Generated programs, partly run in a second thread, give what a model of a host and two GPUs gives."""

import json
from pathlib import Path

import pytest
from hypothesis import HealthCheck, Phase, given, seed, settings
from hypothesis import strategies as st

pytestmark = [pytest.mark.gpu_build, pytest.mark.xdist_group("paddle_properties")]

STEPS = ("new", "new on", "default", "cuda", "cuda(1)", "cpu", "to", "pin", "beside", "like", "deepcopy", "view", "row")
STEPS += ("detach", "double", "sum", "layer", "weight", "move layer", "add_", "scale_", "set", "draw")
STEPS += ("branch", "name")
operands = st.integers(0, 7)
sequences = st.lists(st.tuples(st.sampled_from(STEPS), operands, operands, st.booleans()), min_size=6, max_size=24)


@pytest.fixture(scope="module")
def programs():
    """Drawn here and played in one process, because the GPU build's environment has no hypothesis."""
    drawn = []

    @seed(7)
    @settings(
        max_examples=300, database=None, deadline=None, phases=[Phase.generate], suppress_health_check=HealthCheck
    )
    @given(st.sampled_from(["cpu", "gpu:0", "gpu:1"]), sequences)
    def draw(default, steps):
        drawn.append((default, steps))

    draw()
    return drawn


@pytest.mark.parametrize("venv", ["cpu", "paddle-gpu"])
@pytest.mark.parametrize("first_default", ["cpu", "gpu"])
def test_the_values_are_the_models(run, programs, venv, first_default):
    player = Path(__file__).with_name("programs") / "three_memories.py"
    command = ("-m", "forcecpu", "--quiet", player, first_default)
    outcome = run.python(*command, venv=venv, gpu=True, stdin=json.dumps(programs)).ok()
    assert outcome.stdout == f"{len(programs)} sequences agree\n"
    assert not outcome.gpu_contacts
