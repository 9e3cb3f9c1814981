"""The diagnosis and the hints, as a torch program's stderr shows them."""

import re

import pytest


def ours(outcome):
    return re.findall(r"^forcecpu: +(.*)", outcome.stderr, re.MULTILINE)


@pytest.mark.framework
def test_a_cpu_branch_that_fails_is_told_what_to_try(run):
    program = """
        import torch
        def slow_path(x):
            return x.view(3)
        x = torch.ones(2)
        print(x.cuda().sum().item() if torch.cuda.is_available() else slow_path(x))
    """
    outcome = run(program)
    error, hint = outcome.stderr.splitlines()[-2:]
    assert outcome.status == 1 and error.startswith("RuntimeError: shape")
    assert re.match(r"forcecpu: hint: .*is_available answered False at \S+program.py:5; try --pretend always", hint)
    assert run(program, options=["--pretend", "always"]).ok().stdout == "2.0\n"


@pytest.mark.gpu_build
@pytest.mark.parametrize("mode", ["audit", "follow"])
def test_a_full_gpu_is_told_of_redirect_mode(run, mode):
    program = "import torch\ntorch.empty(3 << 30, dtype=torch.uint8, device='cuda')"
    outcome = run(program, options=["--mode", mode], venv="torch-gpu", gpu=True)
    assert any(" oom " in event for event in outcome.gpu_uses)
    assert re.search(r"OutOfMemoryError: .*\nforcecpu: hint: the GPU is out of memory.*--mode redirect", outcome.stderr)


@pytest.mark.library
def test_a_tokenizers_transfer_is_shown_at_the_users_line(run):
    program = """
        from transformers import BertTokenizer
        tokenizer = BertTokenizer(vocab={"[UNK]": 0, "[CLS]": 1, "[SEP]": 2, "[PAD]": 3, "[MASK]": 4, "hello": 5})
        batch = tokenizer("hello", return_tensors="pt").to("cuda")
    """
    offline = {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
    outcome = run(program, venv="libraries-torch", env=offline).ok()
    announcement, _, headline, place, source, fix = ours(outcome)
    assert announcement.startswith(f"{run.folder}/program.py:3: torch.Tensor.to asked for ")
    assert headline == "1. torch.Tensor.to puts data on cuda: 3 attempts, 72 B"
    assert re.fullmatch(r"at transformers/\S+, reached from \S+/program.py:3", place)
    assert source.endswith('.to("cuda")') and fix.startswith('fix: use "cpu" there')
