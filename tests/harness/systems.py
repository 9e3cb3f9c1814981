"""What the system that runs the tests can do."""

import ctypes
import os
import sys

WINDOWS = os.name == "nt"
WINE = WINDOWS and hasattr(ctypes.CDLL("ntdll"), "wine_get_version")
HAS_FAKE_GPU = sys.platform == "linux"
