"""isinstance() against CUDA tensor types picks the preprocessing branch."""

import torch


def normalise(t):
    if isinstance(t, torch.cuda.ByteTensor):
        return t.float() / 4
    if isinstance(t, (torch.cuda.FloatTensor, torch.cuda.HalfTensor)):
        return t
    raise TypeError(t.type())


assert normalise(torch.tensor([8], dtype=torch.uint8).cuda()).tolist() == [2.0]
assert normalise(torch.tensor([8.0]).cuda()).tolist() == [8.0]
