"""A model trains on the GPU from a loader with workers, and its checkpoint loads again."""

import tempfile

import numpy as np
import paddle


class Line(paddle.io.Dataset):
    def __len__(self):
        return 16

    def __getitem__(self, index):
        return np.float32([index / 16]), np.float32([index / 8 + 1])


if __name__ == "__main__":
    paddle.set_device("gpu")
    paddle.seed(0)
    net = paddle.DataParallel(paddle.nn.Linear(1, 1))
    optimizer = paddle.optimizer.Adam(0.1, parameters=net.parameters())
    batches = list(paddle.io.DataLoader(Line(), batch_size=16, num_workers=1, places=paddle.CUDAPlace(0)))
    for x, y in batches * 300:
        paddle.nn.functional.mse_loss(net(x), y).backward()
        optimizer.step()
        optimizer.clear_grad()
    with tempfile.TemporaryDirectory() as folder:
        paddle.save(net.state_dict(), folder + "/net.pdparams")
        state = paddle.load(folder + "/net.pdparams")
    np.testing.assert_allclose([np.array(value).item() for value in state.values()], [2, 1], atol=0.01)
