"""Tiny inference models with fixed weights, in the shapes that Paddle's libraries expect."""

import numpy as np
import paddle
from paddle import nn
from paddle.nn import functional as F


class TextDetector(nn.Layer):
    """Takes whatever is dark for text. It upsamples as real detectors do, which oneDNN cannot run on Paddle 3.3."""

    def __init__(self):
        super().__init__()
        self.darkness = nn.Conv2D(3, 1, 2, stride=2, weight_attr=nn.initializer.Constant(-1.0))

    def forward(self, x):
        return F.sigmoid(F.interpolate(self.darkness(x), scale_factor=2))


class TextRecogniser(nn.Layer):
    def __init__(self, symbols):
        super().__init__()
        self.columns = nn.Conv2D(3, symbols, (48, 8), stride=(48, 8))

    def forward(self, x):
        return F.softmax(self.columns(x).squeeze(2).transpose([0, 2, 1]))


class Classifier(nn.Layer):
    def __init__(self):
        super().__init__()
        self.features = nn.Conv2D(3, 10, 8, stride=8)

    def forward(self, x):
        return F.softmax(self.features(x).mean([2, 3]))


def export(make, path, shape=(None, 3, None, None)):
    paddle.seed(0)
    paddle.jit.save(make(), path, input_spec=[paddle.static.InputSpec(list(shape), "float32", "x")])


def page():
    """Two dark bars on white."""
    image = np.full((96, 160, 3), 255, "uint8")
    image[16:36, 16:140] = image[60:80, 30:120] = 0
    image[20:32, 40:44] = 60
    return image
