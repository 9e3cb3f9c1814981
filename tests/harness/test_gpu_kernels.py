"""The fake GPU that computes gives real cuda tensors with right values."""

import pytest

from tests.harness import gpu

pytestmark = pytest.mark.gpu_build

PROGRAM = """
    import copy, sys
    import torch
    from torch import nn

    x = torch.arange(6.0, device="cuda").view(2, 3)
    product = x @ x.T
    assert product.is_cuda and product.tolist() == [[5, 14], [14, 50]] and torch.cuda.memory_allocated() > 0
    snapshot = product.cpu()
    assert torch.add(product, 1, out=product) is product
    assert (snapshot[0, 0].item(), product[0, 0].item()) == (5, 6)
    with torch.autocast("cuda"):
        assert (x @ x.T).dtype is torch.float16

    torch.manual_seed(0)
    host_state, first, second = torch.get_rng_state(), torch.rand(4, device="cuda"), torch.rand(4, device="cuda")
    assert torch.equal(host_state, torch.get_rng_state()) and not torch.equal(first, second)
    torch.cuda.manual_seed(0)
    assert torch.equal(first, torch.rand(4, device="cuda"))

    def gradients(layers, batch):
        convolution, lstm = layers
        lstm(convolution(batch).relu())[0].square().sum().backward()
        return [parameter.grad.cpu() for parameter in layers.parameters()]

    layers, batch = nn.ModuleList([nn.Conv1d(2, 3, 2), nn.LSTM(4, 4)]), torch.randn(2, 2, 5)
    torch.testing.assert_close(gradients(copy.deepcopy(layers).cuda(), batch.cuda()), gradients(layers, batch))

    for mistake in (lambda: x + torch.ones(3), lambda: torch.empty(2**30, device="cuda")):
        try:
            mistake()
        except RuntimeError as error:
            print(type(error).__name__)
    print(x.device, sys.argv[1:], "forcecpu" in sys.modules)
"""


def test_it_computes_on_the_gpu(run):
    outcome = run.computing(PROGRAM, "argument").ok()
    assert outcome.stdout.splitlines() == ["RuntimeError", "OutOfMemoryError", "cuda:0 ['argument'] False"]
    assert outcome.gpu_uses


def test_fork_each_names_the_programs_that_fail(run):
    right, wrong = (run.write(f"{n}.py", f"import torch\nassert torch.ones(1).cuda() * 4 % 3 == {n}") for n in (1, 2))
    assert run.computing(gpu.FORK_EACH, wrong, right).ok().stdout == f"{wrong}\n"


def test_it_refuses_to_run_without_the_fake_gpu(run):
    outcome = run.python(gpu.KERNELS, run.write("program.py", "print('ran')"), venv="torch-gpu")
    assert outcome.stdout == "" and "needs the fake GPU" in outcome.stderr
