"""Real mistakes still raise, and a map_location callable is still called."""

import io

import torch

caught, tags = [], []
for mistake in (
    lambda: torch.device("cudaa"),
    lambda: torch.ones(1).to("barracuda"),
    lambda: torch.ones(2) @ torch.ones(3),
):
    try:
        mistake()
    except RuntimeError:
        caught.append(1)
blob = io.BytesIO()
torch.save(torch.ones(1), blob)
torch.load(io.BytesIO(blob.getvalue()), map_location=lambda storage, tag: tags.append(tag) or storage)
assert (len(caught), len(tags)) == (3, 1)
