"""Whisper's transfers go through torch, and are logged there."""

from ..rules.vocabulary import Rule, device

NAME = "Whisper"
FRAMEWORK = "torch"
TESTED = {"openai-whisper": ["20250625"]}
RULES = [Rule("whisper:load_model", device=device())]
