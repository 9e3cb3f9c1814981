"""Each way to a GPU index gives what the CPU's index gives."""

import faiss
import numpy as np
import torch

base, queries = np.split(np.random.default_rng(0).standard_normal((404, 8), "float32"), [400])
distances = ((queries[:, None] - base) ** 2).sum(-1)
nearest, most_alike = distances.argsort(1)[:, :3], (-queries @ base.T).argsort(1)[:, :3]


def found(index):
    index.train(base)
    index.add(base)
    return index.search(queries, 3)[1]


# A program that only looks finds the CPU build.
assert faiss.get_num_gpus() == 0 and not hasattr(faiss, "StandardGpuResources")
assert getattr(faiss, "GpuIndexFlatL2", None) is None
try:
    resources = faiss.StandardGpuResources()
except AttributeError:
    resources = None
assert resources is None

assert hasattr(faiss, "StandardGpuResources") and faiss.get_num_gpus() > 0
from faiss import StandardGpuResources  # noqa: E402

resources = StandardGpuResources()
resources.setTempMemory(2**20)
options = faiss.GpuIndexIVFFlatConfig()
options.flatConfig.useFloat16, options.indicesOptions = True, faiss.INDICES_32_BIT
assert (found(faiss.GpuIndexFlatIP(resources, 8)) == most_alike).all()
assert (found(faiss.index_cpu_to_all_gpus(faiss.IndexFlatL2(8), co=faiss.GpuMultipleClonerOptions())) == nearest).all()
inverted = faiss.GpuIndexIVFFlat(resources, 8, 4, faiss.METRIC_INNER_PRODUCT, options)
inverted.setNumProbes(4)
assert (found(inverted) == most_alike).all()
quantized = faiss.GpuIndexIVFPQ(resources, 8, 2, 4, 2, faiss.METRIC_L2)
assert (found(quantized) == found(faiss.IndexIVFPQ(faiss.IndexFlatL2(8), 8, 2, 4, 2))).all()

on_cpu = faiss.index_factory(8, "IVF4,Flat")
on_gpu = faiss.index_cpu_to_gpu(resources, 0, on_cpu)
faiss.GpuParameterSpace().set_index_parameter(on_gpu, "nprobe", 4)
assert (found(on_gpu) == nearest).all() and on_cpu.ntotal == 0
faiss.write_index(faiss.index_gpu_to_cpu(on_gpu), "index")
assert faiss.read_index("index").ntotal == 400

assert (faiss.knn_gpu(resources, queries, base, 3)[1] == nearest).all()
np.testing.assert_allclose(faiss.pairwise_distance_gpu(resources, queries, base), distances, rtol=1e-4)
for gpu in (True, 2):
    assert faiss.Kmeans(8, 3, gpu=gpu, seed=1).train(base) == faiss.Kmeans(8, 3, seed=1).train(base)

import faiss.contrib.torch_utils  # noqa: E402

base, queries = torch.from_numpy(base).cuda(), torch.from_numpy(queries).cuda()
assert found(faiss.GpuIndexFlatL2(resources, 8)).tolist() == nearest.tolist()
assert faiss.knn_gpu(resources, queries, base, 3)[1].tolist() == nearest.tolist()
faiss.GpuIndexCagra(resources, 8)
