"""Plain pickle.loads of results that hold GPU tensors (forged storage tags)."""

import pickle
from unittest import mock

import torch

with mock.patch("torch.serialization.location_tag", return_value="cuda:0"):
    blob = pickle.dumps({"losses": [torch.tensor(0.5), torch.tensor(0.25)]})
results = pickle.loads(blob)
assert [loss.item() for loss in results["losses"]] == [0.5, 0.25]
