"""Gives Paddle 2.3 and 2.4 the CUDA 10.2 runtime that they link. On PyPI, only torch's wheel has it."""

import shutil
import sys
import sysconfig
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2]))

from scripts import environments

(library,) = environments.python("old-torch").parents[1].glob("lib/*/site-packages/torch/lib/libcudart-*")
shutil.copy(library, Path(sysconfig.get_path("purelib"), "paddle", "libs", "libcudart.so.10.2"))
