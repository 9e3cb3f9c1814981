"""Reads FORCECPU as a frozen program starts, which runs no .pth file. So its workers are protected from the start."""

import _forcecpu_gate

# This runs in the script's own namespace, where rules would take our file's name for the script's.
globals().pop("__file__", None)
_forcecpu_gate.start()
del _forcecpu_gate
