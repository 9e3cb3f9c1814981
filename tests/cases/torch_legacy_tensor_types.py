"""torch.cuda.FloatTensor and its siblings used as constructors."""

import numpy as np
import torch
from torch.autograd import Variable

Tensor = torch.cuda.FloatTensor
ones = Variable(Tensor(2, 1).fill_(1.0), requires_grad=False)
values = Tensor(np.array([[2.0], [3.0]], dtype="float32"))
picked = (ones + values)[torch.cuda.LongTensor([1, 0])]
assert picked.tolist() == [[4.0], [3.0]]
assert (torch.cuda.ByteTensor([250]) + 10).item() == 4
assert torch.cuda.HalfTensor([2049.0]).item() == 2048.0
