"""torch.load with map_location naming the GPU as a string, a device and a positional."""

import io

import torch

blob = io.BytesIO()
torch.save(torch.tensor([1.0, 2.0]), blob)
a = torch.load(io.BytesIO(blob.getvalue()), map_location="cuda")
b = torch.load(io.BytesIO(blob.getvalue()), map_location=torch.device("cuda", 0))
c = torch.load(io.BytesIO(blob.getvalue()), "cuda:0", weights_only=True)
assert (a + b + c).tolist() == [3.0, 6.0]
