"""set_default_tensor_type with a CUDA type string, then with a CUDA double type."""

import torch

torch.set_default_tensor_type("torch.cuda.FloatTensor")
assert (torch.ones(2) + torch.Tensor([1, 2])).tolist() == [2.0, 3.0]
assert torch.tensor(16777217.0).item() == 16777216.0
torch.set_default_tensor_type(torch.cuda.DoubleTensor)
assert torch.tensor(16777217.0).item() == 16777217.0
