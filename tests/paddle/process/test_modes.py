"""Audit, follow and a late start, on the GPU build with the GPU in sight."""

import pytest

pytestmark = pytest.mark.gpu_build

PROGRAM = """
    import numpy as np
    import paddle

    paddle.to_tensor(np.ones(3, "float32"))
    paddle.set_device("gpu:0")
    paddle.nn.Linear(2, 4, weight_attr=paddle.nn.initializer.Constant(1.0))
    print(paddle.to_tensor([1.0, 2.0], place="cpu").cuda().place)
"""


def without_time(records):
    return [{key: record[key] for key in ("kind", "api", "bytes", "file", "line")} for record in records]


def test_audit_logs_what_redirect_logs_and_changes_nothing(run):
    audited = run(PROGRAM, options=["--mode", "audit"], venv="paddle-gpu", gpu=True).ok()
    redirected = run(PROGRAM, venv="paddle-gpu", gpu=True).ok()

    assert (audited.stdout, redirected.stdout) == ("Place(gpu:0)\n", "Place(cpu)\n")
    assert audited.gpu_uses and not redirected.gpu_contacts
    assert without_time(audited.records) == without_time(redirected.records)
    assert [record["bytes"] for record in audited.records] == [None, 12, None, 32, 16, 8]
    assert {record["action"] for record in audited.records} == {"allowed"}


def test_audit_logs_the_allocation_that_the_gpu_refuses(run):
    outcome = run("import paddle; paddle.zeros([2**30])", options=["--mode", "audit"], venv="paddle-gpu", gpu=True)
    assert outcome.status != 0 and "Out of memory" in outcome.stderr
    assert [(record["api"], record["bytes"]) for record in outcome.of_kind("allocation")] == [("paddle.zeros", 2**32)]


def test_strict_lets_the_builds_own_default_pass(run):
    program = "import paddle; print(paddle.nn.Linear(2, 2)(paddle.ones([2])).place)"
    outcome = run(program, options=["--mode", "strict"], venv="paddle-gpu", gpu=True).ok()
    assert outcome.stdout == "Place(cpu)\n"
    assert outcome.of_kind("default") and {record["action"] for record in outcome.records} == {"redirected"}


def test_static_mode_cannot_bring_the_gpu_back_after_a_late_start(run):
    program = """
        import paddle
        paddle.set_device("cpu")
        import forcecpu
        paddle.enable_static()
        paddle.disable_static()
        print(paddle.ones([1]).place, forcecpu.attempts()[0].kind)
    """
    outcome = run.bare(program, venv="paddle-gpu", gpu=True).ok()
    assert outcome.stdout == "Place(cpu) default\n" and not outcome.gpu_uses


def test_switching_on_and_off_in_mid_run(run):
    program = """
        import os
        import paddle

        def gpu_events():
            with open(os.environ["FAKE_GPU_LOG"]) as log:
                return log.read()

        earlier, real_place = paddle.to_tensor([1.0, 2.0]), paddle.CUDAPlace(0)
        before = gpu_events()
        import forcecpu

        assert earlier.cuda() is earlier and earlier.cpu().tolist() == [1.0, 2.0]
        paddle.disable_static(real_place)
        big = [paddle.ones([2**24]), paddle.to_tensor([0.0] * 2**20, place=real_place)]
        assert all(tensor.place.is_cpu_place() for tensor in big)
        paddle.enable_static()
        assert str(paddle.static.Executor().place) == "Place(cpu)"
        paddle.disable_static()
        assert gpu_events() == before
        forcecpu.disable()
        print(paddle.get_device(), paddle.to_tensor([1.0]).place, paddle.CUDAPlace(0))
    """
    assert run.bare(program, venv="paddle-gpu", gpu=True).ok().stdout == "gpu:0 Place(gpu:0) Place(gpu:0)\n"
