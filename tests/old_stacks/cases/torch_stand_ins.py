"""The kernels of repositories from torch 1.7's time give the answers that have a closed form."""

import sys
import tempfile
from pathlib import Path

import correlation_cuda
import torch

with tempfile.TemporaryDirectory() as repository:
    Path(repository, "maskrcnn_benchmark").mkdir()
    Path(repository, "maskrcnn_benchmark", "__init__.py").touch()
    sys.path.insert(0, repository)
    from maskrcnn_benchmark import _C

ramp = torch.arange(16.0).view(1, 1, 4, 4).cuda()
region = torch.tensor([[0.0, 0, 0, 3, 3]]).cuda()
for dtype in (torch.float32, torch.float16):
    pooled, _ = _C.roi_pool_forward(ramp.to(dtype), region.to(dtype), 1.0, 2, 2)
    assert pooled.dtype == dtype and pooled.flatten().tolist() == [5, 7, 13, 15] and pooled.cpu() is not pooled
assert _C.roi_align_forward(ramp, region, 1.0, 1, 1, 2).item() == 7.5
boxes = torch.tensor([[0.0, 0, 9, 9], [1, 1, 9, 9], [20, 20, 29, 29]]).cuda()
assert _C.nms(boxes, torch.tensor([0.9, 0.8, 0.7]).cuda(), 0.5).tolist() == [0, 2]

scratch, other_scratch, product = ramp.new(), ramp.new(), ramp.new()
correlation_cuda.forward(ramp, ramp, scratch, other_scratch, product, 0, 1, 0, 1, 1, 1)
assert torch.equal(product, ramp * ramp)
