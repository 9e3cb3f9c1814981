"""A result of tensors on GPU 1 is on GPU 1, so get_device() indexes the right entry (needs a second GPU)."""

import torch

scales = [torch.tensor(10.0).cuda(0), torch.tensor(20.0).cuda(1)]
hidden = torch.ones(2).cuda(1).relu()
assert (hidden * scales[hidden.get_device()]).tolist() == [20.0, 20.0], hidden.get_device()
