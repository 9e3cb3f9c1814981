"""Cases through the runner, in a fresh process on a GPU build. test_forked.py runs them all, on every build."""

from pathlib import Path

import pytest

FOLDER = Path(__file__).parent
CASES = sorted([*FOLDER.glob("paddle_*.py"), *FOLDER.glob("torch_*.py")])
# Those that start other processes or depend on what is imported first, and the two of the control.
FRESH = """paddle_loader_places paddle_subprocess_child paddle_tensor_cuda paddle_use_gpu_flag_ignored
    paddle_worker_reads_its_gpu torch_compile_on_gpu torch_cpu_flag_ignored torch_cuda_tensor_forms torch_ddp_nccl
    torch_guard_is_available torch_loader_fork_workers torch_multiprocessing_spawn torch_subprocess_child
    torch_sync_batchnorm_two_gpus torch_unharmed_self_skipping_tests"""


def name(case):
    return case.stem


@pytest.mark.parametrize("case", [FOLDER / f"{stem}.py" for stem in FRESH.split()], ids=name)
@pytest.mark.gpu_build
def test_on_the_gpu_build_with_the_gpu_untouched(run, case):
    outcome = run(case, venv=f"{case.stem.partition('_')[0]}-gpu", gpu=True).ok()
    assert outcome.gpu_contacts == [] and "could not patch" not in outcome.stderr


@pytest.mark.parametrize("case", ["torch_cuda_tensor_forms", "paddle_tensor_cuda"])
@pytest.mark.gpu_build
def test_the_control_touches_the_gpu(run, case):
    outcome = run.bare(FOLDER / f"{case}.py", venv=f"{case.partition('_')[0]}-gpu", gpu=True)
    assert outcome.gpu_uses


def test_every_case_is_named_for_its_framework():
    assert [path.name for path in FOLDER.glob("*.py") if path not in CASES and not path.match("test_*")] == []
