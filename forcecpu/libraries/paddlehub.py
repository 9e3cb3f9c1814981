"""PaddleHub's modules refuse `use_gpu=True` unless `CUDA_VISIBLE_DEVICES` starts with a digit."""

from ..rules.vocabulary import Loader, Rule, device, flag

NAME = "PaddleHub"
FRAMEWORK = "paddle"
TESTED = {"paddlehub": ["2.4.0"]}
RULES = [
    Loader(
        "paddlehub:Module.load",
        use_gpu=flag(False, unset=None),
        use_cuda=flag(False, unset=None),
        use_device=device("cpu", unset=None),
    ),
    Rule("paddlehub:Trainer", use_gpu=flag()),
]
