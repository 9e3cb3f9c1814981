"""cuDNN and TF32 switches, a memory fraction and NVTX ranges around a convolution."""

import torch

torch.backends.cudnn.benchmark = True
torch.backends.cuda.matmul.allow_tf32 = True
torch.cuda.set_per_process_memory_fraction(0.9)
torch.cuda.nvtx.range_push("forward")
with torch.cuda.nvtx.range("conv"):
    y = torch.conv1d(torch.arange(4.0).view(1, 1, 4).cuda(), torch.ones(1, 1, 2).cuda())
torch.cuda.nvtx.range_pop()
assert y.flatten().round().tolist() == [1.0, 3.0, 5.0]
