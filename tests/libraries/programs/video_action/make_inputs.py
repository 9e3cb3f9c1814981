"""Makes the video, configs and random weights that predict.py needs, in the current folder.

Point HOME at a scratch folder first: the detector's config goes where ppdet looks before it
downloads, and ppdet deletes that folder when a config is missing.
"""

from pathlib import Path

import compat  # noqa: F401

# isort: split
import cv2
import numpy as np
import paddle
import yaml
from paddlevideo.modeling.builder import build_model
from paddlevideo.utils import get_config
from ppdet.core.workspace import create, load_config

SIDE = 64
CLIP_LENGTH = 8
NORMALISATION = {"is_scale": True, "mean": [0.5] * 3, "std": [0.25] * 3}
DETECTOR = {
    "use_gpu": True,
    "log_iter": 1,
    "save_dir": "output",
    "snapshot_epoch": 1,
    "worker_num": 0,
    "metric": "COCO",
    "num_classes": 1,
    "architecture": "FasterRCNN",
    "FasterRCNN": {
        "backbone": "ResNet",
        "neck": "FPN",
        "rpn_head": "RPNHead",
        "bbox_head": "BBoxHead",
        "bbox_post_process": "BBoxPostProcess",
    },
    "ResNet": {"depth": 18, "norm_type": "bn", "return_idx": [0, 1, 2, 3], "num_stages": 4},
    "FPN": {"out_channel": 16},
    "RPNHead": {
        "anchor_generator": {
            "aspect_ratios": [1.0],
            "anchor_sizes": [[16], [24], [32], [48], [64]],
            "strides": [4, 8, 16, 32, 64],
        },
        "test_proposal": {"min_size": 8.0, "nms_thresh": 0.7, "pre_nms_top_n": 20, "post_nms_top_n": 10},
    },
    "BBoxHead": {
        "head": "TwoFCHead",
        "roi_extractor": {"resolution": 7, "sampling_ratio": 0, "aligned": True},
        "bbox_assigner": "BBoxAssigner",
    },
    "TwoFCHead": {"out_channel": 32},
    "BBoxPostProcess": {
        "decode": "RCNNBox",
        "nms": {"name": "MultiClassNMS", "keep_top_k": 2, "score_threshold": 0.05, "nms_threshold": 0.5},
    },
    "TestReader": {
        "sample_transforms": [
            {"Decode": {}},
            {"Resize": {"interp": 2, "target_size": [128, 128], "keep_ratio": True}},
            {"NormalizeImage": NORMALISATION},
            {"Permute": {}},
        ],
        "batch_transforms": [{"PadBatch": {"pad_to_stride": 32}}],
        "batch_size": 1,
    },
}
RECOGNISER = {
    "model_name": "AVA_SlowFast_FastRcnn",
    "MODEL": {
        "framework": "FastRCNN",
        "backbone": {
            "name": "ResNetSlowFast",
            "depth": 50,
            "alpha": 4,
            "beta": 8,
            "width_per_group": 8,
            "fusion_kernel_sz": 5,
            "fuse_bn_relu": 0,
            "spatial_strides": [[1, 1], [2, 2], [2, 2], [1, 1]],
            "use_pool_af_s2": 0,
        },
        "head": {
            "name": "AVARoIHead",
            "pos_weight": 1.0,
            "action_thr": 0.0,
            "bbox_roi_extractor": {
                "name": "SingleRoIExtractor3D",
                "roi_layer_type": "RoIAlign",
                "output_size": 8,
                "with_temporal_pool": True,
            },
            "bbox_head": {
                "name": "BBoxHeadAVA",
                "in_channels": 288,
                "num_classes": 9,
                "multilabel": True,
                "dropout_ratio": 0.5,
            },
            "assigner": {"name": "MaxIoUAssignerAVA", "pos_iou_thr": 0.9, "neg_iou_thr": 0.9, "min_pos_iou": 0.9},
            "sampler": {
                "name": "RandomSampler",
                "num": 32,
                "pos_fraction": 1,
                "neg_pos_ub": -1,
                "add_gt_as_proposals": True,
            },
        },
    },
    "DATASET": {"test": {"label_file": "labels.pbtxt", "person_det_score_thr": 0.9}},
    "PIPELINE": {
        "test": {
            "sample": {"name": "SampleAVAFrames", "clip_len": CLIP_LENGTH, "frame_interval": 2},
            "decoder": {"name": "RawFrameDecode"},
            "transform": [
                {"Rescale": {"scale_range": f"(-1, {SIDE})"}},
                {"Normalize": {"mean": [128.0] * 3, "std": [64.0] * 3, "to_bgr": False}},
                {"PackOutput": {"alpha": 4}},
            ],
        }
    },
    "INFERENCE": {
        "name": "AVA_SlowFast_FastRCNN_Inference_helper",
        "config_file_path": "ava.yaml",
        "detection_model_name": "faster_rcnn/faster_rcnn_r50_fpn_1x_coco",
        "detection_model_weights": "det.pdparams",
        "predict_stepsize": 8,
        "num_frames": CLIP_LENGTH,
        "alpha": 4,
        "target_size": SIDE,
    },
}


def make_detector():
    config = Path("~/.cache/paddle/configs/faster_rcnn/faster_rcnn_r50_fpn_1x_coco.yml").expanduser()
    config.parent.mkdir(parents=True, exist_ok=True)
    config.write_text(yaml.safe_dump(DETECTOR) + "TestDataset: !ImageFolder\n  anno_path: none.json\n")
    load_config(str(config))
    weights = create("FasterRCNN").state_dict()
    # The random detector has to say "person" with confidence, so that the action model runs too.
    for name, value in weights.items():
        if name.endswith("bbox_score.bias"):
            value.set_value(np.array([5, -5], "float32"))
        elif name.endswith(("bbox_score.weight", "bbox_delta.weight", "rpn_rois_delta.weight")):
            value.set_value(np.zeros(value.shape, "float32"))
    paddle.save(weights, "det.pdparams")


def make_recogniser():
    Path("labels.pbtxt").write_text("".join(f'item {{\n  name: "action{i}"\n  id: {i}\n}}\n' for i in range(1, 9)))
    Path("ava.yaml").write_text(yaml.safe_dump(RECOGNISER, sort_keys=False))
    net = build_model(get_config("ava.yaml", show=False).MODEL)
    net.eval()
    shapes = {
        "slow": [None, 3, CLIP_LENGTH // 4, SIDE, SIDE],
        "fast": [None, 3, CLIP_LENGTH, SIDE, SIDE],
        "boxes": [None, None, 4],
        "hw": [None, 2],
    }
    specs = [paddle.static.InputSpec(shape, "float32", name) for name, shape in shapes.items()]
    paddle.jit.save(paddle.jit.to_static(net, input_spec=[specs]), "inference/ava")


def make_video():
    writer = cv2.VideoWriter("clip.mp4", cv2.VideoWriter_fourcc(*"mp4v"), 8, (SIDE, SIDE))
    for left in range(32):
        frame = np.full((SIDE, SIDE, 3), 40, "uint8")
        cv2.rectangle(frame, (left, 10), (left + 16, 54), (0, 200, 255), -1)
        writer.write(frame)
    writer.release()


if __name__ == "__main__":
    paddle.set_device("cpu")
    paddle.seed(0)
    make_detector()
    make_recogniser()
    make_video()
