"""Weights are on the GPU by default, so cpu() keeps the best ones from later training."""

import paddle

net = paddle.nn.Linear(1, 1, weight_attr=paddle.nn.initializer.Constant(1.0), bias_attr=False)
optimizer = paddle.optimizer.SGD(1.0, parameters=net.parameters())
batch = paddle.ones([1, 1]).cuda()
best = {name: weight.cpu() for name, weight in net.state_dict().items()}
net(batch).sum().backward()
optimizer.step()
assert best["weight"].item() == 1.0, best
