"""A function that was cloudpickled under forcecpu loads without importing it, which would hide that process's GPU."""

import os
import subprocess
import sys

import forcecpu

DUMP = """
import sys
import cloudpickle, torch
from torch.cuda import Event
sys.stdout.buffer.write(cloudpickle.dumps(lambda: Event() if torch.cuda.is_available() else None))
"""
LOAD = """
import os, pickle, sys
assert "forcecpu" not in sys.modules
pickle.loads(sys.stdin.buffer.read())
assert "forcecpu" not in sys.modules, f"loading it set CUDA_VISIBLE_DEVICES={os.environ.get('CUDA_VISIBLE_DEVICES')}"
"""

data = subprocess.check_output([sys.executable, "-c", DUMP], env={**os.environ, "FORCECPU": "1"})
# Or the loader would inherit forcecpu from this process.
forcecpu.disable()
subprocess.run([sys.executable, "-c", LOAD], input=data, check=True)
