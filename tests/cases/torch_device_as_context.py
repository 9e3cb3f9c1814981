"""A model is built inside `with torch.device('cuda')`."""

import torch

with torch.device("cuda"):
    table = torch.nn.Embedding.from_pretrained(torch.arange(6.0).view(3, 2))
    ids = torch.tensor([2, 0])
assert table(ids).tolist() == [[4.0, 5.0], [0.0, 1.0]]
