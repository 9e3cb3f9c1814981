"""The diagnosis, strict defaults and the hints, as a Paddle program's stderr shows them."""

import re

import pytest


@pytest.mark.gpu_build
def test_the_builds_default_fails_strict_defaults_until_the_cpu_is_chosen(run):
    program = """
        import paddle
        try:
            paddle.nn.Linear(4, 4)
        except RuntimeError as error:
            print(error)
        paddle.set_device("cpu")
        print(paddle.nn.Linear(4, 4).weight.shape)
    """
    outcome = run(program, options=["--strict-defaults"], venv="paddle-gpu", gpu=True)
    refusal, shape = outcome.stdout.splitlines()
    assert re.match(r"paddle.nn.Linear would have used gpu:0 by default at \S+program.py:3, ", refusal)
    assert (shape, outcome.status, outcome.gpu_contacts) == ("[4, 4]", 1, [])
    assert 'fix: call paddle.set_device("cpu") before that line' in outcome.stderr


@pytest.mark.gpu_build
def test_a_full_gpu_is_told_of_redirect_mode(run):
    outcome = run("import paddle\npaddle.empty([1 << 30])", options=["--mode", "audit"], venv="paddle-gpu", gpu=True)
    assert any(" oom " in event for event in outcome.gpu_uses)
    assert "forcecpu: hint: the GPU is out of memory, and audit mode only logs; --mode redirect" in outcome.stderr


@pytest.mark.framework
@pytest.mark.parametrize(
    ("test", "api", "answer"),
    [("is_compiled_with_cuda()", "is_compiled_with_cuda", False), ("get_device() != 'cpu'", "get_device", "cpu")],
)
def test_a_cpu_branch_that_fails_is_told_what_to_try(run, test, api, answer):
    program = f"""
        import paddle
        def fast_path(x):
            return x.cuda().sum()
        def slow_path(x):
            return x.reshape([3])
        x = paddle.ones([2])
        print(fast_path(x) if paddle.{test} else slow_path(x))
    """
    outcome = run(program)
    assert re.search(rf"forcecpu: hint: .*{api} answered {answer} .* --pretend always", outcome.stderr)
    assert [(record["answer"], record["pretended"]) for record in outcome.of_kind("query")] == [(answer, False)]
