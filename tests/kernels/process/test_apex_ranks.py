"""apex.parallel where apex is not installed, on two ranks."""

import pytest

pytestmark = [pytest.mark.framework, pytest.mark.posix("fork")]

PROGRAM = """
    import os, sys, torch
    from apex.parallel import DistributedDataParallel, convert_syncbn_model

    child = os.fork()
    rank = int(child == 0)
    torch.distributed.init_process_group("nccl", init_method=f"file://{os.getcwd()}/store", rank=rank, world_size=2)
    layer = torch.nn.Linear(1, 1, bias=False).cuda()
    torch.nn.init.constant_(layer.weight, 5 + rank)
    model, x = DistributedDataParallel(layer, delay_allreduce=True), torch.full((1, 1), 1.0 + 2 * rank).cuda()
    assert layer.weight.item() == 5
    model(x).backward()
    assert layer.weight.grad.item() == 2
    model.disable_allreduce()
    model(x).backward()
    assert layer.weight.grad.item() == 2 + x.item()
    model.enable_allreduce()
    model.module(x).backward()
    assert layer.weight.grad.item() == 6
    assert round(convert_syncbn_model(torch.nn.BatchNorm1d(1)).cuda()(x).item(), 3) == 2 * rank - 1
    torch.distributed.destroy_process_group()
    sys.exit(child and os.waitpid(child, 0)[1] != 0)
"""


def test_weights_are_broadcast_and_gradients_averaged(run):
    run(PROGRAM).ok()
