from harness import GPU, answer, finish

# isort: split
import paddle
from paddleseg import models, utils

# Without forcecpu, both raise on a GPU build that has no cuDNN.
if GPU:
    utils.show_env_info()
    utils.set_device("gpu")
paddle.seed(0)
model = models.ENet(num_classes=2)
model.eval()
[scores] = model(paddle.rand([1, 3, 32, 32]))
answer("scores", scores[0, :, :4, :4].numpy())
finish("paddleseg")
