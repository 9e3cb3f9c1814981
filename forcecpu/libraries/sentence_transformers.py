"""The transfers of Sentence Transformers go through torch, and are logged there."""

from ..rules.vocabulary import Rule, device

NAME = "Sentence Transformers"
FRAMEWORK = "torch"
TESTED = {"sentence-transformers": ["6.3.0"]}
RULES = [
    Rule(f"sentence_transformers:{name}", device=device())
    for name in ("SentenceTransformer", "CrossEncoder", "SparseEncoder")
]
