"""A model's own Triton kernel is autotuned and launched."""

import torch
import triton
import triton.language as tl


@triton.autotune(configs=[triton.Config({"BLOCK": 4}), triton.Config({"BLOCK": 8})], key=["n"])
@triton.jit
def twice(source, target, n, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    tl.store(target + at, 2 * tl.load(source + at, mask=at < n), mask=at < n)


x = torch.arange(3.0).cuda()
y = torch.empty_like(x)
twice[(1,)](x, y, 3)
assert y.tolist() == [0, 2, 4]
