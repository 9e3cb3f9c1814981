import json

import pytest

PROJECT = """
    class Detector:
        def __init__(self, weights="", use_gpu=True, *, cfg=None):
            self.use_gpu, self.cfg = use_gpu, cfg

        @classmethod
        def load(cls, device="cuda"):
            return device

        @staticmethod
        def warm(size=1, device="cuda", /):
            return size, device

    class Small(Detector):
        def __init__(self, *args, **kwargs):
            super().__init__(*args, **kwargs)

    def build(**options):
        return options
"""


@pytest.fixture
def ruled(run):
    """Runs a program beside the package `project`, with `{target: values to force}` as its rules file."""
    run.write("project/__init__.py", "from .models import Detector, build")
    run.write("project/models.py", PROJECT)

    def ruled(rules, program, *options, **how):
        text = ""
        for target, force in rules.items():
            values = "".join(f"force.{key} = {json.dumps(value)}\n" for key, value in force.items())
            text += f"[[rule]]\ntarget = {json.dumps(target)}\n{values}"
        run.write("rules.toml", text)
        return run(program, options=["--rules", "rules.toml", *options], **how)

    return ruled
