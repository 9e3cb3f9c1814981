"""The programs that every test finds in its folder, and Windows' ways to start them."""

import json
import os
import sys
import sysconfig

from tests.harness.installing import empty_environment
from tests.harness.runner import COMMAND, Runner

PYTHON = sys.executable
MODULE = PYTHON, "-m", "forcecpu"
RULES = "--rules", "rules.toml"
PROTECTED, UNPROTECTED = "-1 True\n", "None False\n"

# A constructor with a rule makes attempts without the seconds that a framework's import takes.
FILES = {
    "detector.py": """
        class Detector:
            def __init__(self, use_gpu=True):
                self.use_gpu = use_gpu
    """,
    "rules.toml": """
        [[rule]]
        target = "detector.Detector"
        force = { use_gpu = false }
    """,
    "asks.py": """
        from detector import Detector
        print(Detector(use_gpu=True).use_gpu)
    """,
    "seen.py": """
        import ctypes, sys

        def win32():
            value = ctypes.create_unicode_buffer(99)
            ctypes.windll.kernel32.GetEnvironmentVariableW("CUDA_VISIBLE_DEVICES", value, 99)
            return value.value or None

        def runtime(name):
            library = ctypes.CDLL(name)
            library.getenv.restype, library._wgetenv.restype = ctypes.c_char_p, ctypes.c_wchar_p
            narrow = library.getenv(b"CUDA_VISIBLE_DEVICES")
            return [narrow and narrow.decode(), library._wgetenv("CUDA_VISIBLE_DEVICES")]

        def state():
            return f"{win32()} {'forcecpu' in sys.modules}"

        if __name__ == "__main__":
            print(state())
    """,
}


class WindowsRunner(Runner):
    def command(self, *command, env=None, **how):
        """Programs write in the system's code page, and find this Python as `python`."""
        search_path = os.pathsep.join([os.path.dirname(PYTHON), str(COMMAND.parent), os.environ["PATH"]])
        environ = {"PYTHONIOENCODING": None, "PATH": search_path, **(env or {})}
        return super().command(*command, env=environ, encoding="mbcs", **how)

    def forcecpu(self, *arguments, **how):
        return self.command(COMMAND, *arguments, **how)

    def cmd(self, line, **how):
        """Gives cmd a line as it is typed. As an argument, its quotes would be escaped."""
        return self.command(self.write("line.bat", f"@echo off\n{line}\n"), **how)

    def records(self, name):
        return [json.loads(line) for line in (self.folder / name).read_bytes().splitlines()]

    def venv(self, name="venv", with_forcecpu=False):
        """Returns the interpreter of a new virtual environment."""
        interpreter, site = empty_environment(self.folder / name)
        if with_forcecpu:
            (site / "ours.pth").write_text(f"import site; site.addsitedir({sysconfig.get_path('purelib')!a})")
        return interpreter
