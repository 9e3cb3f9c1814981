"""What the system that runs the tests can do."""

import ctypes
import os
import signal
import sys

WINDOWS = os.name == "nt"
WINE = WINDOWS and hasattr(ctypes.CDLL("ntdll"), "wine_get_version")
HAS_FAKE_GPU = sys.platform == "linux"
# How a Python that Ctrl-C has ended looks to its parent.
INTERRUPTED = 0xC000013A if WINDOWS else -signal.SIGINT
