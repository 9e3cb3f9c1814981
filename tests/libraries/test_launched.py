"""Under torchrun, the processes of a job written for several GPUs still train one model together."""

import pytest

ACCELERATE = """
    import accelerate, torch
    accelerate.PartialState()
    accelerator = accelerate.Accelerator()
    model = accelerator.prepare(torch.nn.Linear(1, 1, bias=False))
    accelerator.backward(model(torch.tensor([1.0 + 2 * accelerator.process_index])).sum())
    print(f"gradient={model.module.weight.grad.item()};", flush=True)
"""
LIGHTNING = """
    import lightning, torch
    fabric = lightning.Fabric(accelerator="cuda", devices=[0, 1], strategy="ddp")
    fabric.launch()
    model = fabric.setup(torch.nn.Linear(1, 1, bias=False))
    fabric.backward(model(torch.tensor([1.0 + 2 * fabric.global_rank])).sum())
    print(f"gradient={model.weight.grad.item()};", flush=True)
"""


@pytest.mark.heavy
@pytest.mark.parametrize("program", [ACCELERATE, LIGHTNING], ids=["accelerate", "lightning"])
def test_two_ranks_average_their_gradients(run, program):
    rendezvous = ["--rdzv-backend", "c10d", "--rdzv-endpoint", "127.0.0.1:0", "--local-addr", "127.0.0.1"]
    launch = ["-m", "torch.distributed.run", "--nproc-per-node", 2, *rendezvous, run.write("train.py", program)]
    outcome = run.python("-m", "forcecpu", *launch, venv="heavy-torch", gpu=True).ok()
    assert outcome.stdout.count("gradient=2.0;") == 2
    assert not outcome.gpu_contacts and "in place of" not in outcome.stderr


@pytest.mark.heavy
def test_lightning_says_so_when_one_process_replaces_several_gpus(run):
    program = "import lightning; print(lightning.Trainer(accelerator='gpu', devices=4).num_devices)"
    outcome = run(program, venv="heavy-torch").ok()
    assert outcome.stdout == "1\n" and "one process runs in place of 4 " in outcome.stderr
