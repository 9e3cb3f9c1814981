"""The script's modules and our dependencies keep out of each other's way."""

import sys

import pytest

from tests.harness.installing import pip
from tests.harness.runner import COMMAND

pytestmark = pytest.mark.usefixtures("probe")

NAMES = "json logging inspect random queue select string typing datetime asyncio threading keyword operator re".split()
# Makes forcecpu load both wrapt and loguru, as a framework's first upload does.
USE_BOTH = """
import sys, probe
patches = probe.patches()
patches.wrap(probe, "sees_gpu", lambda wrapped, instance, args, kwargs: probe.upload())
assert probe.sees_gpu() and probe.loguru_is_loaded()
patches.undo()
"""


@pytest.fixture(scope="module")
def older(tmp_path_factory):
    """Installs a release into a folder of its own."""

    def install(*releases):
        folder = tmp_path_factory.mktemp("older")
        pip("install", "--no-deps", "--no-compile", "--target", folder, *releases)
        return folder

    return install


@pytest.mark.parametrize("way", ["module", "command", "variable", "import"])
@pytest.mark.parametrize("order", ["script first", "forcecpu first"])
def test_files_named_like_standard_modules_stay_the_scripts(run, way, order):
    for name in [*NAMES, "wrapt", "loguru"]:
        run.write(f"app/{name}.py", f"print('{name}'); MINE = True")
    run.write("app/probe.py", (run.folder / "probe.py").read_text())
    imports = "".join(f"import {name}; assert {name}.MINE\n" for name in [*NAMES, "wrapt", "loguru"])
    steps = [imports, USE_BOTH] if order == "script first" else [USE_BOTH, imports]
    script = run.write("app/main.py", "".join([*steps, imports]))
    start = {"module": [sys.executable, "-m", "forcecpu"], "command": [COMMAND]}.get(way, [sys.executable])
    log = run.folder / "log.jsonl"
    environ = {"FORCECPU": 1 if way == "variable" else None, "FORCECPU_LOG": log}
    outcome = run.command(*start, script, env=environ, log=log).ok()
    assert outcome.stdout.split() == [*NAMES, "wrapt", "loguru"]
    assert len(outcome.records) == 1 and "kept on the CPU" in outcome.stderr


def test_reading_rules_at_start_up_takes_no_name_either(run):
    run.write("app/string.py", "MINE = True")
    rules = run.write("rules.toml", "")
    script = run.write("app/main.py", "import string; assert string.MINE")
    run.bare(script, env={"FORCECPU": 1, "FORCECPU_RULES": rules}).ok()
    run(script, options=["--rules", rules]).ok()


def test_a_load_leaves_the_import_system_as_it_was(run):
    run(f"import builtins; before = builtins.__import__\n{USE_BOTH}\nassert builtins.__import__ is before").ok()


def test_an_import_hook_that_arrives_during_a_load_goes_on_working(run):
    hook = """
        import builtins
        seen, original = [], builtins.__import__
        builtins.__import__ = lambda name, *rest: seen.append(name) or original(name, *rest)
    """
    run.write("hook.py", hook)
    run(f"import probe; hook = probe.isolation().load('hook')\n{USE_BOTH}\nassert 'wrapt' in hook.seen").ok()


@pytest.mark.posix("fork")
def test_a_child_forked_in_the_middle_of_a_load_can_import_the_same_module(run):
    run.write("slow.py", "import __main__\n__main__.begun.set()\n__main__.may_finish.wait()\nDONE = True")
    program = """
        import os, signal, threading, probe
        begun, may_finish = threading.Event(), threading.Event()
        threading.Thread(target=probe.isolation().load, args=["slow"]).start()
        begun.wait()
        child = os.fork()
        may_finish.set()
        if child == 0:
            signal.alarm(60)
            import slow
            os._exit(not slow.DONE)
        print(os.waitpid(child, 0)[1])
    """
    assert run(program).ok().stdout == "0\n"


@pytest.mark.parametrize(("loguru", "wrapt"), [("0.6.0", "1.14.1"), ("0.7.2", "1.17.3")])
@pytest.mark.packaging
@pytest.mark.framework
def test_older_releases_are_the_scripts_whether_vendored_or_all_that_is_installed(run, older, loguru, wrapt):
    folder = older(f"loguru=={loguru}", f"wrapt=={wrapt}")
    check = """
import multiprocessing
multiprocessing.set_start_method("spawn")
import loguru, wrapt
loguru.logger.info("mine")
print(loguru.__version__, wrapt.__version__)
"""
    installed = f"import probe; probe.isolation().dependency_folders = lambda: [{str(folder)!r}]"
    for prelude in ("", installed):
        outcome = run(prelude + USE_BOTH + check, env={"PYTHONPATH": folder}).ok()
        assert outcome.stdout.split() == [loguru, wrapt]
        assert [outcome.stderr.count(text) for text in ("mine", "kept on the CPU", "1 GPU attempt")] == [1, 1, 1]
    program = "import torch, wrapt; print(torch.ones(2, device='cuda').cuda().sum().item(), wrapt.__version__)"
    program += "; import forcecpu; forcecpu.disable(); assert not hasattr(torch.nn.Module.cuda, '__wrapped__')"
    assert run(f"{installed}\n{program}", env={"PYTHONPATH": folder}).ok().stdout.split() == ["2.0", wrapt]
