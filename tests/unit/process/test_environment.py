"""The GPU stays hidden whatever the script does with the variable, and children inherit the settings."""

import json

import pytest

from tests.harness import systems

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
    "import joblib_like; joblib_like.start(CHILD)",
    "os.wait() if os.fork() else print(sees_gpu())",
]
# Like joblib's workers, this goes past `subprocess` with a copy of `os.environ`.
JOBLIB_LIKE = """
import _posixsubprocess, multiprocessing.util, os

def start(command):
    fork_exec, entries = _posixsubprocess.fork_exec, [b"=".join(item) for item in os.environb.items()]
    _posixsubprocess.fork_exec = lambda *args: fork_exec(*args[:5], entries, *args[6:])
    os.waitpid(multiprocessing.util.spawnv_passfds(os.fsencode(command[0]), command, []), 0)
"""


def assert_only_forcecpu_hides_the_gpu(run, program, env=None):
    run.write("joblib_like.py", JOBLIB_LIKE)
    assert run.bare(PRELUDE + program, gpu=True, env=env).ok().stdout == "True\n"
    outcome = run(PRELUDE + program, gpu=True, env=env).ok()
    assert (outcome.stdout, outcome.gpu_contacts) == ("False\n", [])


@pytest.mark.parametrize("action", IN_PROCESS)
def test_the_script_cannot_uncover_the_gpu_by_accident(run, action):
    assert_only_forcecpu_hides_the_gpu(run, f"{action}\nprint(sees_gpu())")


@pytest.mark.parametrize("start", IN_A_CHILD)
def test_nor_hand_it_to_a_child(run, start):
    assert_only_forcecpu_hides_the_gpu(run, f"os.environ[NAME] = '0'\n{start}")


@pytest.mark.parametrize("start", [*IN_A_CHILD, "print(sees_gpu())"])
def test_nor_does_the_users_value_reach_a_driver(run, start):
    assert_only_forcecpu_hides_the_gpu(run, f"assert os.environ[NAME] == '0'\n{start}", {"CUDA_VISIBLE_DEVICES": "0"})


WORKERS = """
    import multiprocessing, os, shlex, subprocess, sys
    from probe import sees_gpu

    NAME = "CUDA_VISIBLE_DEVICES"
    WORKER = [sys.executable, __file__, "worker"]
    FRESH = {name: os.environ[name] for name in ("LD_LIBRARY_PATH", "LD_PRELOAD", "FAKE_GPU_LOG")}

    def work():
        print(sorted(item for item in os.environ.items() if item[0].endswith(("_DEVICES", "_MASK"))), flush=True)
        print(sees_gpu(), file=sys.stderr, flush=True)

    if sys.argv[1:] == ["worker"]:
        work()
    elif __name__ == "__main__":
        subprocess.run(WORKER)
        for value in ("0,1", "", "-1", "0;=%3B"):
            subprocess.run(WORKER, env={**os.environ, NAME: value})
        subprocess.run(WORKER, env={**FRESH, NAME: "1", "HIP_VISIBLE_DEVICES": "-1"})
        os.system(NAME + "=2 " + shlex.join(WORKER))
        os.waitpid(os.posix_spawn(WORKER[0], WORKER, {**os.environ, NAME: "3"}), 0)
        os.spawnve(os.P_WAIT, WORKER[0], WORKER, {**os.environ, NAME: "4"})
        subprocess.run(["sh", "-c", shlex.join(WORKER)], env={**os.environ, NAME: "5"})
        os.environ[NAME] = "0,6"
        del os.environ["XPU_VISIBLE_DEVICES"]
        for method in ("spawn", "forkserver", "fork"):
            child = multiprocessing.get_context(method).Process(target=work)
            child.start()
            child.join()
        work()
        os.execv(WORKER[0], WORKER)
"""


def test_each_worker_reads_what_it_was_given_and_its_driver_sees_nothing(run):
    env = {"CUDA_VISIBLE_DEVICES": "0", "XPU_VISIBLE_DEVICES": "7"}
    bare, protected = run.bare(WORKERS, gpu=True, env=env).ok(), run(WORKERS, gpu=True, env=env).ok()
    assert protected.stdout == bare.stdout and bare.stdout.count("\n") == 15
    assert "True" in bare.stderr and (protected.stderr, protected.gpu_contacts) == ("False\n" * 15, [])


def test_the_hiding_value_is_shown_for_cuda_alone_and_gives_way_to_a_default(run):
    program = """
        import os, subprocess, sys
        print([item for item in os.environ.items() if item[0].endswith(("_DEVICES", "_MASK"))], flush=True)
        if len(sys.argv) < 3:
            subprocess.run([sys.executable, *sys.argv, "deeper"], env=dict(os.environ) if sys.argv[1:] else None)
        print(os.environ.setdefault("CUDA_VISIBLE_DEVICES", "3"))
    """
    shown = "[('CUDA_VISIBLE_DEVICES', '-1')]\n" * 3
    assert run(program).ok().stdout == shown + "3\n" * 3
    assert run(program, env={"CUDA_VISIBLE_DEVICES": "-1"}).ok().stdout == shown + "-1\n" * 3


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
    shown = " ".join(f"%{name}%" if systems.WINDOWS else f"${name}" for name in names)
    program = f"import os; os.environ.update(dict.fromkeys({names}, '0')); os.system('echo {shown}')"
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
            for method in multiprocessing.get_all_start_methods():
                child = multiprocessing.get_context(method).Process(target=work)
                child.start()
                child.join()
            # Windows' Python does not start without this one.
            for env in (None, {name: os.environ[name] for name in os.environ if name == "SYSTEMROOT"}):
                subprocess.run([sys.executable, "-c", "import program; program.work()"], cwd=sys.path[0], env=env)
    """
    log = run.folder / "log.jsonl"
    outcome = run.bare(program, log=log).ok()
    expected = {"FORCECPU": "redirect", "FORCECPU_LOG": str(log), "FORCECPU_QUIET": "1", "FORCECPU_PRETEND": "never"}
    children = 3 if systems.WINDOWS else 5
    assert [json.loads(line) for line in outcome.stdout.splitlines()] == [expected] * children
    assert (len({record["pid"] for record in outcome.records}), outcome.stderr) == (children, "")
