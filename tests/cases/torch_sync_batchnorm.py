"""A model converted to SyncBatchNorm is trained under one-rank DistributedDataParallel."""

import tempfile

import torch
import torch.distributed as dist

with tempfile.TemporaryDirectory() as folder:
    dist.init_process_group("nccl", f"file://{folder}/store", rank=0, world_size=1)
    norm = torch.nn.SyncBatchNorm.convert_sync_batchnorm(torch.nn.BatchNorm1d(1, momentum=1.0)).cuda()
    net = torch.nn.parallel.DistributedDataParallel(norm, device_ids=[0])
    out = net(torch.tensor([[1.0], [5.0]]).cuda()).flatten().tolist()
    # Old torch hangs at exit if a group outlives the folder of its store.
    del net
    dist.destroy_process_group()
assert [round(v, 3) for v in out] == [-1.0, 1.0]
assert norm.running_mean.item() == 3.0
