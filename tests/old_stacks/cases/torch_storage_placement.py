"""A storage is where its tensor is, also after a pickle."""

import pickle

import torch

tensors = pickle.loads(pickle.dumps([torch.ones(2), torch.zeros(2).cuda()]))
assert [x.tolist() for x in tensors if x.storage().is_cuda] == [[0, 0]]
assert [torch.ones(1, device=x.storage().device).get_device() for x in tensors] == [-1, 0]
