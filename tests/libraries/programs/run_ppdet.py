from harness import GPU, answer, finish

# isort: split
import pyclipper  # noqa: F401  (these two crash when imported after Paddle 2.6)
import pycocotools.mask  # noqa: F401

# isort: split
from pathlib import Path

import cv2
import paddle
import paddle_models
from ppdet.core.workspace import load_config
from ppdet.engine import Trainer
from ppdet.utils.check import check_gpu, check_xpu

Path("detector.yml").write_text("""
metric: COCO
num_classes: 2
worker_num: 0
architecture: YOLOv3
YOLOv3: {backbone: MobileNet, neck: YOLOv3FPN, yolo_head: YOLOv3Head, post_process: BBoxPostProcess}
MobileNet: {scale: 0.25, feature_maps: [4], with_extra_blocks: false, extra_block_filters: []}
YOLOv3Head: {anchors: [[16, 16]], anchor_masks: [[0]], loss: YOLOv3Loss}
BBoxPostProcess:
  decode: {name: YOLOBox, conf_thresh: 0.0, downsample_ratio: 8}
  nms: {name: MultiClassNMS, keep_top_k: 3, score_threshold: 0.0}
TestReader:
  sample_transforms:
    - Decode: {}
    - Resize: {target_size: [32, 32], keep_ratio: false}
    - Permute: {}
TestDataset: !ImageFolder {anno_path: none.json}
""")
cv2.imwrite("page.png", paddle_models.page())

config = load_config("detector.yml")
config.use_gpu = GPU
paddle.seed(0)
trainer = Trainer(config, mode="test")
[found] = trainer.predict(["page.png"], visualize=False)
assert config.use_gpu is GPU and len(found["bbox"]) == 3
answer("boxes", found["bbox"])
check_gpu(GPU)
check_xpu(GPU)
finish("ppdet")
