"""The GPU stays hidden whatever the script does with the variable, and children inherit the settings."""

import json

import pytest

pytestmark = pytest.mark.usefixtures("probe")

# The child runs with -S, so that only the environment can hide the GPU from it, as from any other program.
PRELUDE = """
import os, subprocess, sys
from probe import sees_gpu
NAME = "CUDA_VISIBLE_DEVICES"
CHILD = [sys.executable, "-S", "-c", "import probe; print(probe.sees_gpu())"]
FRESH = {name: os.environ[name] for name in ("LD_LIBRARY_PATH", "LD_PRELOAD", "FAKE_GPU_LOG")}
"""
IN_PROCESS = [
    "os.environ[NAME] = '0'",
    "os.environ.update({NAME: '0,1'})",
    "os.environb[NAME.encode()] = b'0'",
    "os.environ.setdefault(NAME, '0')",
    "os.environ.pop(NAME, None)",
    "os.environ.clear(); os.environ.update(FRESH)",
    "os.putenv(NAME, '0')",
    "from os import unsetenv; unsetenv(NAME)",
]
IN_A_CHILD = [
    "subprocess.run(CHILD)",
    "subprocess.run(CHILD, close_fds=False)",
    "subprocess.run(CHILD, env=os.environ)",
    "subprocess.run(CHILD, env=os.environ.copy(), close_fds=False)",
    "subprocess.run(CHILD, env=FRESH)",
    "subprocess.run(CHILD, env=os.environb)",
    "from asyncio import *\nasync def f(): await (await create_subprocess_exec(*CHILD, env=FRESH)).wait()\nrun(f())",
    "from asyncio import *\nasync def f(): await (await create_subprocess_exec(*CHILD, env=FRESH)).wait()\n"
    "import uvloop; uvloop.run(f())",
    "from asyncio import *\nimport shlex, uvloop\n"
    "async def f(): await (await create_subprocess_shell(shlex.join(CHILD), env=dict(os.environ))).wait()\n"
    "uvloop.run(f())",
    "from asyncio import *\nasync def f(): await (await create_subprocess_exec(*CHILD)).wait()\n"
    "import uvloop; uvloop.run(f())",
    "import shlex; os.system(shlex.join(CHILD))",
    "import shlex; os.system(NAME + '=0 ' + shlex.join(CHILD).replace(' -S', ''))",
    "os.execv(CHILD[0], CHILD)",
    "os.execvpe(CHILD[0], CHILD, FRESH)",
    "os.spawnve(os.P_WAIT, CHILD[0], CHILD, os.environ)",
    "os.waitpid(os.posix_spawn(CHILD[0], CHILD, os.environ), 0)",
    "os.wait() if os.fork() else print(sees_gpu())",
]


def assert_only_forcecpu_hides_the_gpu(run, program):
    assert run.bare(PRELUDE + program, gpu=True).ok().stdout == "True\n"
    outcome = run(PRELUDE + program, gpu=True).ok()
    assert (outcome.stdout, outcome.gpu_contacts) == ("False\n", [])


@pytest.mark.parametrize("action", IN_PROCESS)
def test_the_script_cannot_uncover_the_gpu_by_accident(run, action):
    assert_only_forcecpu_hides_the_gpu(run, f"{action}\nprint(sees_gpu())")


@pytest.mark.parametrize("start", IN_A_CHILD)
def test_nor_hand_it_to_a_child(run, start):
    assert_only_forcecpu_hides_the_gpu(run, f"os.environ[NAME] = '0'\n{start}")


def test_the_script_reads_its_own_value_back_and_keeps_its_own_dict(run):
    program = """
print(os.environ.setdefault(NAME, "3"), os.getenv(NAME))
os.environ[NAME] = "0,1"
print(os.environ[NAME], os.environ.copy()[NAME])
del os.environ[NAME]
print(os.getenv(NAME))
mine = {"A": "b"}
subprocess.run(["/bin/sh", "-c", "echo $A"], env=mine, stdout=sys.stderr)
print(mine)
"""
    bare, protected = run.bare(PRELUDE + program, gpu=True).ok(), run(PRELUDE + program, gpu=True).ok()
    assert (protected.stdout, protected.stderr) == (bare.stdout, bare.stderr)


def test_other_makers_gpus_are_hidden_the_same_way(run):
    names = [f"{maker}_VISIBLE_DEVICES" for maker in ("HIP", "ROCR", "XPU", "ASCEND_RT")]
    program = f"import os; os.environ.update(dict.fromkeys({names}, '0')); os.system('echo ${' $'.join(names)}')"
    assert run(program).ok().stdout == "-1 -1 -1 -1\n"


def test_every_kind_of_child_inherits_the_settings_and_shares_the_log(run):
    program = """
        import json, multiprocessing, os, subprocess, sys
        from probe import settings, upload

        def work():
            upload()
            print(json.dumps(settings()), flush=True)

        if __name__ == "__main__":
            import forcecpu
            forcecpu.enable(log="log.jsonl", quiet=True, pretend="never")
            os.chdir("/")
            for method in ("fork", "spawn", "forkserver"):
                child = multiprocessing.get_context(method).Process(target=work)
                child.start()
                child.join()
            for env in (None, {}):
                subprocess.run([sys.executable, "-c", "import program; program.work()"], cwd=sys.path[0], env=env)
    """
    log = run.folder / "log.jsonl"
    outcome = run.bare(program, log=log).ok()
    expected = {"FORCECPU": "redirect", "FORCECPU_LOG": str(log), "FORCECPU_QUIET": "1", "FORCECPU_PRETEND": "never"}
    assert [json.loads(line) for line in outcome.stdout.splitlines()] == [expected] * 5
    assert (len({record["pid"] for record in outcome.records}), outcome.stderr) == (5, "")
