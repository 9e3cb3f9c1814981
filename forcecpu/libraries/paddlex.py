"""Told "cpu", PaddleX itself knows which of its models must not use oneDNN."""

from ..rules.vocabulary import Rule, needs_gpu, to_cpu

NAME = "PaddleX"
FRAMEWORK = "paddle"
TESTED = {"paddlex": ["3.7.2"]}

_RUN_MODES = dict.fromkeys(
    ("pp_option.run_mode", "engine_config.run_mode", "engine_config.paddle_static.run_mode"),
    needs_gpu("paddle", "trt_", "paddle_fp16"),
)

RULES = [
    Rule(f"paddlex:{name}", {"device": to_cpu, **_RUN_MODES})
    for name in ("create_model", "create_pipeline", "create_predictor")
]
