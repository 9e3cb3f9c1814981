from harness import answer, finish, pick

# isort: split
import numpy as np
import torch
from ultralytics import YOLO

image = np.random.default_rng(0).integers(0, 255, (64, 64, 3), "uint8")
options = {"imgsz": 64, "conf": 1e-9, "max_det": 3, "verbose": False}

for asked in ({"device": 0}, {"device": "cuda:0", "half": True}, {"device": [0, 1]}, {"device": -1}, {}):
    torch.manual_seed(0)
    model = YOLO("yolov8n.yaml")
    [result] = model.predict(image, **options, **pick(asked, {"device": "cpu"}))
    assert len(result.boxes) == 3
    answer(str(asked), result.boxes.data.cpu().numpy())
[result] = model.to(pick("cuda", "cpu"))(image, device=pick("0", "cpu"), **options)
answer("called", result.boxes.data.cpu().numpy())
finish("ultralytics")
