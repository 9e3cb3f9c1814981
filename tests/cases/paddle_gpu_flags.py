"""GPU-only FLAGS are set before a convolution."""

import paddle

paddle.set_flags({"FLAGS_cudnn_deterministic": True, "FLAGS_conv_workspace_size_limit": 256})
paddle.set_flags({"FLAGS_fraction_of_gpu_memory_to_use": 0.3, "FLAGS_cudnn_exhaustive_search": False})
y = paddle.nn.functional.conv2d(paddle.ones([1, 1, 2, 2]), paddle.full([1, 1, 2, 2], 2.0))
assert round(y.item(), 3) == 8.0
