"""A predictor's Config reports the GPU settings that it was given."""

import paddle

config = paddle.inference.Config()
config.enable_use_gpu(256, 0)
seen = (config.use_gpu(), config.memory_pool_init_size_mb())
assert seen == (True, 256), seen
