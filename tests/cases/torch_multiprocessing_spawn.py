"""A spawned process pool computes on the GPU."""

import multiprocessing

import torch


def cube_sum(n):
    return torch.arange(n).cuda().pow(3).sum().item()


if __name__ == "__main__":
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert pool.map_async(cube_sum, [3, 4]).get(timeout=200) == [9, 36]
