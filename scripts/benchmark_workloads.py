"""The programs that benchmark.py times. Each line on stdin asks for one round, and is answered by its cost.

usage: benchmark_workloads.py (forcecpu | port | naive) (wall | cpu) WORKLOAD [ARGUMENT...]

A workload is written for a GPU. As "port" it is the same program moved by hand to float32 on the CPU; as "naive"
it runs under a shim that makes `.cuda()` do nothing and leaves half precision as it is.
"""

from __future__ import annotations

import contextlib
import os
import resource
import sys
import tempfile
import time
from typing import Any, Callable

Round = Callable[[], object]

VARIANT = sys.argv[1]
PORTED = VARIANT == "port"


def import_torch() -> Any:
    import torch

    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    if VARIANT == "naive":
        torch.Tensor.cuda = torch.nn.Module.cuda = lambda self: self
    return torch


def place(value: Any, precision: str = "float") -> Any:
    return value if PORTED else getattr(value, "float" if precision == "autocast" else precision)().cuda()


def region(torch: Any, precision: str) -> Any:
    if PORTED or precision != "autocast":
        return contextlib.nullcontext()
    return torch.autocast("cpu" if VARIANT == "naive" else "cuda", dtype=torch.float16)


def tiny_torch(setting: str) -> Round:
    torch = import_torch()
    x, y = torch.ones(4, 4), torch.ones(4, 4)
    if setting in ("uploaded", "half"):
        place(torch.ones(1), "half" if setting == "half" else "float")
    if setting in ("gpu", "half"):
        x, y = place(x), place(y)

    def operators() -> None:
        for _ in range(3000):
            ((x + y) * y @ x).relu().sum()

    def with_factories() -> None:
        for _ in range(3000):
            (torch.zeros(4, 4) + torch.tensor(2.0) * x).to(torch.float64).sum()

    return with_factories if setting == "factories" else operators


def import_paddle(gpu: bool = True) -> Any:
    import paddle

    if gpu and not PORTED:
        paddle.set_device("gpu")
        # From the first host tensor on, every operator is watched.
        paddle.kept_on_host = paddle.ones([1]).cpu()
    return paddle


def paddle_mlp() -> Round:
    paddle = import_paddle()
    nn = paddle.nn
    model = nn.Sequential(nn.Linear(784, 256), nn.ReLU(), nn.Linear(256, 256), nn.ReLU(), nn.Linear(256, 10))
    x = paddle.randn([32, 784]).cpu()

    @paddle.no_grad()
    def run() -> None:
        for _ in range(200):
            model(x) if PORTED else model(x.cuda()).cpu()

    return run


def paddle_resnet18(dtype: str) -> Round:
    paddle = import_paddle()
    model, x = paddle.vision.models.resnet18(), paddle.randn([2, 3, 224, 224])
    model.eval()
    if dtype != "float32" and not PORTED:
        model, x = paddle.amp.decorate(model, level="O2", dtype=dtype), x.astype(dtype)
    return paddle.no_grad()(lambda: model(x))


def tiny_paddle(setting: str) -> Round:
    paddle = import_paddle(gpu=setting in ("gpu", "half"))
    if setting == "half" and not PORTED:
        paddle.ones([1], "float16")
    x, y = paddle.ones([4, 4]), paddle.ones([4, 4])

    def operators() -> None:
        for _ in range(1500):
            paddle.nn.functional.relu((x + y) * y @ x).sum()

    def with_factories() -> None:
        for _ in range(1000):
            (paddle.zeros([4, 4]) + paddle.to_tensor(2.0) * x).astype("float64").sum()

    return with_factories if setting == "factories" else operators


def mlp(batch: str) -> Round:
    torch = import_torch()
    nn = torch.nn
    model = place(nn.Sequential(nn.Linear(784, 256), nn.ReLU(), nn.Linear(256, 256), nn.ReLU(), nn.Linear(256, 10)))
    x = torch.randn(int(batch), 784)

    def ported() -> None:
        for _ in range(200):
            model(x)

    def for_gpu() -> None:
        for _ in range(200):
            model(x.cuda()).cpu()

    return ported if PORTED else for_gpu


def resnet18(precision: str, batch: str) -> Round:
    torch = import_torch()
    from transformers import ResNetConfig, ResNetForImageClassification

    shape = {"layer_type": "basic", "depths": [2, 2, 2, 2], "hidden_sizes": [64, 128, 256, 512], "num_labels": 1000}
    model = ResNetForImageClassification(ResNetConfig(**shape))
    return _forward(torch, model, torch.randn(int(batch), 3, 224, 224), precision)


def encoder(precision: str, path: str) -> Round:
    torch = import_torch()
    torch.backends.mha.set_fastpath_enabled(path == "fused")
    layer = torch.nn.TransformerEncoderLayer(512, 8, 2048, batch_first=True)
    return _forward(torch, torch.nn.TransformerEncoder(layer, 4), torch.randn(8, 128, 512), precision)


def _forward(torch: Any, model: Any, x: Any, precision: str) -> Round:
    model = place(model.eval(), precision)

    def run() -> None:
        with region(torch, precision):
            model(place(x, precision))

    return run


def cpu_branch() -> Round:
    torch = import_torch()
    nn = torch.nn
    model = nn.Sequential(*(layer for _ in range(8) for layer in (nn.Conv2d(64, 64, 3, padding=1), nn.LeakyReLU(0.2))))
    x = torch.randn(1, 64, 128, 128)
    model, x = (model, x) if PORTED else (model.half(), x.half())
    return lambda: model(x)


def generation(precision: str) -> Round:
    torch = import_torch()
    from transformers import AutoModelForCausalLM

    model = place(AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2").eval(), precision)
    prompt = torch.randint(1000, (1, 16))
    prompt = prompt if PORTED else prompt.cuda()
    return lambda: model.generate(prompt, min_new_tokens=32, max_new_tokens=32, do_sample=False)


def whisper(precision: str) -> Round:
    torch = import_torch()
    from transformers import WhisperForConditionalGeneration

    model = place(WhisperForConditionalGeneration.from_pretrained("openai/whisper-tiny").eval(), precision)
    features = place(torch.randn(1, 80, 3000), precision)
    return lambda: model.generate(features, min_new_tokens=32, max_new_tokens=32, language="en")


def gigabyte() -> Round:
    torch = import_torch()
    model = torch.nn.Sequential(*(torch.nn.Linear(4096, 4096, bias=False) for _ in range(16)))
    return lambda: place(model, "half")


def predictor() -> Round:
    # Read first, because importing Paddle sets the variable.
    threads = int(os.environ.get("OMP_NUM_THREADS") or allowed_cores())

    import numpy
    import paddle
    from paddle import inference

    with tempfile.TemporaryDirectory() as folder:
        network = paddle.vision.models.resnet18()
        network.eval()
        paddle.jit.save(network, f"{folder}/net", input_spec=[paddle.static.InputSpec([None, 3, 224, 224])])
        config = inference.Config(f"{folder}/net.json", f"{folder}/net.pdiparams")
        config.disable_glog_info()
        if PORTED:
            config.enable_mkldnn()
            config.set_cpu_math_library_num_threads(threads)
        elif VARIANT == "forcecpu":
            config.enable_use_gpu(100, 0)
        runner = inference.create_predictor(config)
    images = numpy.random.default_rng(0).random((4, 3, 224, 224), "float32")

    def run() -> None:
        runner.get_input_handle(runner.get_input_names()[0]).copy_from_cpu(images)
        runner.run()
        runner.get_output_handle(runner.get_output_names()[0]).copy_to_cpu()

    return run


def attempts(count: str) -> Round:
    x = import_torch().ones(4)

    def run() -> None:
        for _ in range(int(count)):
            x.cuda()

    return run


def allowed_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def main() -> None:
    # The frameworks print to stdout too.
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    clock = time.process_time if sys.argv[2] == "cpu" else time.perf_counter
    one_round = globals()[sys.argv[3]](*sys.argv[4:])
    print("ready", file=answers, flush=True)
    for _ in sys.stdin:
        start = clock()
        one_round()
        seconds = clock() - start
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        print(seconds, peak, file=answers, flush=True)


if __name__ == "__main__":
    main()
