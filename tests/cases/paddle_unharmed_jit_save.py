"""jit.save, jit.load and a CPU predictor agree on an exported layer."""

import tempfile

import paddle

x = paddle.to_tensor([[1.0, 2.0]])
with tempfile.TemporaryDirectory() as folder:
    net = paddle.nn.Linear(2, 1, weight_attr=paddle.nn.initializer.Constant(4.0))
    paddle.jit.save(net, f"{folder}/gpu_net", input_spec=[paddle.static.InputSpec([None, 2])])
    reloaded = paddle.jit.load(f"{folder}/gpu_net")
    config = paddle.inference.Config(f"{folder}/gpu_net.json", f"{folder}/gpu_net.pdiparams")
    config.disable_gpu()
    predictor = paddle.inference.create_predictor(config)
assert (reloaded(x).item(), predictor.run([x])[0].item()) == (12.0, 12.0)
