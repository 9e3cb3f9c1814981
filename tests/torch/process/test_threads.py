import pytest

pytestmark = pytest.mark.framework


def test_a_quota_limits_threads_unless_the_user_chose(run, probe):
    program = """
        import os

        import torch

        import forcecpu
        import probe

        # A host of four cores, of which the container may use two.
        torch._C.set_num_threads(4)
        probe.host().allowed_cores = lambda: 2
        choices = (lambda: None, lambda: os.environ.update(OMP_NUM_THREADS="4"), lambda: torch.set_num_threads(3))
        for choose in choices:
            choose()
            before = torch.get_num_threads()
            torch.ones(1).cuda()
            during = torch.get_num_threads()
            forcecpu.disable()
            print(before, during, torch.get_num_threads())
            os.environ.pop("OMP_NUM_THREADS", None)
            forcecpu.enable()
    """
    outcome = run(program, env={"OMP_NUM_THREADS": None, "MKL_NUM_THREADS": None, "MKL_DYNAMIC": "FALSE"}).ok()
    assert outcome.stdout.splitlines() == ["4 2 4", "4 4 4", "3 3 3"]
