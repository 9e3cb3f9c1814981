"""Attention restricted to the memory-efficient CUDA kernel, in the new and the old spelling."""

import torch
import torch.nn.functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

q = torch.zeros(1, 1, 2, 8, device="cuda")
v = torch.tensor([2.0, 6.0], device="cuda").view(1, 1, 2, 1).repeat(1, 1, 1, 8)
with sdpa_kernel(SDPBackend.EFFICIENT_ATTENTION):
    causal = F.scaled_dot_product_attention(q, q, v, is_causal=True)
with torch.backends.cuda.sdp_kernel(enable_flash=False, enable_math=False, enable_mem_efficient=True):
    full = F.scaled_dot_product_attention(q, q, v)
assert [round(n, 2) for n in causal[0, 0, :, 0].tolist()] == [2.0, 4.0]
assert [round(n, 2) for n in full[0, 0, :, 0].tolist()] == [4.0, 4.0]
