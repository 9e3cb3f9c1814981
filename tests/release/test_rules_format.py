"""A rules file written for release 0.1.0 still has its effects."""

from pathlib import Path

import pytest

RULES = Path(__file__).parent / "data" / "rules.toml"

MODELS = """
    class Detector:
        def __init__(self, config, use_gpu=True):
            print(config, use_gpu)

    class Tracker:
        def __init__(self, options, gpu_id=0, half=True, scale=1.0, providers=None):
            print(vars(options), gpu_id, half, scale, providers)

    class Segmenter:
        def __init__(self, device):
            print(device)

    class Exported:
        def __init__(self, use_cuda):
            print(use_cuda)

    class Loader:
        def move(self, device):
            return device

        @classmethod
        def load(cls, device):
            return device

        @staticmethod
        def choose(device):
            return device

    class Watched:
        def __init__(self, device):
            print(device)
"""
SCRIPT = """
    from types import SimpleNamespace
    import project
    from project.models import Detector, Loader, Segmenter, Tracker, Watched

    class First:
        def __init__(self, use_gpu):
            print(use_gpu)

    class Second:
        def __init__(self, use_gpu):
            print(use_gpu)

    config = {"model": {"device": "cuda:0"}}
    Detector(config, True)
    assert config == {"model": {"device": "cuda:0"}}
    Tracker(SimpleNamespace(stages=["cuda", "other"]))
    Segmenter(device="cuda")
    project.Exported(True)
    print(Loader().move("cuda"), Loader.load("cuda"), Loader.choose("cuda"))
    print(project.build())
    First(True)
    Second(True)
    Watched("cuda")
"""
FORCED = [
    "{'model': {'device': 'cpu'}} False",
    "{'stages': ['cpu', 'other'], 'added': 'new'} -1 False 0.5 ['CPUExecutionProvider']",
    "cpu",
    "False",
    "cpu cpu cpu",
    "{'use_gpu': False}",
    "False",
    "False",
    "cuda",
]
LOGGED = [
    *(f"project.models.{name}" for name in ("Detector", "Tracker", "Segmenter")),
    "project.Exported",
    *(f"project.models.Loader.{name}" for name in ("move", "load", "choose")),
    *("project.build", "__main__.First", "predict.Second", "project.models.Watched"),
]


@pytest.fixture
def script(run):
    run.write("project/__init__.py", "from .models import Exported\ndef build(**options): return options")
    run.write("project/models.py", MODELS)
    return run.write("predict.py", SCRIPT)


def test_every_rule_forces_its_values_and_is_logged(run, script):
    outcome = run(script, options=["--rules", RULES]).ok()
    assert outcome.stdout.splitlines() == FORCED
    assert [(record["kind"], record["api"]) for record in outcome.records] == [("constructor", api) for api in LOGGED]
    assert "never matched" not in outcome.stderr


def test_audit_mode_logs_the_calls_and_changes_none(run, script):
    outcome = run(script, options=["--quiet", "--mode", "audit", "--rules", RULES]).ok()
    assert outcome.stdout.splitlines()[0] == "{'model': {'device': 'cuda:0'}} True"
    assert [(record["api"], record["action"]) for record in outcome.records] == [(api, "allowed") for api in LOGGED]
