"""A two-rank job written for two GPUs. Each rank compares itself with one process that has the whole batch."""

import copy
import os

import torch
import torch.distributed as dist
from torch import nn

rank = int(os.environ["LOCAL_RANK"])
assert torch.cuda.is_available() and torch.cuda.device_count() > rank
torch.cuda.set_device(rank)
dist.init_process_group("nccl")
gpu = torch.device("cuda", rank)

torch.manual_seed(0)
whole = nn.Sequential(nn.Conv1d(2, 3, 1), nn.BatchNorm1d(3), nn.Tanh(), nn.Conv1d(3, 1, 1))
data = torch.randn(5, 2, 4) + 100
model = nn.SyncBatchNorm.convert_sync_batchnorm(copy.deepcopy(whole)).to(gpu)
model = nn.parallel.DistributedDataParallel(model, device_ids=[rank], output_device=rank)
assert model.device_ids == [rank]
for sizes in ([2, 3], [5, 0]):
    expected = whole(data)
    (expected.square().sum() / 2).backward()
    output = model(data.split(sizes)[rank])
    output.square().sum().backward()
    assert torch.allclose(output, expected.split(sizes)[rank], atol=1e-4)
    for ours, theirs in zip(model.parameters(), whole.parameters()):
        assert torch.allclose(ours.grad, theirs.grad, atol=2e-2, rtol=1e-3), (ours.grad, theirs.grad)
    for ours, theirs in zip(model.buffers(), whole.buffers()):
        assert torch.allclose(ours, theirs, atol=1e-4)


def mine(*shape):
    return torch.full(shape, rank + 1.0, device=gpu)


average, stacked, scattered = mine(1), mine(2, 2), mine(1)
dist.all_reduce(average, dist.ReduceOp.AVG, async_op=True).wait()
dist.all_gather_into_tensor(stacked, mine(2))
dist.reduce_scatter(scattered, [mine(1), mine(1) * 10], group=dist.new_group([0, 1], backend="nccl"))
uneven, exchanged = [mine(1), mine(2)], [mine(1), mine(1)]
dist.all_gather(uneven, mine(rank + 1))
dist.all_to_all(exchanged, [mine(1), mine(1) * 10])
assert (average.item(), stacked.tolist(), scattered.item()) == (1.5, [[1, 1], [2, 2]], [3, 30][rank])
assert [part.tolist() for part in uneven] == [[1], [2, 2]]
assert [part.item() for part in exchanged] == [[1, 2], [10, 20]][rank]
dist.barrier(device_ids=[rank])
dist.destroy_process_group()
