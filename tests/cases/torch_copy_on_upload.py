"""Uploading makes a copy, so a reused host buffer and in-place device math stay separate."""

import numpy as np
import torch

staging = np.zeros(2, dtype=np.float32)
frames = []
for step in (1, 2, 3):
    staging[:] = step
    frames.append(torch.from_numpy(staging).cuda())
host = torch.tensor([4.0, 8.0])
scaled = host.to("cuda").div_(4)
assert torch.stack(frames)[:, 0].tolist() == [1.0, 2.0, 3.0]
assert (host.tolist(), scaled.tolist()) == ([4.0, 8.0], [1.0, 2.0])
