"""The peak memory of a forward pass includes its activations, as batch size finders assume."""

import torch

net = torch.nn.Conv2d(3, 64, 3, padding=1).cuda()
batch = torch.ones(2, 3, 128, 128).cuda()
torch.cuda.reset_peak_memory_stats()
before = torch.cuda.memory_allocated()
output = net(batch)
per_sample = (torch.cuda.max_memory_allocated() - before) // len(batch)
assert per_sample >= 64 * 128 * 128 * 4, per_sample
