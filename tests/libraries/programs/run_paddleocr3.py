from harness import GPU, answer, finish, pick

# isort: split
import json
from pathlib import Path

import paddle_models
import paddlex
from paddleocr import PaddleOCR, TextDetection
from paddlex.inference import PaddlePredictorOption

DETECTOR, RECOGNISER = "PP-OCRv5_mobile_det", "PP-OCRv5_mobile_rec"


def describe(folder, name, steps, last):
    config = {"Global": {"model_name": name}, "PreProcess": {"transform_ops": steps}, "PostProcess": last}
    Path(folder, "inference.yml").write_text(json.dumps(config))


if not GPU:
    decode = {"DecodeImage": {"channel_first": False, "img_mode": "BGR"}}
    normalise = {"NormalizeImage": {"mean": [0.5] * 3, "std": [0.25] * 3, "order": "hwc", "scale": "1./255."}}
    steps = [decode, {"DetResizeForTest": {"resize_long": 160}}, normalise, {"ToCHWImage": None}]
    paddle_models.export(paddle_models.TextDetector, "det/inference")
    describe("det", DETECTOR, steps, {"name": "DBPostProcess", "thresh": 0.3, "box_thresh": 0.6, "unclip_ratio": 1.5})
    paddle_models.export(lambda: paddle_models.TextRecogniser(5), "rec/inference", (None, 3, 48, None))
    steps = [decode, {"RecResizeImg": {"image_shape": [3, 48, 320]}}]
    describe("rec", RECOGNISER, steps, {"name": "CTCLabelDecode", "character_dict": ["a", "b", "c"]})

page = paddle_models.page()
models = {"text_detection_model_name": DETECTOR, "text_detection_model_dir": "det", "text_recognition_model_dir": "rec"}
models.update(text_recognition_model_name=RECOGNISER, use_textline_orientation=False)
models.update(use_doc_orientation_classify=False, use_doc_unwarping=False)
# Without forcecpu, this detector runs on a CPU only with oneDNN off.
on_cpu = {"device": "cpu", "enable_mkldnn": False}


def read(pipeline):
    [result] = pipeline.predict(page)
    assert len(result["rec_texts"]) == 2
    return [result["rec_texts"], result["rec_scores"], result["rec_boxes"]]


def detect(model):
    [result] = model.predict(page)
    assert len(result["dt_polys"]) == 2
    return [result["dt_polys"], result["dt_scores"]]


for name, options in {
    "gpu": {"device": "gpu:0"},
    "default": {},
    "two gpus": {"device": "gpu:0,1", "enable_mkldnn": False},
    "tensorrt": {"device": "gpu", "use_tensorrt": True, "precision": "fp16"},
}.items():
    ocr = PaddleOCR(**models, **pick(options, on_cpu))
    answer(name, read(ocr))

options = pick({"device": "gpu"}, on_cpu)
answer("part", detect(TextDetection(model_name=DETECTOR, model_dir="det", **options)))

option, config = PaddlePredictorOption(run_mode="trt_fp16"), {"run_mode": "trt_fp16"}
on_cpu = {"device": "cpu", "engine_config": {"paddle_static": {"run_mode": "paddle"}}}
for name, options in {"plain": {}, "option": {"pp_option": option}, "config": {"engine_config": config}}.items():
    options = pick(dict(device="gpu:0", **options), on_cpu)
    answer(name, detect(paddlex.create_model(DETECTOR, "det", **options)))
assert option.run_mode == config["run_mode"] == "trt_fp16"

ocr.export_paddlex_config_to_yaml("ocr.yaml")
options = pick({"device": "gpu"}, on_cpu)
answer("pipeline", read(paddlex.create_pipeline("ocr.yaml", **options)))
finish("paddleocr", "paddlex")
