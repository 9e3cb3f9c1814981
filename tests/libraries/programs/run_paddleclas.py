from harness import GPU, answer, finish

# isort: split
import paddle
import paddle_models
from paddleclas import PaddleClas

# PaddleClas opens a model in the way of Paddle 3 from 2.6 on, and 2.6 cannot do that.
paddle.__version__ = "2.5.2"

if not GPU:
    paddle_models.export(paddle_models.Classifier, "model/inference")

for name, fast in {"plain": False, "tensorrt": GPU}.items():
    classifier = PaddleClas(
        inference_model_dir="model", use_gpu=GPU, use_tensorrt=fast, use_fp16=fast, enable_mkldnn=False
    )
    [[best]] = classifier.predict(paddle_models.page())
    answer(name, [best["class_ids"], best["scores"]])
finish("paddleclas")
