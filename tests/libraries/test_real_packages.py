"""Each library, asked for the GPU, gives its CPU answer. The programs are programs/run_*.py."""

import json
from pathlib import Path
from typing import NamedTuple

import pytest

from forcecpu import libraries
from scripts.environments import REQUIREMENTS


class Program(NamedTuple):
    venv: str
    constructors: str
    """The ends of the names that must be logged at the program's own lines. With a +, so must bytes inside."""
    uses_gpu: bool = False
    """Whether, without forcecpu, it gets as far as the fake GPU. The others have runtimes that cannot use it."""
    other_versions: tuple = ()
    """Rules for targets, or arguments, that only other versions have."""


_DEPLOYMENT = ("infer.", "python.infer.", "deploy.", "det_infer.")
_OCR_2 = ("paddleocr.PPStructure", "tools.infer")
PROGRAMS_BY_NAME = {
    "ppdet": Program("paddle-gpu", "ppdet.engine.Trainer+ check_gpu check_xpu", True, _DEPLOYMENT),
    "ppvideo": Program("paddle-gpu", "PaddleVideo+", True),
    "paddleocr2": Program("paddle-gpu", "paddleocr.PaddleOCR", True, ("paddleocr.",)),
    "paddleocr3": Program(
        "libraries-paddle", "PaddleOCR+ TextDetection+ create_model+ create_pipeline+", False, _OCR_2
    ),
    "paddleclas": Program("paddle-gpu", "paddleclas.PaddleClas+", True),
    "paddleseg": Program("paddle-gpu", "set_device"),
    "paddlenlp": Program("paddle-gpu", "paddlenlp.Taskflow+", True),
    "paddlehub": Program("paddle-gpu", "paddlehub.Trainer"),
    "pgl": Program("paddle-gpu", "pgl.Graph.tensor+", True),
    "transformers": Program(
        "libraries-torch",
        "AutoModelForSequenceClassification.from_pretrained+ BertModel.from_pretrained+ pipeline+ .TrainingArguments"
        " Seq2SeqTrainingArguments Accelerator dispatch_model+ load_checkpoint_and_dispatch+ cpu_offload load_file+",
        other_versions=("no_cuda",),
    ),
    "sentence_transformers": Program("heavy-torch", "SentenceTransformer+ CrossEncoder+", True),
    "diffusers": Program(
        "heavy-torch", "DDIMPipeline.from_pretrained+ UNet2DModel.from_pretrained+ enable_model_cpu_offload", True
    ),
    "lightning": Program("heavy-torch", "lightning.pytorch.Trainer pytorch_lightning.Trainer Fabric", True),
    "ultralytics": Program("heavy-torch", "Model.predict Model.__call__", True),
    "whisper": Program("heavy-torch", "whisper.load_model+", True),
    "faster_whisper": Program("heavy-torch", "faster_whisper.WhisperModel ctranslate2.models.Whisper"),
    "easyocr": Program("heavy-torch", "easyocr.Reader+", True),
    "spacy": Program("heavy-torch", "spacy.require_gpu spacy.prefer_gpu"),
    "onnxruntime": Program("heavy-torch", "InferenceSession set_providers ortvalue_from_numpy bind_input bind_output"),
    "lightgbm": Program("heavy-tools", "lightgbm.train lightgbm.cv lightgbm.Booster lightgbm.Dataset"),
    "xgboost": Program("heavy-tools", "Booster.set_param"),
}
CASES = [
    pytest.param(name, program, id=name, marks=[pytest.mark.heavy] if program.venv.startswith("heavy-") else [])
    for name, program in PROGRAMS_BY_NAME.items()
]
_ON_THE_CUDA_BUILD = PROGRAMS_BY_NAME["transformers"]._replace(venv="heavy-torch", uses_gpu=True)
CASES.append(pytest.param("transformers", _ON_THE_CUDA_BUILD, id="transformers-cuda", marks=pytest.mark.heavy))


def path_of(name):
    return Path(__file__).with_name("programs") / f"run_{name}.py"


def up_to_rounding(value):
    if isinstance(value, dict):
        return {key: up_to_rounding(item) for key, item in value.items()}
    if isinstance(value, list):
        return [up_to_rounding(item) for item in value]
    return pytest.approx(value, rel=1e-3, abs=1e-5) if isinstance(value, float) else value


@pytest.mark.parametrize(("name", "program"), CASES)
@pytest.mark.library
def test_asked_for_the_gpu_it_gives_its_cpu_answer(run, name, program):
    how = {"venv": program.venv, "env": {"HOME": run.folder}}
    run.bare(path_of(name), "cpu", **how).ok()
    forced = run(path_of(name), "gpu", gpu=True, **how).ok()
    expected, got = (json.loads((run.folder / f"{asked}.json").read_text()) for asked in ("cpu", "gpu"))

    assert expected["answers"]
    assert got["answers"] == up_to_rounding(expected["answers"])
    assert not forced.gpu_contacts
    assert "could not patch" not in forced.stderr
    if program.uses_gpu:
        assert run.bare(path_of(name), "gpu", gpu=True, **how).gpu_uses

    logged = {record["api"] for record in forced.records if record["file"] == str(path_of(name))}
    holding = {api for record in forced.records if record["bytes"] for api in record["inside"]}
    for ending in program.constructors.split():
        assert any(api.endswith(ending.rstrip("+")) for api in logged), ending
        assert not ending.endswith("+") or any(api.endswith(ending[:-1]) for api in holding), ending

    # Loaders call loaders, and the weights count once.
    for record in forced.of_kind("allocation"):
        assert not any(api.endswith(("from_pretrained", ".pipeline")) for api in record["inside"][:-1]), record

    for report in (expected, got):
        assert report["unguarded"] == report["left_behind"] == []
        assert [missing for missing in report["missing"] if not missing.startswith(program.other_versions)] == []


@pytest.mark.library
def test_follow_mode_obeys_the_flag_that_ppdet_ignores(run):
    how = {"venv": "paddle-gpu", "gpu": True, "env": {"HOME": run.folder}}
    assert run.bare(path_of("ppdet"), "cpu", **how).gpu_uses
    followed = run(path_of("ppdet"), "cpu", options=["--mode", "follow"], **how).ok()
    assert not followed.gpu_uses
    assert [record["api"] for record in followed.of_kind("constructor")] == ["ppdet.engine.Trainer"]


def test_every_library_has_a_program_and_its_tested_versions_are_the_pinned_ones():
    sources = [path_of(name).read_text().rpartition("finish(")[2] for name in PROGRAMS_BY_NAME]
    pins = {line for path in REQUIREMENTS.glob("*.txt") for line in path.read_text().split()}
    for file, library in libraries.catalogue().items():
        assert any(f'"{file}"' in source for source in sources), file
        for distribution, versions in library.TESTED.items():
            assert {pin.partition("==")[2] for pin in pins if pin.startswith(f"{distribution}==")} == set(versions)
