"""Which failures are put down to the answer "there is no GPU".

PYTEST_DONT_REWRITE: forcecpu reads the bytecode of an assert here.
"""

import runpy
import textwrap
from pathlib import Path

import pytest
import torch

import forcecpu
from forcecpu.accounting import hints

PRELUDE = """
import argparse, torch
def on_gpu(): return torch.ones(2).cuda()
def on_cpu(): return torch.ones(2).view(3)
"""
CPU_BRANCH_FAILS = {
    "an else": "if torch.cuda.is_available():\n    on_gpu()\nelse:\n    on_cpu()",
    "an expression": "x = on_gpu() if torch.cuda.is_available() else on_cpu()",
    "a count": "if torch.cuda.device_count() == 0:\n    on_cpu()",
    "an early return": """
        def main():
            if torch.cuda.is_available():
                return on_gpu()
            on_cpu()
        main()
    """,
    "a flag passed on": """
        def main(fast):
            if not fast:
                on_cpu()
        args = argparse.Namespace(no_cuda=False)
        args.cuda = torch.cuda.is_available()
        main(args.cuda)
    """,
    "a device": """
        device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
        if device.type == "cpu":
            on_cpu()
    """,
    "an attribute that is never set": """
        class Model:
            def __init__(self):
                if torch.cuda.is_available():
                    self.weights = on_gpu()
        Model().weights
    """,
    "a value left at None": "scale = None\nif torch.cuda.is_available():\n    scale = on_gpu()\n2 * scale",
    "a refusal far away": """
        settings = [torch.cuda.is_available()]
        if not all(settings):
            raise RuntimeError("this model needs a GPU")
    """,
    "a function chosen earlier": "work = on_gpu if torch.cuda.is_available() else on_cpu\nwork()",
    "a class chosen earlier": """
        class Fast:
            def run(self): on_gpu()
        class Slow:
            def run(self): raise NotImplementedError
        if torch.cuda.is_available():
            model = Fast()
        else:
            model = Slow()
        model.run()
    """,
    "a tensor's flag": "x = on_gpu()\non_gpu() if x.is_cuda else on_cpu()",
    "a tensor's other flag": "x = on_gpu()\non_cpu() if x.is_cpu else on_gpu()",
    "a tensor's device": "x = on_gpu()\non_gpu() if x.device.type == 'cuda' else on_cpu()",
    "a key": "kind = 'cuda' if torch.cuda.is_available() else 'cpu'\n{'cuda': on_gpu}[kind]()",
    "a divisor": "count = 2 if torch.cuda.is_available() else 0\n64 // count",
    "a file that only it needs": "if not torch.cuda.is_available():\n    open('cpu_weights.pt')",
    "a flag and the answer": """
        args = argparse.Namespace(no_cuda=False)
        use_cuda = not args.no_cuda and torch.cuda.is_available()
        if use_cuda:
            on_gpu()
        else:
            on_cpu()
    """,
}
FAILS_ANYWAY = {
    "after the branch": "device = 'cuda' if torch.cuda.is_available() else 'cpu'\ntorch.ones(2, device=device).view(3)",
    "in both arms": "if torch.cuda.is_available():\n    on_cpu()\nelse:\n    on_cpu()",
    "under another condition": "print(torch.cuda.is_available())\nif not torch.ones(1).sum() > 1:\n    on_cpu()",
    "a refusal about something else": "print(torch.cuda.is_available())\nraise ValueError('no such data set')",
    "in a class of both arms": """
        class Model(torch.nn.Module):
            def forward(self): on_cpu()
        model = Model().cuda() if torch.cuda.is_available() else Model()
        model()
    """,
    "a file that both need": """
        def read(): open("data.csv")
        def fast(): read()
        def slow(): read()
        fast() if torch.cuda.is_available() else slow()
    """,
    "for a tensor on the host": "on_gpu() if torch.ones(1).is_cuda else on_cpu()",
    "with no question asked": "on_cpu()",
}


def run(source, pretend):
    """The error that the program dies of, if any."""
    forcecpu.enable(pretend=pretend)
    program = Path(f"{pretend}.py").absolute()
    program.write_text(PRELUDE + textwrap.dedent(source))
    try:
        runpy.run_path(str(program))
    except Exception as error:
        return error
    return None


@pytest.mark.parametrize("name", CPU_BRANCH_FAILS)
def test_a_cpu_branch_that_fails_gets_advice_that_works(name):
    hint = hints.for_error(run(CPU_BRANCH_FAILS[name], "never"))
    assert "--pretend always" in hint and "never.py:" in hint
    assert run(CPU_BRANCH_FAILS[name], "always") is None


@pytest.mark.parametrize("name", FAILS_ANYWAY)
def test_a_failure_that_a_gpu_would_share_gets_none(name):
    assert hints.for_error(run(FAILS_ANYWAY[name], "never")) is None
    assert run(FAILS_ANYWAY[name], "always") is not None


def test_a_pretended_answer_that_leads_to_a_gpu_library_is_named():
    hint = hints.for_error(run("if torch.cuda.is_available():\n    import cudf", "always"))
    assert hint.startswith("cudf works only on a GPU") and "--pretend never" in hint


@pytest.mark.parametrize(
    ("other_arm", "is_offered"),
    [("", False), ("elif x.is_cuda == False:\n    assert False", False), ("else:\n    x += 1", True)],
)
def test_the_truth_is_offered_only_where_the_cpus_arm_would_do_the_work(other_arm, is_offered):
    forcecpu.enable(pretend="always")
    Path("layer.py").write_text(f"{PRELUDE}x = on_gpu()\nif x.is_cuda == True:\n    import cupy\n{other_arm}")
    with pytest.raises(forcecpu.UnsupportedOnCpuError) as caught:
        runpy.run_path(str(Path("layer.py").absolute()))
    assert ("--pretend never" in (hints.for_error(caught.value) or "")) == is_offered


def test_a_stand_in_for_a_build_that_was_withheld():
    Path("op.cu").write_text('m.def("upfirdn2d", &upfirdn2d);')
    source = """
        from torch.utils.cpp_extension import load
        try:
            op = load("upfirdn2d", ["op.cu"])
        except Exception:
            op = None
        op.upfirdn2d
    """
    assert "to get it, make that call outside its `try`" in hints.for_error(run(source, "guards"))


def test_queries_are_logged_with_their_answers():
    print(torch.cuda.is_available())
    assert torch.cuda.is_available()
    torch.cuda.get_device_capability()
    truth, pretence, capability = (each for each in forcecpu.attempts() if each.file == __file__)
    assert (truth.answer, truth.pretended, pretence.answer, pretence.pretended) == (False, False, True, True)
    assert [type(part) for part in capability.answer] == [int, int]
