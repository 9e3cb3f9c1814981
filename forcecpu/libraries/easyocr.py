"""On its CPU path EasyOCR quantises the recogniser to int8, which a GPU run does not, so that path is avoided."""

from __future__ import annotations

from typing import Any

from ..rules.vocabulary import GPU, Argument, Rule, along, read_device

NAME = "EasyOCR"
FRAMEWORK = "torch"
TESTED = {"easyocr": ["1.7.2"]}


def _named(gpu: Any) -> Any:
    return "cuda" if gpu is True else gpu


RULES = [
    Rule(
        "easyocr:Reader",
        gpu=Argument('`True` becomes `"cuda"`, for torch to redirect', read_device, _named, when=(GPU,), follows=True),
        quantize=along(False),
    )
]
