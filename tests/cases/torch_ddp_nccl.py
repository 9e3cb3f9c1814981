"""DistributedDataParallel with the nccl backend and device_ids, one rank on loopback."""

import os
import socket

import torch
import torch.distributed as dist

with socket.socket() as probe:
    probe.bind(("127.0.0.1", 0))
    os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=str(probe.getsockname()[1]))
dist.init_process_group(backend="nccl", rank=0, world_size=1)
torch.cuda.set_device(0)
net = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 1).cuda(), device_ids=[0], output_device=0)
net(torch.tensor([[3.0, 4.0]]).cuda()).sum().backward()
grad = net.module.weight.grad.tolist()
dist.destroy_process_group()
assert grad == [[3.0, 4.0]]
