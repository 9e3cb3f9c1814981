"""Sparse COO and CSR matrices built on the GPU and multiplied."""

import torch

coo = torch.sparse_coo_tensor([[0, 1], [1, 0]], [2.0, 3.0], (2, 2), device="cuda")
csr = torch.sparse_csr_tensor([0, 1, 2], [0, 1], [4.0, 5.0], (2, 2), device="cuda")
column = torch.tensor([[1.0], [10.0]], device="cuda")
assert torch.sparse.mm(coo, column).flatten().tolist() == [20.0, 3.0]
assert (csr @ column).flatten().tolist() == [4.0, 50.0]
