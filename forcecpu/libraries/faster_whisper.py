"""faster-whisper passes these arguments on to CTranslate2."""

from ..rules.vocabulary import Rule
from .ctranslate2 import ARGUMENTS

NAME = "faster-whisper"
FRAMEWORK = "ctranslate2"
TESTED = {"faster-whisper": ["1.2.1"]}
RULES = [Rule("faster_whisper:WhisperModel", ARGUMENTS)]
