"""with-fake-gpu LOG python demo_torch.py [never|late|early]: when to hide the GPU.

never, late: the model lands on the GPU and runs out of memory. early: it stays on the CPU.
"""

import os
import sys

import torch  # Importing does not initialise the driver.

hide = sys.argv[1] if len(sys.argv) > 1 else "never"
if hide == "early":
    os.environ["CUDA_VISIBLE_DEVICES"] = "-1"

torch.ones(1, requires_grad=True).backward()  # This does, although it runs on the CPU.

if hide == "late":
    os.environ["CUDA_VISIBLE_DEVICES"] = "-1"

# 2.25 GiB of weights, on the best device there is.
device = "cuda" if torch.cuda.is_available() else "cpu"
weights = [torch.empty(8192, 8192, device=device) for _ in range(9)]
print("ran on", weights[0].device)
