from harness import GPU, answer, finish, pick

# isort: split
import torch_models
from sentence_transformers import CrossEncoder, SentenceTransformer

if not GPU:
    torch_models.save_classifier("model")
for options in ({"device": "cuda"}, {}, {"model_kwargs": {"device_map": "cuda:0"}}):
    model = SentenceTransformer("model", **pick(options, {"device": "cpu"}))
    answer(str(options), model.encode(["good film", "bad"], device=pick("cuda", "cpu")))
ranker = CrossEncoder("model", device=pick("cuda:0", "cpu"))
answer("ranks", ranker.predict([("good", "film"), ("bad", "film")]))
finish("sentence_transformers")
