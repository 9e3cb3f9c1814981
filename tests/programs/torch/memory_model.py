"""Random transfers, views and in-place arithmetic, against NumPy arrays that model host and device memory."""

import numpy as np
import torch
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import Bundle, RuleBasedStateMachine, invariant, rule, run_state_machine_as_test

ON_CARD = torch.zeros(1).cuda()
ON_HOST = torch.zeros(1)
MAKERS = [
    (False, lambda array: torch.from_numpy(array)),
    (False, lambda array: torch.tensor(array)),
    (False, lambda array: torch.zeros(4).copy_(torch.from_numpy(array))),
    (True, lambda array: torch.tensor(array, device="cuda")),
    (True, lambda array: torch.as_tensor(array, device=0)),
    (True, lambda array: torch.cuda.FloatTensor(array)),
    (True, lambda array: ON_CARD.new_empty(4).copy_(torch.from_numpy(array))),
]
MOVES = [
    (True, lambda tensor: tensor.cuda()),
    (True, lambda tensor: tensor.to("cuda:0", non_blocking=True)),
    (True, lambda tensor: tensor.to(device=torch.device("cuda"), dtype=torch.float32)),
    (True, lambda tensor: tensor.to(ON_CARD.device)),
    (True, lambda tensor: tensor.type_as(ON_CARD)),
    (True, lambda tensor: tensor.type(torch.cuda.FloatTensor)),
    (True, lambda tensor: torch.as_tensor(tensor, device="cuda")),
    (False, lambda tensor: tensor.cpu()),
    (False, lambda tensor: tensor.to("cpu")),
    (False, lambda tensor: tensor.to(ON_HOST)),
    (False, lambda tensor: tensor.to(ON_HOST.device)),
    (False, lambda tensor: torch.as_tensor(tensor, device="cpu")),
]
VIEWS = [slice(None), slice(1, None), slice(None, None, 2), slice(None, 2), None]


class Memory(RuleBasedStateMachine):
    tensors = Bundle("tensors")

    def __init__(self):
        super().__init__()
        self.all = []

    def keep(self, tensor, array, on_card):
        self.all.append((tensor, array, on_card))
        return len(self.all) - 1

    @rule(target=tensors, maker=st.sampled_from(MAKERS), start=st.integers(0, 9))
    def make(self, maker, start):
        array = np.arange(start, start + 4, dtype="float32")
        return self.keep(maker[1](array.copy()), array, maker[0])

    @rule(target=tensors, index=tensors, move=st.sampled_from(MOVES))
    def move(self, index, move):
        tensor, array, on_card = self.all[index]
        return self.keep(move[1](tensor), array if on_card == move[0] else array.copy(), move[0])

    @rule(target=tensors, index=tensors, view=st.sampled_from(VIEWS))
    def view(self, index, view):
        tensor, array, on_card = self.all[index]
        return self.keep(tensor.detach()[view], array[view], on_card)

    @rule(target=tensors, index=tensors)
    def compute_and_cross(self, index):
        tensor, array, on_card = self.all[index]
        result = tensor + 1
        crossed = result.cpu() if on_card else result.cuda()
        result.zero_()
        return self.keep(crossed, array + 1, not on_card)

    @rule(index=tensors, amount=st.integers(1, 5))
    def add_in_place(self, index, amount):
        tensor, array, _ = self.all[index]
        tensor += amount
        array += amount

    @invariant()
    def values_agree(self):
        assert [tensor.tolist() for tensor, _, _ in self.all] == [array.tolist() for _, array, _ in self.all]


seeded = settings(max_examples=100, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
run_state_machine_as_test(Memory, settings=seeded)
