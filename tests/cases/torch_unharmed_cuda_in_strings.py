"""Keys, file names and values that merely contain 'cuda' are left alone."""

import os
import tempfile

import torch

state = {"barracuda.weight": torch.ones(1), "cuda": 1, "device": "cuda:0", "note": "torch.cuda.FloatTensor"}
with tempfile.TemporaryDirectory() as folder:
    torch.save(state, os.path.join(folder, "cuda"))
    names = os.listdir(folder)
    back = torch.load(os.path.join(folder, "cuda"))
assert names == ["cuda"] and back.pop("barracuda.weight").item() == 1.0
assert back == {"cuda": 1, "device": "cuda:0", "note": "torch.cuda.FloatTensor"}
assert list(torch.nn.ModuleDict({"barracuda": torch.nn.PReLU()}).state_dict()) == ["barracuda.weight"]
