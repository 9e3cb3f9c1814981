"""The GPU comes from ParallelEnv().dev_id, then init_parallel_env and DataParallel wrap the model."""

import paddle
import paddle.distributed as dist

paddle.set_device(f"gpu:{dist.ParallelEnv().dev_id}")
dist.init_parallel_env()
net = paddle.DataParallel(paddle.nn.Linear(2, 1, weight_attr=paddle.nn.initializer.Constant(1.0)))
out = net(paddle.to_tensor([[3.0, 4.0]]))
out.sum().backward()
assert out.item() / dist.get_world_size() == 7.0
assert net.parameters()[0].grad.tolist() == [[3.0], [4.0]]
