"""Runs the checks named on the command line, and prints each one's traceback or null."""

import importlib
import json
import sys
import traceback

import torch

results = {}
for name in sys.argv[1:]:
    file, function = name.split(".")
    check = getattr(importlib.import_module(file), function)
    torch.manual_seed(0)
    try:
        results[name] = check()
    except Exception:
        results[name] = traceback.format_exc()
print(json.dumps(results))
