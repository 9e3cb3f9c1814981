"""What the forked tests of torch share."""

import pytest
import torch

import forcecpu

VERSION = tuple(int(part) for part in torch.__version__.split(".")[:2])


def since(major, minor):
    return pytest.mark.skipif((major, minor) > VERSION, reason=f"needs torch {major}.{minor} or later")


def before(major, minor):
    return pytest.mark.skipif((major, minor) <= VERSION, reason=f"torch {major}.{minor} drops this API")


def logged(kind="allocation"):
    return [(attempt.api, attempt.bytes) for attempt in forcecpu.attempts() if attempt.kind == kind]


def on_gpu(index=0):
    return torch.ones(2, device=index)


def shared(first, second):
    return first.data_ptr() == second.data_ptr()
