"""Objects that hold a patched method can be deep-copied and saved. The program asks for no GPU."""

import copy
import pickle

import torch

methods = {
    "model.to": torch.nn.Linear(1, 1).to,
    "x.new_zeros": torch.ones(1, device="cpu").new_zeros,
    "Module.to": torch.nn.Module.to,
}
errors = []
for name, held in methods.items():
    for use in (copy.deepcopy, pickle.dumps):
        try:
            use({"held": held})
        except Exception as error:
            errors.append(f"{name}, {use.__name__}: {error!r}")
assert not errors, "\n".join(errors)
