"""Two spawned nccl ranks share batch statistics through SyncBatchNorm (needs a second GPU)."""

import tempfile

import torch
import torch.distributed as dist


def work(rank, store):
    dist.init_process_group("nccl", store, rank=rank, world_size=2)
    torch.cuda.set_device(rank)
    norm = torch.nn.SyncBatchNorm(1, momentum=1.0).cuda(rank)
    out = norm(torch.full((2, 1), 1.0 + 4 * rank).cuda(rank)).flatten().tolist()
    dist.destroy_process_group()
    assert [round(v, 3) for v in out] == [[-1.0, -1.0], [1.0, 1.0]][rank]
    assert norm.running_mean.item() == 3.0


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.spawn(work, args=(f"file://{folder}/store",), nprocs=2)
