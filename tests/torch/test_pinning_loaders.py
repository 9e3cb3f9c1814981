"""A DataLoader with pin_memory=True pins once the program has asked for a GPU, and does not commit it."""

import pytest
import torch
from torch.utils.data import DataLoader

import forcecpu
from forcecpu.frameworks.torch.core.triggers import first_request
from tests.torch.helpers import logged

pytestmark = pytest.mark.filterwarnings("ignore:.*pin_memory")


class Doubling:
    def __init__(self, rows):
        self.values = torch.stack(rows)

    def pin_memory(self):
        self.values = self.values.mul_(2).pin_memory()
        return self


class Unpacking(Doubling):
    def pin_memory(self):
        return self.values.pin_memory(), len(self.values)


class Failing(Doubling):
    def pin_memory(self):
        raise RuntimeError("no GPU")


def batches(collate=None, dtype=torch.float32, **options):
    return list(DataLoader(torch.ones(4, 3, dtype=dtype), 2, collate_fn=collate, **{"pin_memory": True, **options}))


@pytest.mark.parametrize("workers", [0, 1])
def test_batches_are_pinned_by_their_own_method(workers):
    torch.ones(1).cuda()
    nested = batches(lambda rows: {"inner": [Doubling(rows)], "row": rows[0]}, num_workers=workers)
    assert [batch["inner"][0].values.sum().item() for batch in nested] == [12, 12]
    assert all(batch["row"].is_pinned() and batch["inner"][0].values.is_pinned() for batch in nested)
    assert logged()[1:] == [("torch.utils.data.DataLoader(pin_memory=True)", size) for size in (24, 12, 24, 12)]
    assert not any(batch.is_pinned() for batch in batches(pin_memory=False))


def test_a_pinned_sample_is_a_copy():
    torch.ones(1).cuda()
    data = torch.zeros(2, 3)
    for row in DataLoader(data, batch_size=None, pin_memory=True):
        row += 1
    assert not data.any() and not data.is_pinned()


def test_a_program_for_the_cpu_gets_its_batches_as_they_are():
    assert not any(batch.is_pinned() for batch in batches())
    assert [batch.values.sum().item() for batch in (*batches(Doubling), *batches(Failing))] == [6] * 4
    assert logged() == [] and not first_request.fired


@pytest.mark.parametrize("mode", ["redirect", "strict"])
def test_a_batch_that_only_pinning_unpacks_is_pinned_without_committing_the_program(mode):
    forcecpu.enable(mode)
    assert [(values.sum().item(), count) for values, count in batches(Unpacking, torch.bfloat16)] == [(6, 2)] * 2
    assert not first_request.fired
