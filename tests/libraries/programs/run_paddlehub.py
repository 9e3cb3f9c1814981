# ruff: noqa: E402
from harness import GPU, answer, finish

# isort: split
import os
import sys
from unittest.mock import MagicMock

# PaddleHub's generated code is too old for protobuf's compiled classes.
os.environ["PROTOCOL_BUFFERS_PYTHON_IMPLEMENTATION"] = "python"
# Only its text modules use PaddleNLP, whose import would take most of this program's time.
for part in ("", ".data", ".embeddings", ".embeddings.token_embedding", ".transformers"):
    sys.modules[f"paddlenlp{part}"] = MagicMock()

# isort: split
from pathlib import Path

import paddle
import paddle_models
import paddlehub as hub
from paddlehub.server.server import CacheUpdater

# It would report each module that is loaded to its server.
CacheUpdater.run = lambda updater: None

Path("scorer").mkdir(exist_ok=True)
Path("scorer/module.py").write_text('''
"""Like most published modules, it has a predictor for the GPU only if the variable names one."""
import os
from paddle import inference
from paddlehub.module.module import moduleinfo, serving

@moduleinfo(name="scorer", version="1.0.0")
class Scorer:
    def __init__(self):
        self.predictors = {}
        for on_gpu in {False, os.environ.get("CUDA_VISIBLE_DEVICES", "")[:1].isdigit()}:
            config = inference.Config("model.pdmodel", "model.pdiparams")
            config.enable_use_gpu(10, 0) if on_gpu else config.disable_gpu()
            self.predictors[on_gpu] = inference.create_predictor(config)

    def score(self, images, use_gpu=False, use_device=None):
        predictor = self.predictors[use_device == "gpu" if use_device else use_gpu]
        predictor.get_input_handle("x").copy_from_cpu(images)
        predictor.run()
        return predictor.get_output_handle(predictor.get_output_names()[0]).copy_to_cpu()

    @serving
    def serve(self, images, use_gpu=False):
        assert use_gpu in self.predictors
        return self.score(images)
''')
if not GPU:
    paddle_models.export(paddle_models.Classifier, "./model")
images = paddle_models.page().transpose(2, 0, 1)[None].astype("float32") / 255

module = hub.Module(directory=os.path.abspath("scorer"))
answer("by position", module.score(images, GPU))
answer("by device", module.score(images, use_device="gpu" if GPU else "cpu"))
answer("served", module.serve(images, use_gpu=GPU))
net = paddle.nn.Linear(1, 1)
hub.Trainer(net, paddle.optimizer.SGD(parameters=net.parameters()), use_gpu=GPU, use_vdl=False, checkpoint_dir="saved")
finish("paddlehub")
