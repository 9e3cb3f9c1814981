"""The GPU stays hidden in each of a process's copies of its environment, and in each kind of child."""

import os

import pytest

from tests.harness import systems
from tests.harness.runner import COMMAND
from tests.windows.helpers import PROTECTED, PYTHON, RULES

needs_the_fake_driver = pytest.mark.skipif(not systems.WINE, reason="only scripts/wine.py installs the fake driver")

WRITES = """
    import os, seen
    readings = []
    steps = ["os.environ[name] = '0'", "del os.environ[name]", "os.putenv(name, '0')", "os.putenv(name, '')"]
    steps += ["os.unsetenv(name)"] * hasattr(os, "unsetenv")
    steps += ["os.environ.setdefault(name, '0')", "os.environ[name] = ''", "os.environ.update({name: '1'})"]
    for name in "CUDA_VISIBLE_DEVICES", "cuda_visible_devices", "Cuda_Visible_Devices":
        for step in steps:
            exec(step)
            readings += READER
    os.environ.clear()
    print(sorted(set(map(str, readings + READER))))
"""
SPAWNS = """
    import multiprocessing, os, seen
    if __name__ == "__main__":
        os.environ["CUDA_VISIBLE_DEVICES"] = "0"
        {}
        with multiprocessing.Pool(1) as pool:
            print(pool.apply(seen.state))
"""


@pytest.mark.parametrize("reader", ["[seen.win32()]", "seen.runtime('ucrtbase')", "seen.runtime('msvcrt')"])
def test_the_script_cannot_uncover_the_gpu_by_accident(run, reader):
    run.write("e.py", WRITES.replace("READER", reader))
    assert "-1" not in run.python("e.py", env={"CUDA_VISIBLE_DEVICES": 0}).ok().stdout
    for inherited in ({}, {"CUDA_VISIBLE_DEVICES": 0}):
        assert run.forcecpu("e.py", env=inherited).ok().stdout == "['-1']\n"
        assert run.python("e.py", env={"FORCECPU": 1, **inherited}).ok().stdout == "['-1']\n"


@pytest.mark.parametrize("given", [None, "0"])
def test_disable_restores_every_copy(run, given):
    program = """
        import seen
        read = lambda: [seen.win32(), *seen.runtime("ucrtbase"), *seen.runtime("msvcrt")]
        import forcecpu
        print(set(read()))
        forcecpu.disable()
        print(set(read()))
    """
    assert run.bare(program, env={"CUDA_VISIBLE_DEVICES": given}).ok().stdout == f"{{'-1'}}\n{ {given} }\n"


@pytest.mark.parametrize("name", ["CUDA_VISIBLE_DEVICES", "cuda_visible_devices"])
def test_the_script_reads_its_own_value(run, name):
    code = f"import os; print(os.environ.setdefault('{name}', '3'))"
    assert [run.command(start, "-c", code).ok().stdout for start in (PYTHON, COMMAND)] == ["3\n"] * 2


def test_children_of_subprocess_and_os(run):
    program = """
        import asyncio, os, subprocess, sys
        os.environ["cuda_visible_devices"] = "0"
        child = [sys.executable, "seen.py"]
        subprocess.run(child)
        subprocess.run(child, env=dict(os.environ, cuda_visible_devices="0", forcecpu="0"))
        subprocess.run(child, env={"SystemRoot": os.environ["SystemRoot"]})
        subprocess.run("python seen.py", shell=True)
        os.system("set CUDA_VISIBLE_DEVICES=0&& python seen.py")
        os.spawnv(os.P_WAIT, child[0], ["python", "seen.py"])
        os.system("echo %CUDA_VISIBLE_DEVICES% True")
        async def start():
            await (await asyncio.create_subprocess_exec(*child, env=dict(os.environ))).wait()
        asyncio.run(start())
    """
    assert run(program).ok().stdout == PROTECTED * 8


def test_children_of_spawnve(run):
    program = """
        import os, sys
        os.spawnve(os.P_WAIT, sys.executable, ["python", "seen.py"], dict(os.environ, CUDA_VISIBLE_DEVICES="0"))
    """
    if run.bare(program).stdout != "0 False\n":
        pytest.skip("os.spawnve crashes here without forcecpu too")
    assert run(program).ok().stdout == PROTECTED


def test_a_childs_other_variables_keep_their_case(run):
    program = """
        import os, subprocess, sys
        code = "import nt; print([name for name in nt.environ if name.lower() == 'http_proxy'])"
        subprocess.run([sys.executable, "-c", code], env={"SystemRoot": os.environ["SystemRoot"], "http_proxy": "x"})
    """
    assert [start(program).ok().stdout for start in (run.bare, run)] == ["['http_proxy']\n"] * 2


def test_a_child_in_another_environment(run):
    assert run.forcecpu(*RULES, "--exec", run.venv(), "asks.py").ok().stdout == "False\n"


@pytest.mark.parametrize("step", ["pass", "del os.environ['FORCECPU']"])
@pytest.mark.parametrize("in_a_venv", [False, True])
def test_a_worker(run, step, in_a_venv):
    """In a venv, multiprocessing hands a copy of os.environ straight to _winapi.CreateProcess."""
    python = run.venv(with_forcecpu=True) if in_a_venv else PYTHON
    assert run.command(python, "-m", "forcecpu", run.write("s.py", SPAWNS.format(step))).ok().stdout == PROTECTED


def test_a_worker_in_another_venv_whose_parent_sets_pythonpath(run):
    script = run.write("s.py", SPAWNS.format("os.environ['PYTHONPATH'] = os.getcwd()"))
    assert run.forcecpu("--exec", run.venv(), script).ok().stdout == PROTECTED


@needs_the_fake_driver
def test_the_driver_sees_no_gpu(run):
    code = "import ctypes, os; os.environ['CUDA_VISIBLE_DEVICES'] = '0'; print(ctypes.CDLL('nvcuda.dll').cuInit(0))"
    assert [run.command(start, "-c", code).ok().stdout for start in (PYTHON, COMMAND)] == ["0\n", "100\n"]


@needs_the_fake_driver
def test_the_doctor_asks_the_driver(run):
    assert "NVIDIA's driver shows no card" in run.forcecpu("--doctor").ok().stdout


def test_the_doctor_knows_its_python_in_any_letter_case(run):
    search_path = os.pathsep.join([os.path.dirname(PYTHON).swapcase(), os.environ["PATH"]])
    assert "installation of its own" not in run.forcecpu("--doctor", env={"PATH": search_path}).ok().stdout
