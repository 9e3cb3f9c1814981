from harness import GPU, answer, finish

# isort: split
import pyclipper  # noqa: F401  (crashes when imported after Paddle 2.6)

# isort: split
import paddle_models
from paddleocr import PaddleOCR

if not GPU:
    paddle_models.export(paddle_models.TextDetector, "det/inference")
    paddle_models.export(lambda: paddle_models.TextRecogniser(5), "rec/inference", (None, 3, 48, None))
    with open("symbols.txt", "w") as file:
        file.write("a\nb\nc\n")

# The angle classifier is not used, but would be downloaded if its folder were empty.
folders = {"det_model_dir": "det", "rec_model_dir": "rec", "cls_model_dir": "det", "rec_char_dict_path": "symbols.txt"}
for name, fast in {"plain": False, "tensorrt": GPU}.items():
    ocr = PaddleOCR(use_gpu=GPU, use_tensorrt=fast, drop_score=0, show_log=False, **folders)
    [lines] = ocr.ocr(paddle_models.page(), cls=False)
    assert len(lines) == 2
    answer(name, lines)
finish("paddleocr")
