"""A state dict saved on a GPU (forged storage tags) is loaded with no map_location."""

import tempfile
from unittest import mock

import torch

with tempfile.TemporaryDirectory() as folder:
    with mock.patch("torch.serialization.location_tag", return_value="cuda:0"):
        torch.save({"weight": torch.tensor([[2.0, 3.0]]), "bias": torch.ones(1)}, f"{folder}/w.pt")
    net = torch.nn.Linear(2, 1)
    net.load_state_dict(torch.load(f"{folder}/w.pt"))
assert net(torch.tensor([1.0, 10.0])).item() == 33.0
