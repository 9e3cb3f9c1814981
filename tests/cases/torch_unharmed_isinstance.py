"""isinstance() and annotations with torch.device, torch.Generator and legacy CPU types."""

import torch


def describe(thing: torch.device | torch.Generator | None):
    for kind in (torch.device, torch.Generator, torch.LongTensor, torch.FloatTensor):
        if isinstance(thing, kind):
            return kind.__name__
    return "other"


things = [torch.ones(1).device, torch.device("cpu", 0), torch.default_generator, torch.arange(2), torch.ones(1), "cpu"]
assert [describe(t) for t in things] == ["device", "device", "Generator", "LongTensor", "FloatTensor", "other"]
