"""CUDA events time a step in milliseconds, and the result is used as a divisor."""

import time

import torch

start, stop = (torch.cuda.Event(enable_timing=True) for _ in range(2))
x = torch.ones(4, 4, device="cuda")
start.record()
torch.cuda.synchronize()
time.sleep(0.1)
y = x @ x
stop.record()
stop.synchronize()
millis = start.elapsed_time(stop)
print(f"{1000 / millis:.1f} steps per second")
assert 50 < millis < 60000
assert y.sum().item() == 64.0
