"""Features from torch are searched with one of faiss's GPU indexes."""

import faiss
import torch

features = (torch.eye(4).cuda() * 2).cpu().numpy()
options = faiss.GpuIndexFlatConfig()
options.device = 0
index = faiss.GpuIndexFlatL2(faiss.StandardGpuResources(), 4, options)
index.add(features)
assert index.search(features[[2, 0]], 1)[1].ravel().tolist() == [2, 0]
