"""The path at which release 0.1.0's manual gave the vocabulary of rules."""

from ..rules.vocabulary import *  # noqa: F403
