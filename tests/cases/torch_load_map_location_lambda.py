"""A map_location callable uploads each storage with storage.cuda()."""

import io

import torch

base = torch.arange(4.0)
blob = io.BytesIO()
torch.save([base, base[2:]], blob)
blob.seek(0)
whole, tail = torch.load(blob, map_location=lambda storage, tag: storage.cuda(0))
tail += 10
assert whole.tolist() == [0.0, 1.0, 12.0, 13.0]
