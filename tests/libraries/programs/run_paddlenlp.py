from harness import GPU, answer, finish, pick

# isort: split
import aiohttp  # noqa: F401  (fails when imported after Paddle 2.6)

# isort: split
import paddle
from paddlenlp import Taskflow
from paddlenlp.taskflow import utils
from paddlenlp.transformers import ErnieConfig, ErnieForSequenceClassification, ErnieTokenizer

# Marks the usage report as sent already.
utils.DOWNLOAD_CHECK = True

if not GPU:
    with open("vocab.txt", "w") as file:
        file.write("\n".join(["[PAD]", "[CLS]", "[SEP]", "[MASK]", "[UNK]", "good", "bad", "film"]))
    paddle.seed(0)
    sizes = {
        "vocab_size": 8,
        "hidden_size": 16,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
        "intermediate_size": 16,
    }
    ErnieForSequenceClassification(ErnieConfig(initializer_range=0.5, **sizes)).save_pretrained("model")
    ErnieTokenizer("vocab.txt").save_pretrained("model")

for name, options in {"default": {}, "gpu": {"device_id": 1}, "int8": {"device_id": 0, "precision": "int8"}}.items():
    options = pick(options, {"device_id": -1})
    classify = Taskflow("text_classification", task_path="model", **options)
    answer(name, classify(["good film", "bad"]))
finish("paddlenlp")
