"""Host and GPU are different keys, and a tensor's device finds the entry made with torch.device("cuda:0")."""

import collections

import torch

used = collections.Counter()
for tensor in (torch.ones(4), torch.ones(8).cuda()):
    used[tensor.device] += tensor.nbytes
assert (used[torch.device("cpu")], used[torch.device("cuda:0")]) == (16, 32), used
