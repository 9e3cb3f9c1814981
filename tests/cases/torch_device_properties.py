"""The GPU's name, capability and memory choose a dtype and a batch size."""

import torch

props = torch.cuda.get_device_properties(0)
major, minor = torch.cuda.get_device_capability()
print(torch.cuda.get_device_name(0).upper(), props.name, f"sm_{major}{minor}", props.multi_processor_count)
dtype = torch.bfloat16 if major >= 8 and torch.cuda.is_bf16_supported() else torch.float32
batch = min(3, props.total_memory // 2**20)
assert torch.ones(batch, dtype=dtype, device="cuda").sum().item() == 3.0
