"""One O1 mixed-precision step with auto_cast and GradScaler."""

import paddle

paddle.set_device("gpu")
net = paddle.nn.Linear(2, 1, weight_attr=paddle.nn.initializer.Constant(1.0), bias_attr=False)
optimizer = paddle.optimizer.SGD(0.5, parameters=net.parameters())
scaler = paddle.amp.GradScaler(init_loss_scaling=16.0)
with paddle.amp.auto_cast(level="O1"):
    loss = net(paddle.to_tensor([[1.0, 4.0]])).sum()
scaler.scale(loss).backward()
scaler.step(optimizer)
scaler.update()
assert (loss.item(), net.weight.numpy().ravel().tolist()) == (5.0, [0.5, -1.0])
