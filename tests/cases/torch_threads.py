"""Worker threads create and move GPU tensors."""

from concurrent.futures import ThreadPoolExecutor

import torch


def serve(n):
    return (torch.arange(n, device="cuda") + torch.ones(n).to("cuda")).sum().item()


with ThreadPoolExecutor(2) as pool:
    answers = list(pool.map(serve, [1, 2, 3, 4]))
assert answers == [1.0, 3.0, 6.0, 10.0]
