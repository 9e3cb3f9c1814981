"""Changing the settings while forcecpu is on, the scope of a decision, and what a program pickles."""

import pytest

pytestmark = pytest.mark.usefixtures("probe")

DETECTOR = """
class Detector:
    def __init__(self, use_gpu=True, device="cuda"):
        self.given = use_gpu, device
"""


def rule(argument):
    return f'[[rule]]\ntarget = "library.Detector"\nforce = {{ {argument} }}\n'


def test_at_no_call_during_a_change_is_the_program_unprotected(run):
    run.write("library.py", DETECTOR)
    run.write("first.toml", rule("use_gpu = false"))
    run.write("second.toml", rule("use_gpu = false, device = 'cpu'"))
    program = """
        import ctypes, os, sys, forcecpu, library, probe
        getenv = ctypes.CDLL("ucrtbase" if os.name == "nt" else None).getenv
        getenv.restype = ctypes.c_char_p
        policy, putenv, seen = probe.policy(), os.putenv, set()
        def look(frame, event, argument):
            if event == "return" and frame.f_globals["__name__"].startswith("forcecpu."):
                with policy.already_counted():
                    built = library.Detector().given[0]
                seen.add((policy.on_cpu(), os.putenv is putenv, getenv(b"CUDA_VISIBLE_DEVICES"), built))
        sys.setprofile(look)
        for change in ({"quiet": True}, {"mode": "strict"}, {"log": "new.jsonl"}, {"rules": "second.toml"}):
            forcecpu.enable(**change)
        sys.setprofile(None)
        print(seen)
    """
    assert run(program, options=["--rules", "first.toml"]).ok().stdout == "{(True, True, b'-1', False)}\n"


def test_each_changed_setting_takes_effect_here_and_in_children(run):
    run.write("library.py", DETECTOR)
    run.write("first.toml", rule("use_gpu = false"))
    run.write("second.toml", rule("device = 'cpu'"))
    run.write("none.toml", "")
    program = """
        import os, subprocess, sys, forcecpu, library, probe
        for rules in ("first", "second", "none", "first"):
            forcecpu.enable(rules=f"{rules}.toml", log=f"{rules}.jsonl", quiet=rules == "none")
            print(*library.Detector().given, probe.upload(), os.environ.get("FORCECPU_QUIET"))
        forcecpu.enable("strict", pretend="never")
        child = "import probe; print(*map(probe.settings().get, ('FORCECPU', 'FORCECPU_PRETEND')))"
        subprocess.run([sys.executable, "-c", child], env={})
        forcecpu.disable()
        print([name for name in os.environ if name.startswith("FORCECPU")])
    """
    assert run.bare(program).ok().stdout.splitlines() == [
        *("False cuda True None", "True cpu True None", "True cuda True 1", "False cuda True None"),
        *("strict never", "[]"),
    ]
    logs = [(run.folder / f"{name}.jsonl").read_text().count("\n") for name in ("first", "second", "none")]
    assert logs == [4, 2, 1]


def test_a_scope_can_keep_its_attempts_on_the_cpu_while_the_rest_has_the_gpu(run):
    program = """
        import threading, types, probe
        policy, module = probe.policy(), types.SimpleNamespace(ask=lambda: "real")
        probe.patches().redirect(module, "ask", lambda *_: "stand-in")
        show = lambda: print(probe.upload(), policy.query("torch", "ask", "cuda"), module.ask())
        show()
        with policy.inside("Detector", on_cpu=True), policy.inside("Backbone"):
            show()
            (thread := threading.Thread(target=show)).start(), thread.join()
        show()
    """
    outcome = run(program, options=["--mode", "audit"]).ok()
    assert outcome.stdout.splitlines() == ["False False real", "True True stand-in", *["False False real"] * 2]
    assert [(record["action"], record["inside"]) for record in outcome.of_kind("allocation")[:2]] == [
        ("allowed", []),
        ("redirected", ["Detector", "Backbone"]),
    ]


def test_loading_a_pickle_never_switches_forcecpu_on(run):
    program = """
        import copy, os, pickle, subprocess, sys, forcecpu, probe
        probe.upload(5)
        errors = forcecpu.GpuAttemptError("a"), forcecpu.UnsupportedOnCpuError("b"), forcecpu.SettingsError("c")
        own = (*errors, forcecpu.attempts()[0])
        for twins in (pickle.loads(pickle.dumps(own)), copy.deepcopy(own), map(copy.copy, own)):
            assert [(type(twin), str(twin)) for twin in twins] == [(type(each), str(each)) for each in own]
        patched = pickle.dumps((os._exit, os.putenv, os.execve, sys.exit, subprocess.Popen.__init__))
        assert b"forcecpu" not in patched
        open("saved", "wb").write(pickle.dumps(own) + patched)
    """
    run(program, options=["--mode", "redirect"]).ok()
    loader = """
        import pickle, sys
        with open("saved", "rb") as file:
            own, _ = pickle.load(file), pickle.load(file)
        print(*(type(each).__name__ for each in own), own[0], own[3]["bytes"], "forcecpu" in sys.modules)
    """
    assert run.bare(loader).ok().stdout == "RuntimeError RuntimeError ValueError dict a 5 False\n"
