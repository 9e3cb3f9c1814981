"""A launcher pins a GPU with CUDA_VISIBLE_DEVICES and runs its next stage with sys.executable."""

import os
import subprocess
import sys

stage = 'import paddle; paddle.set_device("gpu"); print(paddle.arange(5).sum().item())'
env = dict(os.environ, CUDA_VISIBLE_DEVICES="0")
output = subprocess.check_output([sys.executable, "-c", stage], env=env, text=True)
assert output.split()[-1] == "10"
