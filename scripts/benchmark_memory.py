"""Times real models with and without --memory, in one process and round by round, and prints the ratios.

usage: benchmark_memory.py [WORKLOAD...]

The models have random weights, so nothing is downloaded. The status is 1 if a ratio is over the limit.
"""

from __future__ import annotations

import statistics
import subprocess
import sys
import time
from functools import partial
from typing import Any, Callable

import environments

LIMIT = 1.3
ROUNDS = 5

Round = Callable[[], object]


def torch_resnet(trains: bool = False, autocast: bool = False) -> Round:
    import torch
    from transformers import ResNetConfig, ResNetForImageClassification

    shape = {"layer_type": "basic", "depths": [2, 2, 2, 2], "hidden_sizes": [64, 128, 256, 512]}
    model = ResNetForImageClassification(ResNetConfig(**shape))
    return _torch_step(model, torch.randn(2, 3, 224, 224), trains, autocast)


def torch_bert(trains: bool = False, autocast: bool = False) -> Round:
    import torch
    from transformers import DistilBertConfig, DistilBertForSequenceClassification

    model = DistilBertForSequenceClassification(DistilBertConfig(vocab_size=5000))
    return _torch_step(model, torch.randint(5000, (2, 128)), trains, autocast)


def _torch_step(model: Any, x: Any, trains: bool, autocast: bool) -> Round:
    import torch

    optimiser = torch.optim.Adam(model.cuda().train(trains).parameters())

    def run() -> None:
        with torch.set_grad_enabled(trains), torch.autocast("cuda", enabled=autocast):
            loss = model(x.cuda()).logits.sum()
        if trains:
            loss.backward()
            optimiser.step()
            optimiser.zero_grad()

    return run


def torch_generation() -> Round:
    import torch
    from transformers import GPT2Config, GPT2LMHeadModel

    model, prompt = GPT2LMHeadModel(GPT2Config(n_layer=6)).cuda().eval(), torch.randint(1000, (1, 16)).cuda()
    return lambda: model.generate(prompt, min_new_tokens=16, max_new_tokens=16, do_sample=False, pad_token_id=0)


def paddle_resnet(trains: bool = False) -> Round:
    import paddle

    paddle.set_device("gpu")
    model, x = paddle.vision.models.resnet18(), paddle.randn([2, 3, 224, 224])
    model.train() if trains else model.eval()
    optimiser = paddle.optimizer.Adam(parameters=model.parameters())

    def run() -> None:
        with paddle.set_grad_enabled(trains):
            loss = model(x).sum()
        if trains:
            loss.backward()
            optimiser.step()
            optimiser.clear_grad()

    return run


WORKLOADS: dict[str, Callable[[], Round]] = {
    "torch-resnet18": torch_resnet,
    "torch-resnet18-autocast": partial(torch_resnet, autocast=True),
    "torch-resnet18-training": partial(torch_resnet, trains=True),
    "torch-distilbert": torch_bert,
    "torch-distilbert-autocast": partial(torch_bert, autocast=True),
    "torch-distilbert-training": partial(torch_bert, trains=True),
    "torch-distilgpt2-generation": torch_generation,
    "paddle-resnet18": paddle_resnet,
    "paddle-resnet18-training": partial(paddle_resnet, trains=True),
}


def ratio_of(name: str) -> float:
    import forcecpu

    def seconds(memory: bool) -> float:
        forcecpu.enable(memory=memory)
        run()
        start = time.process_time()
        run()
        return time.process_time() - start

    run = WORKLOADS[name]()
    return statistics.median(seconds(True) / seconds(False) for _ in range(ROUNDS))


def main() -> int:
    if sys.argv[1:2] == ["--here"]:
        ratios = []
        for name in sys.argv[2:]:
            ratios.append(ratio_of(name))
            print(f"| {name} | {ratios[-1]:.2f}x |", flush=True)
        return int(max(ratios) > LIMIT)
    print("| Workload | With `--memory` |\n|---|--:|", flush=True)
    status = 0
    for framework, environment in (("torch", "libraries-torch"), ("paddle", "cpu")):
        if names := [name for name in sys.argv[1:] or WORKLOADS if name.startswith(framework)]:
            command = [str(environments.python(environment)), "-m", "forcecpu", "--quiet", __file__, "--here", *names]
            status |= subprocess.run(command).returncode
    return status


if __name__ == "__main__":
    sys.exit(main())
