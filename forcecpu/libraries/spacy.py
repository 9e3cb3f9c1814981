"""spaCy reaches the GPU through CuPy, which is never started."""

from __future__ import annotations

import sys

from ..rules.vocabulary import AUTO, GPU, Replacement

NAME = "spaCy"
FRAMEWORK = "spacy"
TESTED = {"spacy": ["3.8.21"]}
RULES = [
    Replacement("spacy:require_gpu", lambda *call: sys.modules["spacy"].require_cpu(), "calls `require_cpu`", says=GPU),
    Replacement("spacy:prefer_gpu", lambda *call: False, "returns `False`", says=AUTO),
]
