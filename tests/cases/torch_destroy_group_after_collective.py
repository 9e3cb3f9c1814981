"""A process group can be destroyed straight after a collective on a temporary. gloo could hang there on torch 2.4."""

import faulthandler
import os

import torch
import torch.distributed as dist

# On one core, a back end's own threads lag behind the program.
if hasattr(os, "sched_setaffinity"):
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
faulthandler.dump_traceback_later(30, exit=True)
for turn in range(20):
    # Windows' torch has no HashStore.
    store = dist.HashStore() if hasattr(dist, "HashStore") else dist.FileStore(f"store{turn}", 1)
    dist.init_process_group("nccl", store=store, rank=0, world_size=1)
    dist.all_reduce(torch.ones(2).cuda(), async_op=True)
    dist.destroy_process_group()
    assert not dist.is_initialized()
faulthandler.cancel_dump_traceback_later()
