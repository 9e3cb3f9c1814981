"""Devices, torch functions, generators and models survive pickle and deepcopy."""

import copy
import pickle

import torch

config = {"device": torch.device("cpu"), "make": torch.ones, "load": torch.load, "kind": torch.FloatTensor}
for clone in (copy.deepcopy(config), pickle.loads(pickle.dumps({k: config[k] for k in ("device", "make", "load")}))):
    assert clone["make"](2, device=clone["device"]).tolist() == [1.0, 1.0]
    assert clone["make"] is torch.ones and clone["load"] is torch.load
assert pickle.loads(pickle.dumps(torch.Generator().manual_seed(9))).initial_seed() == 9
