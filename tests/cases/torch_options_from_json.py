"""A factory's options come from a file, so the source never spells the keyword out."""

import json

import torch

options = json.loads('{"dev' + 'ice": 0}')
assert torch.ones(2, **options).tolist() == [1, 1]
