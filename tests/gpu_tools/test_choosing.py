"""nvidia-smi, pynvml and GPUtil on a machine that has none of them. test_real_packages.py has the installed ones."""

import json
import os
import shutil
import textwrap
from pathlib import Path

import pytest

from tests.harness.runner import QuickRunner

pytestmark = [pytest.mark.posix("its shell"), pytest.mark.xdist_group("choosing")]

PRELUDE = """import json, os, re, shutil, subprocess, sys, time
USED = "nvidia-smi --query-gpu=memory.used --format=csv,noheader,nounits"
"""
# Each program, and what it prints.
WOULD_DIE = {
    "list": ("print(int(subprocess.check_output(USED.split())))", "0"),
    "full path": ("print(len(subprocess.check_output(['/usr/bin/nvidia-smi', '-L']).splitlines()))", "1"),
    "keyword": ("print(subprocess.Popen(args=USED.split(), stdout=-1).communicate()[0])", "b'0\\n'"),
    "checked shell": ("print(subprocess.run(USED, shell=True, check=True, capture_output=True).args == USED)", "True"),
    "bash": ("print(int(subprocess.check_output(['bash', '-c', USED + ' | sort -n | head -1'])))", "0"),
    "substitution": ("""print(int(os.popen(f'echo "$({USED})"').read()))""", "0"),
    "popen": ("used = [int(x) for x in os.popen(USED).readlines()]\nprint(used.index(min(used)))", "0"),
    "split": ("print([int(x) for x in os.popen(USED).read().strip().split('\\n')])", "[0]"),
    "getoutput": ("print(int(subprocess.getoutput(USED)))", "0"),
    "run": ("done = subprocess.run(USED, shell=True, stdout=-1)\nprint(int(done.stdout.decode()))", "0"),
    "communicate": (
        "p = subprocess.Popen(USED, shell=True, stdout=-1)\nout, _ = p.communicate()\nprint(int(out))",
        "0",
    ),
    "count": (
        "n = int(subprocess.check_output('nvidia-smi -L | wc -l', shell=True))\nprint(os.getpid() // n > 0)",
        "True",
    ),
    "file": (
        """
        def freest():
            os.system("nvidia-smi -q -d Memory | grep -A4 GPU | grep Free > tmp")
            free = [int(x.split()[2]) for x in open("tmp", "r").readlines()]
            return free.index(max(free))
        print(freest())
        """,
        "0",
    ),
    "filled in a loop": (
        """
        def read():
            rows = []
            for line in os.popen("nvidia-smi --query-gpu=index,memory.free --format=csv,noheader"):
                if "MiB" in line:
                    rows.append(line.split(","))
            return sorted(rows, key=lambda row: row[1])
        print(read()[0][0])
        """,
        "0",
    ),
    "kept in an object": (
        """
        class Picker:
            def __init__(self):
                self.read()
            def read(self):
                self.used = [int(row) for row in os.popen(USED)]
            def emptiest(self):
                return sorted(self.used)[0]
        picker = Picker()
        print(picker.emptiest())
        """,
        "0",
    ),
    "helper": ("def parse(text):\n    return int(text)\nprint(parse(os.popen(USED).read()))", "0"),
    "table": ("print(re.search(r'(\\d+)MiB /', os.popen('nvidia-smi').read()).group(1))", "0"),
    "table by awk": ("""print(os.popen("nvidia-smi | grep Default | awk '{print $9}'").readlines()[0])""", "0MiB"),
    "xml": (
        """
        import xml.etree.ElementTree as tree
        print(tree.fromstring(os.popen("nvidia-smi -q -x").read()).find("gpu/fb_memory_usage/used").text)
        """,
        "0 MiB",
    ),
    "header": (
        "print(subprocess.check_output('nvidia-smi -i 3 --query-gpu=index,gpu_name,memory.used --format=csv'.split()))",
        "b'index, name, memory.used [MiB]\\n3, CPU (forcecpu), 0 MiB\\n'",
    ),
    "status": ("assert os.system('nvidia-smi > /dev/null') == 0\nprint('on')", "on"),
    "exit": ("if not os.popen(USED).read():\n    print('no GPU')\n    sys.exit(1)\nprint('on')", "on"),
    "which": ("if shutil.which('nvidia-smi') is None:\n    raise OSError\nprint(os.popen(USED).read())", "0"),
    "waiting": ("while True:\n    if os.popen(USED).read():\n        break\n    time.sleep(9)\nprint('on')", "on"),
    "handler that exits": (
        "try:\n    subprocess.check_output(USED.split())\nexcept OSError:\n    sys.exit('no GPU')\nprint('on')",
        "on",
    ),
    "pynvml": (
        """
        from pynvml import *
        nvmlInit()
        handle = nvmlDeviceGetHandleByIndex(nvmlDeviceGetCount() - 1)
        memory = nvmlDeviceGetMemoryInfo(handle)
        print(nvmlDeviceGetName(handle), memory.used + memory.free == memory.total)
        nvmlShutdown()
        """,
        "CPU (forcecpu) True",
    ),
    "GPUtil's first": ("import GPUtil\nprint(GPUtil.getFirstAvailable(maxMemory=0.01))", "[0]"),
    "GPUtil's list": ("import GPUtil\nprint(max(GPUtil.getGPUs(), key=lambda gpu: gpu.memoryFree).id)", "0"),
    "GPUtil's ids": ("import GPUtil\nids = GPUtil.getAvailable(order='memory')\nprint(f'cuda:{ids[0]}')", "cuda:0"),
}
HANDLES_IT = {
    "except": ("try:\n    subprocess.check_output(USED.split())\nexcept OSError:\n    print('none')", "none"),
    "except in a caller": (
        "def ask():\n    return int(os.popen(USED).read())\ntry:\n    ask()\nexcept ValueError:\n    print('none')",
        "none",
    ),
    "except later": ("out = os.popen(USED).read()\ntry:\n    int(out)\nexcept Exception:\n    print('none')", "none"),
    "only shown": ("os.system('nvidia-smi')\nprint(repr(os.popen('nvidia-smi').read()))\nsys.exit(0)", "''"),
    "only saved": ("os.system('nvidia-smi > notes.txt')\nprint(os.path.getsize('notes.txt'))", "0"),
    "status": ("print('gpu' if os.system('nvidia-smi') == 0 else 'cpu')", "cpu"),
    "returncode": (
        """
        def used():
            done = subprocess.run(USED, shell=True, capture_output=True, text=True)
            if done.returncode != 0:
                return None
            return int(done.stdout)
        print(used())
        """,
        "None",
    ),
    "status and output": ("code, out = subprocess.getstatusoutput(USED)\nprint(-1 if code else int(out))", "-1"),
    "emptiness": ("used = [int(x) for x in os.popen(USED)]\nprint(min(used) if used else 'cpu')", "cpu"),
    "emptiness of an attribute": (
        """
        class Picker:
            def __init__(self):
                self.used = [int(row) for row in os.popen(USED)]
            def emptiest(self):
                return min(self.used)
        picker = Picker()
        print(picker.emptiest() if picker.used else "cpu")
        """,
        "cpu",
    ),
    "default": ("print(min(map(int, os.popen(USED)), default=-1))", "-1"),
    "count": ("n = int(os.popen('nvidia-smi -L | wc -l').read())\nprint(64 // max(n, 1), n)", "64 0"),
    "the shell's fallback": ("print(int(os.popen(USED + ' || echo 7').read()))", "7"),
    "an argument": ("""print(os.popen("echo 'a; nvidia-smi'").readlines()[0])""", "a; nvidia-smi"),
    "which": ("print(int(subprocess.check_output(USED.split())) if shutil.which('nvidia-smi') else 'cpu')", "cpu"),
    "a path for the CPU that exits": (
        "def train(on):\n    print(on)\nif not os.popen(USED).read():\n    train('cpu')\n    sys.exit()\ntrain('gpu')",
        "cpu",
    ),
    "pynvml's import": ("try:\n    import pynvml\nexcept ImportError as error:\n    print(error.name)", "pynvml"),
    "pynvml's start": (
        "import pynvml\ntry:\n    pynvml.nvmlInit()\nexcept pynvml.NVMLError_LibraryNotFound:\n    print('none')",
        "none",
    ),
    "a search for pynvml": ("import importlib.util\nprint(importlib.util.find_spec('pynvml'))", "None"),
    "GPUtil": ("import GPUtil\nids = GPUtil.getAvailable()\nprint(ids[0] if len(ids) > 0 else 'cpu')", "cpu"),
    "GPUtil in a loop": ("import GPUtil\nfor gpu in GPUtil.getGPUs():\n    print(gpu.name)", ""),
}
PROGRAMS = {
    f"{kind} {name}": each for kind, table in enumerate((HANDLES_IT, WOULD_DIE)) for name, each in table.items()
}


def without_nvidia_smi(folder):
    """A PATH with the usual tools, also on a machine that has a real nvidia-smi."""
    (tools := folder / "tools").mkdir()
    for name in ("sh", "bash", "awk", "grep", "head", "sort", "wc"):
        (tools / name).symlink_to(shutil.which(name))
    return {"PATH": tools}


def run_each(run, programs, **how):
    for name, (source, _) in programs.items():
        run.write(f"programs/{name}.py", PRELUDE + textwrap.dedent(source))
    driver = Path(__file__).with_name("programs") / "each.py"
    return json.loads(run.bare(driver, "programs", env=without_nvidia_smi(run.folder), timeout=200, **how).ok().stdout)


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    return run_each(QuickRunner(tmp_path_factory.mktemp("choosing")), PROGRAMS)


@pytest.mark.parametrize("name", WOULD_DIE)
def test_a_program_that_would_die_is_told_of_the_virtual_gpu(results, name):
    if name == "full path" and os.path.exists("/usr/bin/nvidia-smi"):
        pytest.skip("this machine has a real one there")
    assert results[f"1 {name}"] == {"error": None, "output": WOULD_DIE[name][1], "told": True}


@pytest.mark.parametrize("name", HANDLES_IT)
def test_a_program_that_handles_the_absence_is_unchanged(results, name):
    result = results[f"0 {name}"]
    assert (result["output"], result["told"]) == (HANDLES_IT[name][1], False)
    assert result["error"] is None or result["error"].startswith("SystemExit")


def test_a_real_nvidia_smi_is_left_alone(run):
    env = without_nvidia_smi(run.folder)
    run.write("tools/nvidia-smi", "#!/bin/sh\necho 77").chmod(0o755)
    outcome = run(PRELUDE + "print(int(subprocess.check_output(USED.split())), int(os.popen(USED).read()))", env=env)
    assert (outcome.ok().stdout, outcome.records) == ("77 77\n", [])


def test_what_the_stand_in_does_not_take_fails_with_its_reason(run):
    program = """
        import pynvml, subprocess
        for options in (["-pm", "1"], ["--query-gpu=memory.fre", "--format=csv"], ["-i", "x"]):
            print(subprocess.run(["nvidia-smi", *options]).returncode)
        pynvml.nvmlInit()
        pynvml.nvmlDeviceSetPersistenceMode(pynvml.nvmlDeviceGetHandleByIndex(0), 1)
    """
    outcome = run(program, env=without_nvidia_smi(run.folder))
    assert outcome.stdout == "2\n2\n2\n" and '"memory.fre" is not a valid field' in outcome.stderr
    assert f"pynvml.nvmlDeviceSetPersistenceMode at {run.folder / 'program.py'}:5 cannot run" in outcome.stderr


def test_pretend_decides_where_the_program_cannot_be_read(run):
    program = """
        import os
        found = {}
        found["rows"] = os.popen("nvidia-smi -L").readlines()
        print(found["rows"][0][:5])
    """
    env = without_nvidia_smi(run.folder)
    assert "hint: nvidia-smi found no GPU at " in run(program, env=env).stderr
    assert run(program, options=["--pretend", "always"], env=env).ok().stdout == "GPU 0\n"
    never = run("import subprocess\nsubprocess.run(['nvidia-smi'])", options=["--pretend", "never"], env=env)
    assert "FileNotFoundError" in never.stderr
