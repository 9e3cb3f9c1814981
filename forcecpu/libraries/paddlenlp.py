"""A Taskflow takes GPU 0 unless told otherwise. It ignores `precision="int8"` on a GPU, but would not on a CPU."""

from ..rules.vocabulary import Rule, along, device

NAME = "PaddleNLP"
FRAMEWORK = "paddle"
TESTED = {"paddlenlp": ["2.8.1"]}
RULES = [Rule("paddlenlp:Taskflow", device_id=device(-1), precision=along("fp32", "fp16", "int8"))]
