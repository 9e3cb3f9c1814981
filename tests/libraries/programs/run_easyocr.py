from harness import GPU, answer, finish, pick

# isort: split
import json
from pathlib import Path

import easyocr
import numpy as np
import torch
from easyocr.model.vgg_model import Model

sizes = {"input_channel": 1, "output_channel": 32, "hidden_size": 16}
if not GPU:
    torch.manual_seed(0)
    # The published checkpoints were saved from DataParallel.
    torch.save(
        {f"module.{name}": value * 3 for name, value in Model(num_class=4, **sizes).state_dict().items()}, "tiny.pth"
    )
    Path("tiny.yaml").write_text(
        json.dumps({"network_params": sizes, "imgH": 64, "lang_list": ["en"], "character_list": "abc"})
    )
    Path("tiny.py").write_text("from easyocr.model.vgg_model import Model\n")

local = {"model_storage_directory": ".", "user_network_directory": ".", "download_enabled": False}
image = np.random.default_rng(0).integers(0, 255, (32, 128), "uint8")
for asked in ({"gpu": True}, {"gpu": "cuda:0"}, {}):
    # A GPU run is not quantised.
    options = pick(asked, {"gpu": False, "quantize": False})
    reader = easyocr.Reader(["en"], recog_network="tiny", detector=False, **local, **options)
    [(_, text, confidence)] = reader.recognize(image)
    answer(str(asked), [text, confidence, [type(part).__module__ for part in reader.recognizer.modules()][-1]])
finish("easyocr")
