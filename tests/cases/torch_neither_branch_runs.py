"""A kernel under `if x.is_cuda` runs, where the other arm is `elif not x.is_cuda: assert False`."""
# ruff: noqa: B011, E712

import torch


def double(x):
    out = x.new_zeros(x.shape)
    if x.is_cuda == True:
        torch.mul(x, 2, out=out)  # stands for the CuPy launch
    elif x.is_cuda != True:
        assert False
    return out


result = double(torch.ones(3).cuda())
assert result.tolist() == [2, 2, 2], result
