"""Defining a jiterator function needs no GPU; this program already runs on a CPU."""

import torch
import torch.cuda.jiterator

on_gpu = torch.cuda.jiterator._create_jit_fn("template <typename T> T twice(T x) { return 2 * x; }")
x = torch.ones(2)
assert (on_gpu(x) if x.is_cuda else 2 * x).tolist() == [2.0, 2.0]
