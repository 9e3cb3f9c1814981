"""The runner is compared with real Python: same program, same arguments, same everything out."""

import os
import py_compile
import subprocess
import sys
import zipapp

import pytest

from tests.harness import systems
from tests.harness.runner import COMMAND, clean_environment

DESCRIBE = """
import atexit, os, pickle, sys
print(sys.argv, sys.path, getattr(sys, "orig_argv", None), os.environ.get("PYTHONPATH"))
print(sorted(globals()), __name__, __package__, __doc__, type(__builtins__), getattr(__spec__, "name", None))
print(globals().get("__file__"), globals().get("__cached__"), type(__loader__), sys._getframe().f_code.co_filename)
class Saved: size: int
print(Saved.__annotations__, type(pickle.loads(pickle.dumps(Saved()))))
atexit.register(lambda: print(sys.modules["__main__"].Saved, "__file__" in globals()))
"""
FAIL = "def fail():\n    raise KeyError('no')\nfail()\n"
FORMS = {
    "script": ["app/__main__.py"],
    "untidy path": ["./app/../app/__main__.py"],
    "symlink": ["link.py"],
    "compiled": ["compiled.pyc"],
    "module": ["-m", "app.__main__"],
    "package": ["-mapp"],
    "code": ["-c", None],
    "stdin": ["-"],
    "folder": ["app"],
    "zip": ["app.pyz"],
}
ENDINGS = {
    "status": "raise SystemExit(7)",
    "message": "import sys; sys.exit('bad day')",
    "syntax error": "print(1)\nx = = 1",
    "unclosed bracket": "print(1)\nx = (",
    "chained": "try: 1 / 0\nexcept Exception as error: raise ValueError from error",
    "ctrl-c": "import atexit, signal; atexit.register(print, 'bye'); signal.raise_signal(signal.SIGINT)",
    "terminated": "import signal; signal.raise_signal(signal.SIGTERM)",
    "own excepthook": "import sys, traceback\nsys.excepthook = lambda *e: print(traceback.format_tb(e[2]))\n1 / 0",
    "our own error type": "import sys; raise type('SettingsError', (ValueError,), {})('mine')",
    "thread outlives": "import threading; threading.Timer(0.05, print, ['late']).start()",
    "unclosed file": "import os; file = open(os.dup(1), 'w'); file.write('kept')",
    "warning": "import warnings; warnings.warn('careful', DeprecationWarning)",
    "spawn": """
import multiprocessing
def square(x): return x * x, __name__
if __name__ == "__main__":
    with multiprocessing.get_context("spawn").Pool(1) as pool: print(pool.map(square, [3]))
""",
}


def seen(outcome):
    return outcome.status, outcome.stdout, outcome.stderr


def assert_same_as_python(run, *arguments, **how):
    expected = seen(run.python(*arguments, **how))
    assert seen(run.python("-m", "forcecpu", *arguments, **how)) == expected
    assert seen(run.command(COMMAND, *arguments, **how)) == expected
    return expected


@pytest.mark.parametrize("ending", ["", FAIL], ids=["ends well", "fails"])
@pytest.mark.parametrize("form", [form for form in FORMS if form != "symlink" or not systems.WINDOWS])
def test_every_form_of_program(run, form, ending):
    # The two launchers name the interpreter in their own ways.
    source = (DESCRIBE + ending).replace('getattr(sys, "orig_argv", None)', 'getattr(sys, "orig_argv", [0])[1:]')
    script = run.write("app/__main__.py", source)
    if form == "symlink":
        (run.folder / "link.py").symlink_to(script)
    py_compile.compile(script, run.folder / "compiled.pyc")
    zipapp.create_archive(script.parent, run.folder / "app.pyz")
    program = [source if word is None else word for word in FORMS[form]]
    status, stdout, stderr = assert_same_as_python(run, *program, "--log", "a b", "--", "-m", "--help", stdin=source)
    assert "'--log', 'a b', '--', '-m', '--help']" in stdout
    assert (status, "KeyError" in stderr) == (int(bool(ending)), bool(ending))


@pytest.mark.parametrize("ending", ENDINGS)
def test_every_ending(run, ending):
    if ending == "unclosed bracket" and sys.version_info < (3, 10):
        pytest.skip("Python 3.9 puts the end of a file one line later than its compile() does")
    assert assert_same_as_python(run, run.write("program.py", ENDINGS[ending])) != (0, "", "")


def test_sibling_modules_are_found_and_the_current_folder_is_not(run):
    run.write("app/sibling.py", "")
    run.write("stranger.py", "")
    script = run.write("app/main.py", "import sibling\nprint('found')\nimport stranger")
    assert assert_same_as_python(run, script)[:2] == (1, "found\n")


def test_source_in_another_encoding_with_windows_line_ends(run):
    (run.folder / "old.py").write_bytes(b"# coding: latin-1\r\nprint(ascii('\xe9'))\r\n")
    assert assert_same_as_python(run, "old.py")[1] == "'\\xe9'\n"


def test_missing_module_and_folder_without_main(run):
    (run.folder / "empty").mkdir()
    assert "No module named nowhere" in assert_same_as_python(run, "-m", "nowhere")[2]
    assert "can't find '__main__'" in assert_same_as_python(run, "empty")[2]


@pytest.mark.parametrize("option", ["-I", "-OO", "-i"])
def test_the_interpreters_own_options_hold(run, option):
    script = run.write("program.py", DESCRIBE + "answer = 42")
    how = {"stdin": "print(answer)\n"}
    assert seen(run.python(option, "-m", "forcecpu", script, **how)) == seen(run.python(option, script, **how).ok())


@pytest.mark.posix("a pseudo-terminal")
def test_a_dash_on_a_terminal_gives_a_protected_prompt(run, probe):
    ours, theirs = os.openpty()
    os.write(ours, b"import probe, sys; print(hasattr(sys, 'ps1'), probe.policy().in_force.pretend); exit()\n")
    environ = clean_environment(HOME=run.folder, PYTHON_BASIC_REPL=1)
    prompt = [sys.executable, "-m", "forcecpu", "--pretend", "never", "-"]
    done = subprocess.run(
        prompt, stdin=theirs, capture_output=True, text=True, env=environ, cwd=run.folder, timeout=120
    )
    os.close(ours)
    os.close(theirs)
    assert "True never" in done.stdout


@pytest.mark.parametrize(
    "venv", [None, pytest.param("cpu", marks=pytest.mark.framework)], ids=["alone", "beside the frameworks"]
)
def test_start_up_imports_nothing_heavy(run, venv):
    program = "import sys; print(*sys.modules)"
    heavy = set("typing re json argparse inspect enum pathlib threading subprocess wrapt loguru torch paddle".split())
    run.write("modules.py", program)

    def added_by(*arguments, baseline, **how):
        before = run.python(*baseline, venv=venv).ok().stdout.split()
        return set(run.python(*arguments, venv=venv, **how).ok().stdout.split()) - set(before)

    # On Python 3.9, -m itself imports typing and re.
    assert heavy & added_by("-m", "forcecpu", "--log", "log", "-c", program, baseline=["-m", "modules"]) == set()
    assert heavy & added_by("-c", program, baseline=["-c", program], env={"FORCECPU": 1}) == set()
