"""A tensor's device that was sent to a worker still names the GPU, so moving to it copies."""

import pickle

import torch

target = pickle.loads(pickle.dumps(torch.ones(1).cuda().device))
host = torch.ones(2)
moved = host.to(target)
moved *= 10
assert host.tolist() == [1, 1], host
