"""Windows' own builds of torch and Paddle."""

import pytest

from tests.cases.test_fresh import CASES, name
from tests.harness.runner import ROOT

pytestmark = pytest.mark.framework

MARKS = {"torch_loader_fork_workers": pytest.mark.posix("fork")}
HALF_MODEL = """
    import numpy, paddle, pathlib
    from paddle import inference
    paddle.set_device("gpu")

    class Net(paddle.nn.Layer):
        def __init__(self):
            super().__init__()
            three = paddle.nn.initializer.Constant(3)
            self.weight = self.create_parameter([2, 1], dtype="float16", default_initializer=three)

        def forward(self, x):
            return paddle.matmul(x.astype("float16"), self.weight).astype("float32")

    paddle.jit.save(Net(), "net", input_spec=[paddle.static.InputSpec([None, 2])])
    config = inference.Config("net.json" if pathlib.Path("net.json").exists() else "net.pdmodel", "net.pdiparams")
    config.enable_use_gpu(100, 0)
    predictor = inference.create_predictor(config)
    predictor.get_input_handle(predictor.get_input_names()[0]).copy_from_cpu(numpy.array([[1, 2]], "float32"))
    predictor.run()
    print(predictor.get_output_handle(predictor.get_output_names()[0]).copy_to_cpu().tolist())
"""


def test_the_doctor(run):
    outcome = run.python("-m", "forcecpu", "--doctor").ok()
    assert "Protection holds" in outcome.stdout and "not installed" not in outcome.stdout


def test_the_example(run):
    example = ROOT / "examples" / "embedded_detector.py"
    assert run.bare(example, "--use_gpu=False").status == 1
    for mode in ("redirect", "follow"):
        outcome = run(example, "--use_gpu=False", options=["--mode", mode]).ok()
        assert outcome.stdout.endswith("scores: [0.5, 0.5, 0.5]\n")
        assert any(record["bytes"] == 16 * 2**20 for record in outcome.records)


@pytest.mark.parametrize("user", ["john", "张三", "José 😀"])
def test_a_half_precision_model_whatever_the_users_name(run, user):
    """Its float32 copy goes to TEMP, which is in the user's home."""
    (run.folder / user).mkdir()
    outcome = run(HALF_MODEL, env=dict.fromkeys(("TMPDIR", "TEMP", "TMP"), run.folder / user))
    assert outcome.ok().stdout.endswith("[[9.0]]\n")


def test_paddles_launcher_counts_the_gpus_that_the_user_listed(run):
    program = """
        import sys
        from paddle.distributed.launch.context import Context
        sys.argv[1:] = ["train.py"]
        print(Context().node.device.labels)
    """
    assert run(program, env={"CUDA_VISIBLE_DEVICES": "2,3 "}).ok().stdout.endswith("['2', '3']\n")


@pytest.mark.parametrize("case", [pytest.param(case, marks=MARKS.get(case.stem, ())) for case in CASES], ids=name)
def test_a_case(run, case):
    assert "could not patch" not in run(case).ok().stderr
