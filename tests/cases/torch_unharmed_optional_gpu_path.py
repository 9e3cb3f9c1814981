"""A portable script calls a cuDNN-only op when CUDA is available and a plain one otherwise."""

import torch

x, kernel = torch.arange(4.0).view(1, 1, 2, 2), torch.ones(1, 1, 2, 2)
if torch.cuda.is_available():
    y = torch.cudnn_convolution(x.cuda(), kernel.cuda(), (0, 0), (1, 1), (1, 1), 1, False, True, False)
else:
    y = torch.conv2d(x, kernel)
assert round(y.item(), 3) == 6.0
