"""After an ordinary GPU question, `del checkpoint` frees the tensor at once."""

import sys
import weakref

import torch

import forcecpu  # noqa: F401


def main(fp16=False):
    checkpoint = torch.zeros(10)
    alive = weakref.ref(checkpoint)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    if fp16 and device == "cpu":
        raise ValueError("fp16 needs a GPU")
    del checkpoint
    print("freed:", alive() is None)
    return alive() is not None


sys.exit(main())
