"""Gives draws on a GPU that GPU's random stream.

Dropout takes no generator, so the host's generator is lent the GPU's state for the length of a call.
"""

from __future__ import annotations

import os
import re
import threading
from typing import Any

import torch

from ...common.stubs import Function
from ..core.placement import thread
from ..tensors.generators import default_for

OPERATORS = re.compile(
    r"(rand(n|int|perm)?(_like)?|normal|uniform|random|bernoulli|exponential|geometric|cauchy|log_normal|multinomial"
    r"|poisson|binomial|rrelu(_with_noise)?|_standard_gamma|_sample_dirichlet|\w*dropout)_?"
)
RECURRENT = re.compile(r"lstm|gru|rnn_tanh|rnn_relu")
_get_state, _set_state = torch.Generator.get_state, torch.Generator.set_state
# The host's draws take it too, or they could meet a GPU's state.
_lock = threading.RLock()
_is_lent = False


def has_dropout(args: Any) -> bool:
    """A recurrent layer's rate is its only float, and `train` comes next."""
    return any(type(rate) is float and rate and train for rate, train in zip(args, args[1:]))


def draw(function: Function, /, *args: Any, **kwargs: Any) -> Any:
    global _is_lent
    with _lock:
        if _is_lent or not thread.running or kwargs.get("generator") is not None:
            return function(*args, **kwargs)
        host, own = torch.default_generator, default_for(thread.running.index)
        saved = _get_state(host)
        try:
            _is_lent = True
            _set_state(host, _get_state(own))
            return function(*args, **kwargs)
        finally:
            _is_lent = False
            _set_state(own, _get_state(host))
            _set_state(host, saved)


def _renew_lock() -> None:
    """The thread that held it may be lost in a fork."""
    global _lock, _is_lent
    _lock, _is_lent = threading.RLock(), False


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_lock)
