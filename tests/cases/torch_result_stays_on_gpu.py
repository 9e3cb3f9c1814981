"""to(device) of a result that is on the GPU already returns it, so a helper's update reaches the caller."""

import torch


def update_average(average, value, device="cuda"):
    average = average.to(device)
    average.lerp_(value.to(device), 0.5)


average = torch.ones(2, 2, device="cuda").mean(0)
update_average(average, torch.tensor([3.0, 3.0]))
assert average.tolist() == [2.0, 2.0], average
