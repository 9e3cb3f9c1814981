"""A prefetcher uploads on a side stream and hands the batch to the current stream."""

import torch

side = torch.cuda.Stream(priority=-1)
totals = []
for host in torch.arange(4.0).split(2):
    with torch.cuda.stream(side):
        batch = host.cuda(non_blocking=True) * 2
    torch.cuda.current_stream().wait_stream(side)
    batch.record_stream(torch.cuda.current_stream())
    totals.append(batch.sum().item())
side.synchronize()
assert totals == [2.0, 10.0]
