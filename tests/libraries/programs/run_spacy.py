from harness import GPU, answer, finish

# isort: split
import spacy
from spacy.training import Example

if GPU:
    assert spacy.require_gpu(0)
    assert not spacy.prefer_gpu()
spacy.util.fix_random_seed(0)
nlp = spacy.blank("en")
nlp.add_pipe("textcat")
examples = [
    Example.from_dict(nlp.make_doc(text), {"cats": {"good": text == "fine", "bad": text != "fine"}})
    for text in ("fine", "poor")
]
nlp.update(examples, sgd=nlp.initialize(lambda: examples))
answer("categories", nlp("fine").cats)
finish("spacy")
