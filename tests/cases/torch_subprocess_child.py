"""A launcher pins a GPU with CUDA_VISIBLE_DEVICES and runs its next stage with sys.executable."""

import os
import subprocess
import sys

stage = "import torch; print(torch.arange(5).cuda().sum().item())"
env = dict(os.environ, CUDA_VISIBLE_DEVICES="0")
output = subprocess.check_output([sys.executable, "-c", stage], env=env, text=True)
assert output.split()[-1] == "10"
