"""The torch cases without forcecpu, on the fake GPU that computes: what they assert is what torch's CUDA build does."""

from pathlib import Path

import pytest

from tests.harness import gpu

CASES = sorted(Path(__file__).parent.glob("torch_*.py"))
CANNOT_RUN = {
    "it has one GPU": ["*_two_gpus", "data_parallel_replica_losses", "result_on_second_gpu"],
    "it has no NCCL": ["ddp_nccl", "destroy_group_after_collective", "sync_batchnorm"],
    "it has no graphs or event timing": ["graph_*", "event_timing"],
    "it has the CPU's arithmetic": ["long_l1_norm", "lstsq_residuals"],
    "the CPU lacks the kernel": ["factories_sparse", "half_fft", "sdpa_kernel_choice", "unharmed_optional_gpu_path"],
    "a fresh child process does not compute": ["multiprocessing_spawn", "subprocess_child"],
    "the case expects the CPU's answer, or that there is no GPU": [
        *("released_*", "unharmed_cpu_branch_exits", "unharmed_fallback_in_caller"),
        *("unharmed_locals_freed", "unharmed_self_skipping_tests"),
    ],
}
PATTERNS = [f"torch_{name}.py" for names in CANNOT_RUN.values() for name in names]


@pytest.mark.gpu_build
def test_the_cases_pass_on_a_gpu(run):
    outcome = run.computing(gpu.FORK_EACH, *(case for case in CASES if not any(map(case.match, PATTERNS)))).ok()
    assert outcome.stdout == "", outcome.stderr
    assert outcome.gpu_uses


def test_every_exception_names_a_case():
    assert [pattern for pattern in PATTERNS if not any(case.match(pattern) for case in CASES)] == []
