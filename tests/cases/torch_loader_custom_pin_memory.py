"""A loader's batch object becomes a plain pair only through its own pin_memory method."""

import torch


class Batch:
    def __init__(self, rows):
        self.values, self.count = torch.stack(rows), len(rows)

    def pin_memory(self):
        return self.values.pin_memory(), self.count


for values, count in torch.utils.data.DataLoader(torch.ones(4, 3), batch_size=2, collate_fn=Batch, pin_memory=True):
    assert values.cuda().sum().item() == 6 and count == 2
