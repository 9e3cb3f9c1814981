"""Tensor.to() with strings, devices, dtypes and keywords."""

import torch

x = torch.tensor([1.5, 2.5])
same = [
    x.to("cuda"),
    x.to("cuda:0"),
    x.to(torch.device("cuda", 0)),
    x.to(device="cuda"),
    x.to("cuda", non_blocking=True),
    x.to("cuda", copy=True),
]
assert sum(same).tolist() == [9.0, 15.0]
assert x.to("cuda", torch.int64).tolist() == [1, 2]
assert x.to(dtype=torch.int32, device=torch.device("cuda")).tolist() == [1, 2]
