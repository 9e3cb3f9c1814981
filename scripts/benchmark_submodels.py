"""Measures the border of a sub-model, and what selective and fallback mode cost the rest of a program.

usage: python scripts/benchmark_submodels.py

It runs on the fake GPU, whose copies are real and whose kernels do nothing. So a model's time there is only that of
launching its kernels, which is the worst case for a ratio. Times are this thread's processor time.
"""

from __future__ import annotations

import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
ROUNDS = 31


def timed(function: Callable[[], object], calls: int) -> float:
    start = time.thread_time()
    for _ in range(calls):
        function()
    return (time.thread_time() - start) / calls * 1e6


def torch_jobs() -> tuple[Any, ...]:
    import torch

    class Part(torch.nn.Module):
        def forward(self, x: Any) -> Any:
            return self.result

    torch.set_grad_enabled(False)
    x, on_host = torch.ones(16).cuda(), torch.ones(16)
    layers = (layer for _ in range(20) for layer in (torch.nn.PReLU(), torch.nn.ReLU()))
    rest = torch.nn.Sequential(*layers).cuda().eval()
    down, up = torch._C.TensorBase.cpu, torch._C.TensorBase.cuda
    return Part, x, lambda: torch.ones(16).cuda(), lambda: (down(x), up(on_host)), lambda: rest(x)


def paddle_jobs() -> tuple[Any, ...]:
    import paddle

    class Part(paddle.nn.Layer):
        def forward(self, x: Any) -> Any:
            return self.result[0]

    paddle.set_grad_enabled(False)
    x, copy = paddle.to_tensor([1.0] * 16), paddle.Tensor._copy_to
    on_host, cpu, gpu = x.cpu(), paddle.CPUPlace(), paddle.CUDAPlace(0)
    rest = paddle.nn.Sequential(*(paddle.nn.ReLU() for _ in range(40)))
    rest.eval()
    return Part, x, lambda: [paddle.ones([16])], lambda: (copy(x, cpu, True), copy(on_host, gpu, True)), lambda: rest(x)


def measure(framework: str) -> dict[str, float]:
    part_class, x, make_result, copies, rest = {"torch": torch_jobs, "paddle": paddle_jobs}[framework]()
    import forcecpu
    from forcecpu.selective import keep_on_cpu, on_cpu

    plain, kept = part_class(), keep_on_cpu(part_class())
    with on_cpu():
        plain.result = kept.result = make_result()
    figures: dict[str, list[float]] = {"crossing": [], "selective": [], "fallback": []}
    for _ in range(ROUNDS):
        by_hand = timed(lambda: (plain(x), copies()), 300)
        figures["crossing"].append(timed(lambda: kept(x), 300) - by_hand)
    for _ in range(5):
        for mode in ("selective", "fallback"):
            forcecpu.disable()
            bare = min(timed(rest, 10) for _ in range(ROUNDS))
            forcecpu.enable(mode)
            figures[mode].append(min(timed(rest, 10) for _ in range(ROUNDS)) / bare)
    return {name: statistics.median(values) for name, values in figures.items()}


def main() -> None:
    sys.path.insert(0, str(ROOT))
    from scripts import environments
    from tests.harness import gpu

    print("| | A crossing, beyond its copies | The rest, selective | The rest, fallback |\n|---|--:|--:|--:|")
    for framework in ("torch", "paddle"):
        with tempfile.TemporaryDirectory() as folder:
            command = gpu.beside(Path(folder, "gpu.log"), environments.python(f"{framework}-gpu"), __file__, framework)
            found = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
        print(f"| {framework} | {found['crossing']:.0f} µs | {found['selective']:.2f}x | {found['fallback']:.2f}x |")


if __name__ == "__main__":
    print(json.dumps(measure(sys.argv[1]))) if sys.argv[1:] else main()
