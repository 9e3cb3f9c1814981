"""--kernels: the user's stand-ins, without a change to the program."""

import pytest

KERNELS = "import forcecpu\nprint('ran')\nforcecpu.register_kernel('splat_cuda.forward', abs)\n"
USE = "import splat_cuda\nprint(splat_cuda.forward(-2), flush=True)\n"


@pytest.mark.parametrize("source", ["mine/kernels.py", "mine.kernels"])
def test_a_file_or_a_module_runs_when_needed_in_each_process(run, source):
    run.write("mine/kernels.py", KERNELS)
    children = (
        f"import subprocess, sys\nfor code in ('pass', {USE!r}):\n    subprocess.run([sys.executable, '-c', code])"
    )
    outcome = run(f"print('started')\n{USE}{children}", options=["--kernels", source])
    assert outcome.ok().stdout.split() == ["started", "ran", "2", "ran", "2"]


def test_the_variable_and_enable_and_an_extension_that_loads(run):
    run.write("kernels.py", KERNELS)
    run.write("splat_cuda.py", "def forward(x):\n    raise RuntimeError('needs CUDA')")
    assert run.bare(USE, env={"FORCECPU": "1", "FORCECPU_KERNELS": "kernels.py"}).ok().stdout == "ran\n2\n"
    assert run.bare(f"import forcecpu\nforcecpu.enable(kernels='kernels')\n{USE}").ok().stdout == "ran\n2\n"


@pytest.mark.parametrize(
    ("source", "reason"), [("absent.py", "cannot read"), ("absent", "not found"), ("bad.py", "line 1")]
)
def test_what_cannot_be_read_is_refused_at_once(run, source, reason):
    run.write("bad.py", "def")
    outcome = run("print('started')", options=["--kernels", source])
    assert outcome.status and not outcome.stdout and reason in outcome.stderr and outcome.stderr.count("\n") <= 2


def test_a_failure_of_the_file_is_not_taken_for_a_missing_extension(run):
    run.write("kernels.py", f"import absent\n{KERNELS}")
    outcome = run("try:\n    import splat_cuda\nexcept ImportError:\n    pass", options=["--kernels", "kernels.py"])
    assert outcome.status and "kernels.py failed: ModuleNotFoundError" in outcome.stderr


@pytest.mark.framework
def test_torch_is_imported_by_the_program_first(run):
    run.write("kernels.py", "import forcecpu, torch\nforcecpu.register_kernel('.'.join(('fused', 'act')), torch.relu)")
    program = """
        import sys
        assert "torch" not in sys.modules
        import torch, fused
        print(fused.act(-torch.ones(1).cuda()).item())
    """
    assert run(program, options=["--kernels", "kernels.py"]).ok().stdout == "0.0\n"
