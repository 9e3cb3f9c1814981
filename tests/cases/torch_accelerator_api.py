"""The device-neutral torch.accelerator API, used by a script that assumes it has one."""

import torch

kind = torch.accelerator.current_accelerator().type
torch.accelerator.set_device_index(0)
device = torch.device(kind, torch.accelerator.current_device_index())
x = torch.arange(4, device=device).cumsum(0)
torch.accelerator.synchronize()
print(torch.accelerator.device_count(), torch.accelerator.max_memory_allocated())
assert x.tolist() == [0, 1, 3, 6]
