"""map_location uploads a storage."""

import io

import torch

file = io.BytesIO()
torch.save(torch.ones(2), file)
file.seek(0)
assert torch.load(file, map_location=lambda storage, where: storage.cuda(0)).tolist() == [1.0, 1.0]
