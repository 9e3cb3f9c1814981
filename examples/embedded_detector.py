"""A recogniser that obeys --use_gpu=False, around a detector that has never heard of the flag."""

import argparse

import paddle


class Detector(paddle.nn.Layer):
    def __init__(self):
        super().__init__()
        paddle.set_device("gpu")  # Deep inside somebody else's library.
        self.boxes = paddle.nn.Linear(4096, 1024, weight_attr=paddle.nn.initializer.Constant(1 / 4096))

    def forward(self, frames):
        return self.boxes(frames.cuda())


class Recogniser(paddle.nn.Layer):
    def __init__(self, use_gpu):
        super().__init__()
        paddle.set_device("gpu" if use_gpu else "cpu")
        self.actions = paddle.nn.Linear(1024, 3, weight_attr=paddle.nn.initializer.Constant(1 / 1024))
        self.detector = Detector()

    def forward(self, frames):
        return self.actions(self.detector(frames).cpu())


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--use_gpu", type=lambda text: text.lower() in ("true", "1"), default=True)
model = Recogniser(parser.parse_args().use_gpu)
frames = paddle.to_tensor([[0.5] * 4096] * 8, place="cpu")
print("scores:", model(frames).mean(0).tolist())
