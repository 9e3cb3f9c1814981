"""GPU memory statistics are reset, printed and used in arithmetic."""

import torch

x = torch.arange(4.0).cuda()
torch.cuda.empty_cache()
torch.cuda.reset_peak_memory_stats()
free, total = torch.cuda.mem_get_info()
print(f"{torch.cuda.memory_allocated() / 2**20:.1f} MiB, {100 * free / total:.0f}% free")
print(torch.cuda.max_memory_allocated(0) >> 20, torch.cuda.memory_reserved("cuda:0") // 1024)
print(torch.cuda.memory_stats()["allocated_bytes.all.peak"], torch.cuda.memory_summary()[:40])
chunk = min(2, free // 1024)
assert [part.sum().item() for part in x.split(chunk)] == [1.0, 5.0]
