"""Opens a file so that each write lands whole at its end, whichever process makes it."""

from __future__ import annotations

import os
import sys

from .. import isolation

_FLAGS = os.O_WRONLY | os.O_APPEND | os.O_CREAT | getattr(os, "O_BINARY", 0)
# Programs close descriptors wholesale, and the files that they open next get the lowest numbers.
_OUT_OF_THE_WAY = 200


def open_for_appending(path: str) -> int:
    descriptor = os.open(path, _FLAGS, 0o666)
    try:
        better = _reopen(descriptor, path)
    except (ImportError, OSError):
        return descriptor
    os.close(descriptor)
    return better


if sys.platform == "win32":

    def _reopen(descriptor: int, path: str) -> int:
        """Windows' O_APPEND seeks and then writes, so processes overwrite each other. This handle cannot."""
        import msvcrt

        ctypes = isolation.load("ctypes")
        create = ctypes.WinDLL("kernel32", use_last_error=True).CreateFileW
        create.restype = ctypes.c_ssize_t
        append_read_attributes_synchronize, share_all, open_always, normal = 0x100084, 7, 4, 0x80
        handle = create(path, append_read_attributes_synchronize, share_all, None, open_always, normal, None)
        if handle == -1:
            raise ctypes.WinError(ctypes.get_last_error())
        return msvcrt.open_osfhandle(handle, os.O_NOINHERIT)

else:

    def _reopen(descriptor: int, path: str) -> int:
        fcntl = isolation.load("fcntl")
        try:
            return fcntl.fcntl(descriptor, fcntl.F_DUPFD_CLOEXEC, _OUT_OF_THE_WAY)
        except OSError:
            # With a standard stream closed, the log must still not take its number.
            return fcntl.fcntl(descriptor, fcntl.F_DUPFD_CLOEXEC, 3)
