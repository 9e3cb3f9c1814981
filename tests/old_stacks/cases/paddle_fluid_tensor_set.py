"""A LoDTensor is filled on the GPU, by hand and by create_lod_tensor."""

import numpy as np
import paddle.fluid as fluid

import forcecpu

tensor = fluid.LoDTensor()
tensor.set(np.ones([5, 7], "float32"), fluid.CUDAPlace(0))
assert np.array(tensor).sum() == 35
sequences = fluid.create_lod_tensor(np.ones([5, 3], "float32"), [[2, 3]], fluid.CUDAPlace(0))
assert sequences.recursive_sequence_lengths() == [[2, 3]]
assert {140, 60} <= {attempt.bytes for attempt in forcecpu.attempts()}, forcecpu.attempts()
