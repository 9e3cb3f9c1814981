from harness import GPU, answer, finish

# isort: split
import sys
from pathlib import Path

sys.path.append(str(Path(__file__).with_name("video_action")))
import compat  # noqa: F401

# isort: split
import cv2
import numpy as np
import paddle_models
from ppvideo import PaddleVideo


class FrameClassifier(paddle_models.Classifier):
    def forward(self, x):
        return self.features(x.mean(1)).mean([2, 3])


if not GPU:
    paddle_models.export(FrameClassifier, "model", (None, 8, 3, 32, 32))
    video = cv2.VideoWriter("clip.mp4", cv2.VideoWriter_fourcc(*"mp4v"), 8, (160, 96))
    for shift in range(16):
        video.write(np.roll(paddle_models.page(), shift * 4, 1))
    video.release()
    Path("labels.txt").write_text("".join(f"{index} action{index}\n" for index in range(10)))

options = {"model_file": "model.pdmodel", "params_file": "model.pdiparams", "label_name_path": "labels.txt", "top_k": 3}
options.update(num_seg=8, short_size=32, target_size=32, use_gpu=GPU)
for name, fast in {"plain": False, "tensorrt": GPU}.items():
    [[result]] = PaddleVideo(**options, use_tensorrt=fast, use_fp16=fast).predict("clip.mp4")
    answer(name, [result["topk_class"], result["topk_scores"]])
finish("ppvideo")
