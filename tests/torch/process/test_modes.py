"""torch's CUDA build with the fake GPU: each way in and each mode, beside a control that touches the GPU."""

import pytest

pytestmark = pytest.mark.gpu_build

ALLOCATES = """
    weights = torch.nn.Linear(64, 64).cuda()
    made = torch.zeros(256, device="cuda")
    moved = torch.ones(128).to("cuda:0")
    pinned = torch.ones(8).pin_memory()
    print(weights.weight.device, made.device, moved.device)
"""
PROGRAM = "    import torch" + ALLOCATES
EXPECTED = [
    ("torch.nn.Module.cuda", "cuda", 16640, 2),
    ("torch.zeros", "cuda", 1024, 3),
    ("torch.Tensor.to", "cuda:0", 512, 4),
    ("torch.Tensor.pin_memory", "pinned", 32, 5),
]
ON_THE_GPU = {"venv": "torch-gpu", "gpu": True}


def allocations(outcome):
    return [(each["api"], each["device"], each["bytes"], each["line"]) for each in outcome.of_kind("allocation")]


def test_the_control_touches_the_gpu(run):
    outcome = run.bare(PROGRAM, **ON_THE_GPU).ok()
    assert outcome.stdout == "cuda:0 cuda:0 cuda:0\n" and any(" alloc " in event for event in outcome.gpu_uses)


def test_the_runner(run):
    outcome = run(PROGRAM, **ON_THE_GPU).ok()
    assert (outcome.stdout, outcome.gpu_contacts, allocations(outcome)) == ("cpu cpu cpu\n", [], EXPECTED)


@pytest.mark.parametrize(
    ("imports", "variable"),
    [("forcecpu, torch", None), ("torch, forcecpu", None), ("torch", "1"), ("torch", "follow")],
)
def test_the_other_ways_in(run, imports, variable):
    program = f"    import {imports}{ALLOCATES}"
    outcome = run.bare(program, "--no-cuda", env={"FORCECPU": variable}, **ON_THE_GPU).ok()
    assert (outcome.stdout, outcome.gpu_contacts) == ("cpu cpu cpu\n", [])


def test_redirection_holds_alone_once_the_driver_has_seen_the_gpu(run):
    program = f"""
    import torch
    from torch import zeros
    from torch.cuda import FloatTensor, is_available, synchronize
    held = [torch.ones]
    assert is_available()
    import forcecpu
    {ALLOCATES}
    print(is_available(), zeros(1, device=0).device, held[0](1, device="cuda").device, FloatTensor(1).device)
    synchronize()
    with torch.profiler.profile():
        for (batch,) in torch.utils.data.DataLoader([(torch.ones(64),)], pin_memory=True):
            weights(batch.cuda()).sum().backward()
            torch.optim.Adam(weights.parameters()).step()
    torch.compile(weights, backend="aot_eager")(torch.ones(64))
    """
    outcome = run.bare(program, **ON_THE_GPU).ok()
    assert outcome.stdout == "cpu cpu cpu\nTrue cpu cpu cpu\n"
    assert outcome.gpu_contacts and outcome.gpu_uses == []


def test_audit_logs_the_same_records_and_changes_nothing(run):
    outcome = run(PROGRAM, options=["--mode", "audit"], **ON_THE_GPU).ok()
    assert (outcome.stdout, allocations(outcome)) == ("cuda:0 cuda:0 cuda:0\n", EXPECTED)
    assert {record["action"] for record in outcome.records} == {"allowed"} and outcome.gpu_uses


def test_the_gpu_can_be_used_after_disable(run):
    outcome = run.bare(f"    import torch, forcecpu; forcecpu.disable(){ALLOCATES}", **ON_THE_GPU).ok()
    assert outcome.stdout == "cuda:0 cuda:0 cuda:0\n"


def test_strict_blocks_requests_and_not_questions(run):
    program = """
    import torch, forcecpu
    torch.manual_seed(0), torch.cuda.manual_seed_all(0), torch.cuda.empty_cache(), torch.cuda.max_memory_allocated()
    net = torch.nn.DataParallel(torch.nn.Linear(1, 1)).to("cuda" if torch.cuda.is_available() else "cpu")
    for request in (
        net.cuda,
        torch.ones(1).cuda,
        torch.cuda.Stream,
        lambda: torch.ones(1, device=0),
        lambda: torch.cuda.set_device(0),
        lambda: torch.cuda.FloatTensor(1),
        lambda: torch.Generator("cuda"),
        lambda: torch.set_default_device("cuda"),
    ):
        try:
            request()
        except forcecpu.GpuAttemptError:
            print("blocked")
    """
    outcome = run(program, options=["--mode", "strict"], **ON_THE_GPU)
    assert (outcome.status, outcome.stdout, outcome.gpu_contacts) == (1, "blocked\n" * 8, [])


@pytest.mark.parametrize("venv", ["cpu", "torch-gpu"])
def test_the_first_request_may_be_a_librarys_factory_call(run, venv):
    run.write("site-packages/library.py", "import torch\ndef make(): return torch.ones(2, device='cuda')")
    program = """
    import sys, torch
    sys.path.append("site-packages")
    import library
    print(library.make().tolist())
    """
    outcome = run(program, venv=venv, gpu=True).ok()
    assert (outcome.stdout, outcome.gpu_contacts) == ("[1.0, 1.0]\n", [])
    assert allocations(outcome) == [("torch.ones", "cuda", 8, 2)]


def test_a_patch_that_cannot_be_applied_is_reported_and_the_gpu_stays_hidden(run):
    program = """
    import sys, torch
    del torch.serialization._package_registry
    if "late" in sys.argv:
        torch.cuda.is_available()
    import forcecpu
    print(torch.ones(1, requires_grad=True).cuda().sum().backward())
    """
    outcome = run.bare(program, **ON_THE_GPU).ok()
    assert "could not patch tensors.checkpoints" in outcome.stderr and outcome.gpu_contacts == []
    too_late = run.bare(program, "late", **ON_THE_GPU)
    assert too_late.status == 1 and "cannot protect this program" in too_late.stderr and too_late.stdout == ""


def test_a_scope_is_kept_on_the_cpu_while_the_rest_of_the_program_has_the_gpu(run, probe):
    program = """
        import sys, probe, torch
        def build():
            torch.cuda.synchronize()
            made = torch.nn.Linear(2, 2).cuda().weight, torch.zeros(2, device="cuda"), torch.ones(2).cuda()
            print(*{tensor.device.type for tensor in made})
        with probe.policy().inside("Detector", on_cpu=True):
            build()
        if sys.argv[1:]:
            build()
    """
    inside = run(program, options=["--mode", "audit"], **ON_THE_GPU).ok()
    assert (inside.stdout, inside.gpu_uses) == ("cpu\n", [])
    both = run(program, "outside too", options=["--mode", "audit"], **ON_THE_GPU).ok()
    assert both.stdout == "cpu\ncuda\n" and both.gpu_uses
