"""PaddleVideo's action recogniser, whose embedded detector ignores --use_gpu=False, on the GPU build."""

import functools
import json
import re
import shutil
from pathlib import Path

import pytest

from tests.harness import gpu as fake_gpu
from tests.harness.runner import Runner

pytestmark = [pytest.mark.gpu_build, pytest.mark.library, pytest.mark.xdist_group("video_action")]

PROGRAM = Path(__file__).with_name("programs") / "video_action"
CULPRIT = 'for clip in helper.preprocess("clip.mp4"):'
LINE = (PROGRAM / "predict.py").read_text().splitlines().index(CULPRIT) + 1
# A model of the program's own, and so much else that the detector's 80 MiB do not fit.
CROWD = """\
import paddle, paddle_kernels
paddle_kernels.install()
other = paddle.nn.Linear(2, 1, paddle.nn.initializer.Constant(2))
ballast = paddle.empty([(paddle.base.core.gpu_memory_available() - 30 * 2**20) // 4])
"""
CROWD_IS_STILL_THERE = """
result = other(paddle.ones([2]))
assert other.weight.place.is_gpu_place() and result.place.is_gpu_place() and result.tolist() == [4]
"""


@pytest.fixture(scope="module")
def predict(tmp_path_factory):
    folder = tmp_path_factory.mktemp("video_action")
    shutil.copytree(PROGRAM, folder, dirs_exist_ok=True)
    runner = Runner(folder)
    source = (folder / "predict.py").read_text()
    for name, line in (("early", "import argparse\n"), ("late", "from tools.utils import build_inference_helper\n")):
        assert line in source
        runner.write(f"{name}.py", source.replace(line, f"{line}import forcecpu\n"))

    runner.write("fixed.py", source.replace(CULPRIT, f'import paddle\npaddle.set_device("cpu")\n{CULPRIT}'))

    runner.write("crowded.py", source.replace(CULPRIT, CROWD + CULPRIT) + CROWD_IS_STILL_THERE)

    @functools.lru_cache(maxsize=None)
    def run(*arguments, gpu=True, **variables):
        log = folder / "log.jsonl"
        log.unlink(missing_ok=True)
        # ppdet finds its config under HOME, and would download it otherwise.
        environ = {"HOME": folder, "FORCECPU_LOG": log, **variables}
        return runner.python(*arguments, venv="paddle-gpu", gpu=gpu, env=environ, log=log)

    run("make_inputs.py", gpu=False, CUDA_VISIBLE_DEVICES="-1").ok()
    return run


@pytest.fixture(scope="module")
def on_a_cpu(predict):
    return checksum(predict("predict.py", "--use_gpu=False", gpu=False, CUDA_VISIBLE_DEVICES="-1").ok())


def checksum(outcome):
    return re.search(r"^clips 3 checksum [\d.]+$", outcome.stdout, re.MULTILINE)[0]


def test_bare_it_touches_the_gpu_in_spite_of_the_flag(predict):
    events = predict("predict.py", "--use_gpu=False").gpu_uses
    assert any(" context " in event for event in events)
    assert any(" alloc " in event for event in events)


@pytest.mark.parametrize(
    ("arguments", "variables"),
    [
        pytest.param(["-m", "forcecpu", "predict.py", "--use_gpu=False"], {}, id="runner"),
        pytest.param(["-m", "forcecpu", "predict.py"], {}, id="runner with the flag left on"),
        pytest.param(["early.py", "--use_gpu=False"], {}, id="import before Paddle"),
        pytest.param(["late.py", "--use_gpu=False"], {}, id="import after Paddle"),
        pytest.param(["predict.py", "--use_gpu=False"], {"FORCECPU": "1"}, id="FORCECPU=1"),
        pytest.param(["predict.py", "--use_gpu=False"], {"FORCECPU": "follow"}, id="FORCECPU=follow"),
    ],
)
def test_it_gives_the_cpus_answer_and_leaves_the_gpu_alone(predict, on_a_cpu, arguments, variables):
    outcome = predict(*arguments, **variables).ok()

    assert checksum(outcome) == on_a_cpu
    # A late import cannot keep the driver from seeing the GPU, only from using it.
    assert (outcome.gpu_uses if arguments[0] == "late.py" else outcome.gpu_contacts) == []
    (trainer,) = [record for record in outcome.of_kind("constructor") if "Trainer" in record["api"]]
    assert trainer["file"].endswith("ava_predict.py")
    weights = [record for record in outcome.of_kind("allocation") if trainer["api"] in record["inside"]]
    assert sum(record["bytes"] for record in weights) > 40 * 2**20


def assert_diagnosis(lines):
    headline, place, source, fix, *effects = (line.strip() for line in lines)
    assert re.fullmatch(r"1\. ppdet.engine.Trainer took Paddle's default device.*: \d+ attempts, 8\d.\d MiB", headline)
    assert re.fullmatch(rf"at ppvideo/tools/ava_predict.py:\d+, reached from /\S+/predict.py:{LINE}", place)
    assert (source, fix) == (f"| {CULPRIT}", 'fix: call paddle.set_device("cpu") before that line')
    assert all(effect.startswith("led to ") for effect in effects)


def test_the_closing_lines_and_the_report_give_one_cause_the_users_line_and_the_fix(predict, run):
    outcome = predict("-m", "forcecpu", "predict.py", "--use_gpu=False").ok()
    ours = re.findall(r"^forcecpu: (.*)", outcome.stderr, re.MULTILINE)
    announcement, heading, *diagnosis = ours
    assert f"/predict.py:{LINE}: " in announcement and "GPU attempts redirected" in heading
    assert_diagnosis(diagnosis)
    assert "asked for" not in "".join(ours)
    (trainer,) = [record for record in outcome.of_kind("constructor") if "Trainer" in record["api"]]
    assert (Path(trainer["caller_file"]).name, trainer["caller_line"]) == ("predict.py", LINE)

    log = "".join(json.dumps(record) + "\n" for record in outcome.records)
    report = run.python("-m", "forcecpu", "--report", "-", stdin=log).ok().stdout
    assert report.split("\n\n")[1].splitlines() == diagnosis


def test_strict_defaults_catch_what_strict_mode_lets_pass(predict, on_a_cpu):
    assert checksum(predict("-m", "forcecpu", "--mode", "strict", "predict.py", "--use_gpu=False").ok()) == on_a_cpu

    outcome = predict("-m", "forcecpu", "--mode", "strict", "--strict-defaults", "predict.py", "--use_gpu=False")
    assert (outcome.status, outcome.gpu_contacts) == (1, [])
    assert re.search(rf"GpuAttemptError: .* by default at .*, reached from /\S+/predict.py:{LINE}, ", outcome.stderr)
    assert outcome.stderr.endswith('fix: call paddle.set_device("cpu") before that line\n')


def test_with_the_fix_made_nothing_is_reported_and_strict_defaults_pass(predict, on_a_cpu):
    outcome = predict("-m", "forcecpu", "--strict-defaults", "fixed.py", "--use_gpu=False").ok()
    assert checksum(outcome) == on_a_cpu
    assert "forcecpu: " not in outcome.stderr
    assert [record for record in outcome.records if record["kind"] != "query"] == []


def test_the_fix_holds_without_forcecpu(predict, on_a_cpu):
    outcome = predict("fixed.py", "--use_gpu=False").ok()
    assert (checksum(outcome), outcome.gpu_uses) == (on_a_cpu, [])


def test_on_a_nearly_full_gpu_the_detector_does_not_fit(predict):
    outcome = predict("crowded.py", "--use_gpu=False", **fake_gpu.COMPUTING)
    assert outcome.status == 1 and "Out of memory error on GPU" in outcome.stderr


@pytest.mark.parametrize("options", [("--only", "ppdet.engine.Trainer"), ("--mode", "fallback")], ids=" ".join)
def test_there_it_runs_on_the_cpu_while_another_model_keeps_the_gpu(predict, on_a_cpu, options):
    outcome = predict("-m", "forcecpu", *options, "crowded.py", "--use_gpu=False", **fake_gpu.COMPUTING).ok()
    assert checksum(outcome) == on_a_cpu
    assert "runs on the CPU" in outcome.stderr
    assert any(" oom " in event for event in outcome.gpu_events) == ("fallback" in options)


def test_memory_names_the_detector_as_the_largest_part(predict, on_a_cpu):
    outcome = predict("-m", "forcecpu", "--memory", "predict.py").ok()
    assert (checksum(outcome), outcome.gpu_contacts) == (on_a_cpu, [])
    peak, detector, recogniser = outcome.of_kind("memory")
    assert (detector["api"], recogniser["api"]) == ("ppdet.engine.Trainer", "paddle.inference.create_predictor")
    assert peak["bytes"] > detector["bytes"] > detector["weights"] > 40 * 2**20
    assert outcome.stderr.endswith(" --only ppdet.engine.Trainer\n")
