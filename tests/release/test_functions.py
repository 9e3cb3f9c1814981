"""What the public functions of release 0.1.0 do."""

import json

import pytest

pytestmark = pytest.mark.usefixtures("probe")

QUIET = {"FORCECPU_QUIET": "1"}


def printed(run, program, *arguments, env=QUIET):
    return run.bare(program, *arguments, env=env).ok().stdout.splitlines()


def test_the_import_switches_on_and_disable_switches_off(run):
    program = """
        import os
        from probe import upload
        before = dict(os.environ)
        import forcecpu
        print(forcecpu.is_enabled(), upload(), os.environ["CUDA_VISIBLE_DEVICES"])
        forcecpu.disable()
        print(forcecpu.is_enabled(), upload(), dict(os.environ) == before)
        forcecpu.enable()
        print(forcecpu.is_enabled(), upload())
    """
    assert printed(run, program) == ["True True -1", "False False True", "True True"]


def test_off_in_the_variable_stops_the_imports_but_not_enable(run):
    program = """
        import forcecpu.follow
        from probe import upload
        print(forcecpu.is_enabled())
        forcecpu.enable()
        print(forcecpu.is_enabled(), upload())
    """
    assert printed(run, program, "--cpu", env={**QUIET, "FORCECPU": "0"}) == ["False", "True True"]


def test_enable_changes_only_the_settings_given(run):
    run.write("rules.toml", '[[rule]]\ntarget = "models.build"\nforce = { half = false }')
    run.write("models.py", "def build(half): return half")
    program = """
        import os, pathlib, forcecpu, models
        from probe import upload
        forcecpu.enable(log=pathlib.Path("kept.jsonl"), quiet=True, pretend="never", rules="rules.toml")
        print(upload(1), models.build(True))
        forcecpu.enable(mode="audit")
        print(upload(2), os.environ["FORCECPU_PRETEND"])
        forcecpu.enable("redirect")
        print(models.build(True))
        forcecpu.enable("off")
        print(forcecpu.is_enabled())
    """
    outcome = run.bare(program).ok()
    assert (outcome.stdout.splitlines(), outcome.stderr) == (["True False", "False never", "False", "False"], "")
    records = map(json.loads, (run.folder / "kept.jsonl").read_text().splitlines())
    allocations = [(record["bytes"], record["action"]) for record in records if record["kind"] == "allocation"]
    assert allocations == [(1, "redirected"), (2, "allowed")]


def test_a_bad_setting_raises_and_changes_nothing(run):
    program = """
        import forcecpu
        from probe import upload
        bad = {"mode": "fast", "log": "absent/log.jsonl", "quiet": "very", "pretend": "often", "rules": "absent.toml"}
        for name, value in bad.items():
            try:
                forcecpu.enable(**{"mode": "audit", name: value})
            except forcecpu.SettingsError:
                print(name, upload())
    """
    assert printed(run, program) == ["mode True", "log True", "quiet True", "pretend True", "rules True"]


def test_strict_mode_raises_and_fails_a_program_that_catches_the_error(run):
    program = """
        import forcecpu
        from probe import upload
        forcecpu.enable("strict", quiet=True)

        def build(use_gpu=True):
            return use_gpu

        forcecpu.add_rule(build, use_gpu=False)
        print(upload(kind="default"), build())
        for request in (upload, lambda: build(True)):
            try:
                request()
            except forcecpu.GpuAttemptError:
                print("caught")
    """
    outcome = run.bare(program)
    assert outcome.stdout.split() == ["True", "False", "caught", "caught"]
    assert outcome.status != 0


def test_attempts_gives_the_latest_ten_thousand_oldest_first(run):
    program = """
        import forcecpu
        from probe import upload
        for size in range(10_005):
            upload(size)
        attempts = forcecpu.attempts()
        print(len(attempts), attempts[0].bytes, attempts[-1]["bytes"], isinstance(attempts[0], forcecpu.Attempt))
    """
    assert printed(run, program) == ["10000 5 10004 True"]


def test_add_rule_takes_a_class_a_function_a_name_or_a_rule(run):
    run.write("models.py", "def by_name(device): return device\ndef by_rule(options, half): return options, half")
    run.write("loose.py", "def build(target, force): return target, force")
    program = """
        import forcecpu, loose, models

        class Tracker:
            def __init__(self, options, half=True):
                print(options, half)

        forcecpu.add_rule(Tracker, {"options.gpu_id": -1}, half=False)
        forcecpu.add_rule(loose.build, target=None, force=False)
        forcecpu.add_rule("models.by_name", device="cpu")
        rule = forcecpu.Rule("models:by_rule", {"options.device": "cpu"}, half=False)
        print(forcecpu.add_rule(rule) is rule)
        Tracker({"gpu_id": 0})
        print(loose.build(1, 2), models.by_name("cuda"), models.by_rule({"device": "cuda"}, True))
        forcecpu.disable()
        print(models.by_name("cuda"))
        forcecpu.enable(quiet=True)
        print(models.by_name("cuda"))
    """
    forced = "(None, False) cpu ({'device': 'cpu'}, False)"
    assert printed(run, program) == ["True", "{'gpu_id': -1} False", forced, "cuda", "cpu"]


def test_register_kernel_is_a_function_and_a_decorator(run):
    run.write("networks/__init__.py", "")
    program = """
        import forcecpu

        @forcecpu.register_kernel("splat_cuda.forward")
        def forward(x, scale=1):
            return x * scale

        print(forcecpu.register_kernel(name="splat_cuda.backward", function=abs) is abs, forward(2))
        import splat_cuda, networks.splat_cuda
        print(splat_cuda.forward(2, scale=3), networks.splat_cuda.backward(-4))
        print(*[(attempt.kind, attempt.api) for attempt in forcecpu.attempts()])
    """
    logged = "('kernel', 'splat_cuda.forward') ('kernel', 'networks.splat_cuda.backward')"
    assert printed(run, program) == ["True 2", "6 4", logged]


@pytest.mark.parametrize(("flag", "expected"), [("--use_gpu=False", "True True"), ("--use_gpu=True", "False False")])
def test_importing_follow_obeys_the_command_line(run, flag, expected):
    program = """
        import forcecpu.follow
        from probe import upload
        print(forcecpu.is_enabled(), upload())
    """
    assert printed(run, program, flag) == [expected]


def test_follow_mode_switches_on_when_a_known_constructor_is_told_cpu(run):
    program = """
        import forcecpu.follow

        class Detector:
            def __init__(self, use_gpu):
                print(use_gpu, forcecpu.is_enabled())

        forcecpu.add_rule(Detector, use_gpu=False)
        Detector(True), Detector(False), Detector(True)
    """
    assert printed(run, program) == ["True False", "False True", "False True"]


ASK_FOR_THE_CPU = [
    *("--use_gpu=False", "--use-gpu false", "--USE_GPU=FALSE", "--use_cuda 0", "--no-cuda", "--disable-gpu"),
    *("--cpu", "--use_cpu", "--cpu-only"),
    *("--device cpu", "--device -1", "--accelerator cpu"),
    *("--gpu -1", "--gpu_ids -1", "--device_id -1", "--ngpu 0"),
    *("-o Global.use_gpu=False", "trainer.accelerator=cpu", "MODEL.DEVICE cpu"),
    *("--device cuda --cpu", "--use_gpu=False --gpu_id 0"),
]
DO_NOT = [
    *("", "--cpu --device cuda", "--gpu 0", "--gpus 0", "--cuda 0"),
    *("--cpu_threads 4", "--cpu 4", "--offload_device cpu", "-- --cpu"),
]


def test_follow_mode_reads_every_flag_in_the_manual(run):
    program = """
        import sys, forcecpu
        for line in sys.argv[1:]:
            forcecpu.disable()
            sys.argv[1:] = line.split()
            forcecpu.enable("follow")
            if forcecpu.is_enabled():
                print(line)
    """
    assert printed(run, program, *ASK_FOR_THE_CPU, *DO_NOT) == ASK_FOR_THE_CPU
