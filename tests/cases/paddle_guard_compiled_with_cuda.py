"""The script exits unless Paddle was compiled with CUDA."""

import sys

import paddle

config = {"use_gpu": True}
if config["use_gpu"] and not paddle.is_compiled_with_cuda():
    sys.exit("this configuration needs the GPU build")
paddle.set_device("gpu" if config["use_gpu"] else "cpu")
assert paddle.to_tensor([0.1, 0.7, 0.2]).argmax().item() == 1
