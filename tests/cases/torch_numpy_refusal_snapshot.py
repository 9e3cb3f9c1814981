"""numpy() refuses a tensor on the GPU, and the fallback's copy is a snapshot."""

import torch


def to_numpy(t):
    try:
        return t.numpy()
    except TypeError:
        return t.cpu().numpy()


weight = torch.zeros(1, device="cuda")
history = []
for _ in range(3):
    weight += 1
    history.append(to_numpy(weight))
assert [h.item() for h in history] == [1.0, 2.0, 3.0], history
