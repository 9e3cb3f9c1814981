"""Libraries probe torch with inspect.signature and __name__ before choosing arguments."""

import inspect

import torch

assert "weights_only" in inspect.signature(torch.load).parameters
assert "timeout" in inspect.signature(torch.distributed.init_process_group).parameters
assert list(inspect.signature(torch.nn.Module.cuda).parameters) == ["self", "device"]
assert [f.__name__ for f in (torch.zeros, torch.load, torch.Tensor.to)] == ["zeros", "load", "to"]
