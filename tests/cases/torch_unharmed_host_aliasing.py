"""No-op moves of host tensors still share memory with numpy and with each other."""

import numpy as np
import torch

array = np.zeros(2, dtype=np.float32)
host = torch.from_numpy(array)
host.cpu().add_(1)
host.to("cpu").add_(2)
torch.as_tensor(array, device="cpu").add_(4)
assert array.tolist() == [7.0, 7.0]
