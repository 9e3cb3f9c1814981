"""Random transfers, views and in-place arithmetic, against NumPy arrays that model the host and two GPUs."""

import numpy as np
import torch
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import Bundle, RuleBasedStateMachine, invariant, rule, run_state_machine_as_test

ON_GPU = torch.zeros(1).cuda()
ON_SECOND = torch.zeros(1).cuda(1)
ON_HOST = torch.zeros(1)
MAKERS = [
    ("host", lambda array: torch.from_numpy(array)),
    ("host", lambda array: torch.tensor(array)),
    ("host", lambda array: torch.zeros(4).copy_(torch.from_numpy(array))),
    ("first", lambda array: torch.tensor(array, device="cuda")),
    ("first", lambda array: torch.as_tensor(array, device=0)),
    ("first", lambda array: torch.cuda.FloatTensor(array)),
    ("first", lambda array: ON_GPU.new_empty(4).copy_(torch.from_numpy(array))),
]
MOVES = [
    ("first", lambda tensor: tensor.cuda()),
    ("first", lambda tensor: tensor.to("cuda:0", non_blocking=True)),
    ("first", lambda tensor: tensor.to(device=torch.device("cuda"), dtype=torch.float32)),
    ("first", lambda tensor: tensor.to(ON_GPU.device)),
    ("first", lambda tensor: tensor.type_as(ON_GPU)),
    ("first", lambda tensor: tensor.type(torch.cuda.FloatTensor)),
    ("first", lambda tensor: torch.as_tensor(tensor, device="cuda")),
    ("second", lambda tensor: tensor.cuda(1)),
    ("second", lambda tensor: tensor.to(ON_SECOND.device)),
    ("host", lambda tensor: tensor.cpu()),
    ("host", lambda tensor: tensor.cpu() if tensor.is_cuda else tensor),
    ("host", lambda tensor: tensor.to("cpu")),
    ("host", lambda tensor: tensor.to(ON_HOST)),
    ("host", lambda tensor: tensor.to(ON_HOST.device)),
    ("host", lambda tensor: torch.as_tensor(tensor, device="cpu")),
]
VIEWS = [slice(None), slice(1, None), slice(None, None, 2), slice(None, 2), None]


class Memory(RuleBasedStateMachine):
    tensors = Bundle("tensors")

    def __init__(self):
        super().__init__()
        self.all = []

    def keep(self, tensor, array, placement):
        self.all.append((tensor, array, placement))
        return len(self.all) - 1

    @rule(target=tensors, maker=st.sampled_from(MAKERS), start=st.integers(0, 9))
    def make(self, maker, start):
        array = np.arange(start, start + 4, dtype="float32")
        return self.keep(maker[1](array.copy()), array, maker[0])

    @rule(target=tensors, index=tensors, move=st.sampled_from(MOVES))
    def move(self, index, move):
        tensor, array, placement = self.all[index]
        return self.keep(move[1](tensor), array if placement == move[0] else array.copy(), move[0])

    @rule(target=tensors, index=tensors, view=st.sampled_from(VIEWS))
    def view(self, index, view):
        tensor, array, placement = self.all[index]
        return self.keep(tensor.detach()[view], array[view], placement)

    @rule(target=tensors, index=tensors)
    def compute_and_cross(self, index):
        tensor, array, placement = self.all[index]
        result = tensor + 1
        crossed = result.cuda() if placement == "host" else result.cpu()
        result.zero_()
        return self.keep(crossed, array + 1, "first" if placement == "host" else "host")

    @rule(target=tensors, index=tensors)
    def clone(self, index):
        tensor, array, placement = self.all[index]
        return self.keep(tensor.clone(), array.copy(), placement)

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
