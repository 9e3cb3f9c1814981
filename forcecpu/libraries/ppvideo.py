"""`--use_gpu` reaches the action model alone. The AVA helper builds a PaddleDetection trainer of its own."""

from ..rules.vocabulary import Rule, along, flag
from ._default_device import OnPaddleDefault

NAME = "PaddleVideo"
FRAMEWORK = "paddle"
TESTED = {"ppvideo": ["2.3.1"]}
# The wheel imports its own modules a second time as `tools`, which is also their name in the repository.
RULES = [
    *(
        Rule(f"{package}.wheel:PaddleVideo", use_gpu=flag(), use_tensorrt=along(False), use_fp16=along(False))
        for package in ("ppvideo.tools", "tools")
    ),
    *(OnPaddleDefault(f"{package}.ava_predict:detection_inference") for package in ("ppvideo.tools", "tools")),
]
