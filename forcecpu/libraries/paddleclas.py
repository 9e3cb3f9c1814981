"""PaddleClas asserts that half precision comes with TensorRT, so the two are switched off together."""

from ..rules.vocabulary import Rule, along, flag

NAME = "PaddleClas"
FRAMEWORK = "paddle"
TESTED = {"paddleclas": ["2.6.0"]}
RULES = [Rule("paddleclas:PaddleClas", use_gpu=flag(), use_tensorrt=along(False), use_fp16=along(False))]
