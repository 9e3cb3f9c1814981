"""Both ways of counting GPUs are used as divisors."""

import paddle

per_gpu = 840 // paddle.device.cuda.device_count()
gpus = paddle.base.core.get_cuda_device_count()
assert paddle.ones([per_gpu]).sum().item() * gpus == 840.0
assert 840 // gpus == per_gpu
