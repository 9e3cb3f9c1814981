"""A model's embedded person detector, as in the first report: nothing tells ppdet's Trainer about `use_gpu`."""

import json
from pathlib import Path

import cv2
import numpy as np
import paddle
from ppdet.core.workspace import load_config
from ppdet.engine import Trainer

Path("detector.yml").write_text("""
use_gpu: false
metric: COCO
num_classes: 2
worker_num: 0
architecture: FasterRCNN
FasterRCNN: {backbone: ResNet, neck: FPN, rpn_head: RPNHead, bbox_head: BBoxHead, bbox_post_process: BBoxPostProcess}
ResNet: {depth: 18, return_idx: [0, 1, 2, 3], num_stages: 4}
FPN: {out_channel: 16}
RPNHead:
  anchor_generator: {aspect_ratios: [1.0], anchor_sizes: [[8], [16], [32], [48], [64]], strides: [4, 8, 16, 32, 64]}
  test_proposal: {min_size: 0.0, nms_thresh: 0.7, pre_nms_top_n: 50, post_nms_top_n: 20}
BBoxHead:
  head: TwoFCHead
  bbox_assigner: BBoxAssigner
  roi_extractor: {resolution: 7, sampling_ratio: 0, aligned: true}
TwoFCHead: {out_channel: 32}
BBoxPostProcess:
  decode: RCNNBox
  nms: {name: MultiClassNMS, keep_top_k: 3, score_threshold: 0.0}
TestReader:
  sample_transforms:
    - Decode: {}
    - Resize: {target_size: [64, 64], keep_ratio: false}
    - NormalizeImage: {is_scale: true, mean: [0.5, 0.5, 0.5], std: [9.0, 9.0, 9.0]}
    - Permute: {}
  batch_size: 1
TestDataset: !ImageFolder {anno_path: none.json}
""")
cv2.imwrite("frame.png", np.random.RandomState(0).randint(0, 256, (64, 64, 3), "uint8"))

paddle.seed(0)
trainer = Trainer(load_config("detector.yml"), mode="test")
trainer.model.register_forward_post_hook(
    lambda model, inputs, found: Path("boxes.json").write_text(json.dumps(found["bbox"].numpy().tolist())) and None
)
trainer.predict(["frame.png"], draw_threshold=1, output_dir="drawn")
