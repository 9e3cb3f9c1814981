"""CTranslate2 has a CUDA runtime of its own. Half-precision compute types become their float32 counterparts."""

from __future__ import annotations

from typing import Any

from ..rules.vocabulary import Argument, Rule, along, to_cpu

NAME = "CTranslate2"
FRAMEWORK = "ctranslate2"
TESTED = {"ctranslate2": ["4.9.4"]}


def _in_float32(kind: Any) -> Any:
    is_half = isinstance(kind, str) and kind.endswith("float16")
    return kind.replace("bfloat16", "float32").replace("float16", "float32") if is_half else kind


ARGUMENTS = {
    "device": to_cpu,
    "device_index": along(0),
    "compute_type": Argument("has `float16` and `bfloat16` replaced by `float32`", becomes=_in_float32),
    "flash_attention": along(False),
    "tensor_parallel": along(False),
}

RULES = [
    *(Rule(f"ctranslate2:{name}", ARGUMENTS) for name in ("Translator", "Generator", "Encoder")),
    *(Rule(f"ctranslate2.models:{name}", ARGUMENTS) for name in ("Whisper", "Wav2Vec2", "Wav2Vec2Bert")),
]
