"""Strict mode's status, and the statuses that `--exec` passes on."""

import gzip

import pytest

from tests.harness.runner import COMMAND
from tests.windows.helpers import PROTECTED, PYTHON, RULES

STRICT = "--mode", "strict", *RULES
CATCHES = "from detector import Detector\ntry:\n    Detector(use_gpu=True)\nexcept Exception:\n    pass\n"
ACCESS_VIOLATION, CTRL_C = 0xC0000005, 0xC000013A


def test_strict_mode_fails_only_a_program_that_asks(run):
    assert [run.forcecpu(*STRICT, script).status for script in ("asks.py", "seen.py")] == [1, 0]


def test_a_caught_error_fails_the_run_and_loses_no_output(run):
    run.write("c.py", CATCHES + "file = open('kept', 'w'); file.write('kept'); print('said')")
    outcome = run.forcecpu(*STRICT, "c.py")
    assert (outcome.status, outcome.stdout, (run.folder / "kept").read_text()) == (1, "said\n", "kept")
    assert run.python("c.py", env={"FORCECPU": "strict", "FORCECPU_RULES": "rules.toml"}).status == 1


@pytest.mark.parametrize(("asked", "status"), [(256, 256), (-1, 0xFFFFFFFF), (2**32, 1)])
def test_a_status_has_four_bytes(run, asked, status):
    run.write("c.py", CATCHES + f"raise SystemExit({asked})")
    assert run.forcecpu(*STRICT, "c.py").status == status


def test_a_stream_that_cannot_flush_does_not_save_the_run(run):
    tee = "import io\nclass Tee(io.TextIOBase):\n    def flush(self): self.file.flush()\ntee = Tee(); tee.file = None"
    run.write("c.py", CATCHES + tee)
    assert [run.command(*start, "c.py").status for start in ([PYTHON], [COMMAND, *STRICT])] == [0, 1]


@pytest.mark.parametrize(("start", "status"), [([PYTHON], 0), ([COMMAND, *STRICT], 1)], ids=["control", "strict"])
def test_python_finishes_its_own_work(run, start, status):
    ending = """
import ctypes, gzip, tempfile
folder = tempfile.TemporaryDirectory(dir=".", prefix="scratch")
packed = gzip.open("a.gz", "wb"); packed.write(b"kept")
ctypes.CDLL("ucrtbase").puts(b"from C")
"""
    outcome = run.command(*start, run.write("c.py", CATCHES + ending))
    assert (outcome.status, outcome.stdout) == (status, "from C\n")
    assert (gzip.decompress((run.folder / "a.gz").read_bytes()), list(run.folder.glob("scratch*"))) == (b"kept", [])


def test_exec_runs_any_command(run):
    assert run.forcecpu("--exec", "python", "seen.py").ok().stdout == PROTECTED
    assert run.forcecpu("--exec", "cmd", "/c", "echo", "%CUDA_VISIBLE_DEVICES%").ok().stdout == "-1\n"
    assert run.forcecpu("--exec", "no-such-command").status == 127


@pytest.mark.parametrize("name", [r"a b\run it.bat", "./a b/run it.bat", r".\a b\run it"])
def test_exec_runs_a_batch_file(run, name):
    run.write("a b/run it.bat", "@set CUDA_VISIBLE_DEVICES=0\n@python seen.py\n@exit /b 7\n")
    outcome = run.forcecpu("--exec", name)
    assert (outcome.status, outcome.stdout) == (7, PROTECTED)


@pytest.mark.parametrize("status", [ACCESS_VIOLATION, CTRL_C], ids=hex)
def test_a_crashs_status_is_passed_on(run, status):
    run.write("crash.py", f"import ctypes; ctypes.windll.kernel32.ExitProcess(ctypes.c_uint({status}))")
    starts = [PYTHON], [COMMAND], [COMMAND, "--exec", "python"]
    assert [run.command(*start, "crash.py").status for start in starts] == [status] * 3
