"""Runs workloads one after another, and prints the peak of torch's allocator in each.

With the argument `forks`, it runs each in a process of its own and prints their ids, by which the log has them.
"""

import gc
import json
import multiprocessing
import sys

import torch
from torch import nn
from torch.nn import functional


class Block(nn.Module):
    def __init__(self, width, dropout):
        super().__init__()
        self.norm, self.project, self.out = nn.LayerNorm(width), nn.Linear(width, 3 * width), nn.Linear(width, width)
        wide = 4 * width
        self.mlp = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, wide), nn.GELU(), nn.Linear(wide, width))
        self.dropout = dropout

    def forward(self, x, past):
        query, key, value = self.project(self.norm(x)).unflatten(-1, (3, 4, -1)).permute(2, 0, 3, 1, 4)
        if past is not None:
            key, value = torch.cat([past[0], key], 2), torch.cat([past[1], value], 2)
        dropout = self.dropout * self.training
        mixed = functional.scaled_dot_product_attention(query, key, value, dropout_p=dropout, is_causal=past is None)
        x = x + functional.dropout(self.out(mixed.transpose(1, 2).flatten(2)), dropout)
        return x + self.mlp(x), (key, value)


class Language(nn.Module):
    def __init__(self, dropout=0.0, width=64, words=500):
        super().__init__()
        self.embed, self.head = nn.Embedding(words, width), nn.Linear(width, words)
        self.blocks = nn.ModuleList(Block(width, dropout) for _ in range(2))

    def forward(self, tokens, cache=None):
        x = self.embed(tokens)
        for number, block in enumerate(self.blocks):
            x, past = block(x, cache[number] if cache else None)
            if cache is not None:
                cache[number] = past
        return self.head(x).transpose(1, 2)


class Residual(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.body = nn.Sequential(
            *convolution(width, 2 * width, 3, 2), nn.ReLU(True), *convolution(2 * width, 2 * width)
        )
        self.shortcut = nn.Sequential(*convolution(width, 2 * width, 1, 2))

    def forward(self, x):
        return self.body(x).add_(self.shortcut(x)).relu_()


def convolution(inputs, outputs, size=3, stride=1):
    return nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False), nn.BatchNorm2d(outputs)


def resnet():
    stem = (*convolution(3, 16, 7, 2), nn.ReLU(True), nn.MaxPool2d(3, 2, 1))
    head = (nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(128, 10))
    model = nn.Sequential(*stem, *map(Residual, (16, 32, 64)), *head)
    return model, torch.randn(8, 3, 96, 96), torch.zeros(8, dtype=torch.long)


def encoder():
    layer = nn.TransformerEncoderLayer(64, 4, 256, batch_first=True)
    return nn.TransformerEncoder(layer, 2), torch.randn(4, 96, 64), torch.zeros(4, 64, dtype=torch.long)


def decoder(dropout=0.0):
    tokens = torch.randint(500, (2, 128))
    return Language(dropout), tokens, tokens


def wide():
    """The optimiser's step is the peak."""
    return nn.Sequential(*(nn.Linear(256, 256) for _ in range(6))), torch.randn(2, 256), torch.zeros(2).long()


def infer(build, autocast=False, mode=torch.no_grad):
    model, x, _ = build()
    model.cuda().eval()
    with mode(), torch.autocast("cuda", enabled=autocast):
        model(x.cuda()).cpu()


def train(build, autocast=False, optimiser=torch.optim.Adam):
    model, x, labels = build()
    optimiser = optimiser(model.cuda().parameters(), lr=1e-3)
    for _ in range(2):
        optimiser.zero_grad()
        with torch.autocast("cuda", enabled=autocast):
            loss = functional.cross_entropy(model(x.cuda()), labels.cuda())
        loss.backward()
        optimiser.step()


@torch.inference_mode()
def generate():
    model, cache = Language().to("cuda", torch.float16).eval(), [None, None]
    tokens = torch.zeros(48, 2, dtype=torch.long, device="cuda")
    for _ in range(24):
        tokens = model(tokens, cache)[..., -1:].argmax(1)


WORKLOADS = {
    **{f"{build.__name__}-inference": lambda build=build: infer(build) for build in (resnet, encoder, decoder)},
    **{f"{build.__name__}-training": lambda build=build: train(build) for build in (resnet, encoder, decoder, wide)},
    **{f"{build.__name__}-autocast": lambda build=build: infer(build, True) for build in (resnet, encoder, decoder)},
    **{f"{build.__name__}-autocast-training": lambda build=build: train(build, True) for build in (resnet, decoder)},
    "decoder-inference-mode": lambda: infer(decoder, mode=torch.inference_mode),
    "decoder-dropout-training": lambda: train(lambda: decoder(0.1)),
    "generation": generate,
}


def allocators_peak(workload):
    gc.collect()
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    workload()
    return torch.cuda.max_memory_allocated()


def process_of(workload):
    child = multiprocessing.get_context("fork").Process(target=workload)
    child.start()
    child.join()
    assert child.exitcode == 0
    return child.pid


if __name__ == "__main__":
    # Once for all: the imports and the patches that training needs.
    train(lambda: (nn.Linear(2, 2), torch.ones(2, 2), torch.ones(2).long()), autocast=True)
    measure = process_of if sys.argv[1:] == ["forks"] else allocators_peak
    print(json.dumps({name: measure(workload) for name, workload in WORKLOADS.items()}))
