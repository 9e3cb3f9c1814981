"""A DataLoader with forked workers and pin_memory feeds non-blocking uploads."""

import torch
from torch.utils.data import DataLoader, TensorDataset

if __name__ == "__main__":
    data = TensorDataset(torch.arange(5.0))
    loader = DataLoader(data, batch_size=2, num_workers=2, pin_memory=True, multiprocessing_context="fork")
    sums = [batch.cuda(non_blocking=True).sum().item() for (batch,) in loader]
    assert sums == [1.0, 5.0, 4.0]
