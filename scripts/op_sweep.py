"""Runs PyTorch's own operator samples (op_db) with device="cuda" under forcecpu, in every dtype that CUDA accepts.

    forcecpu --quiet scripts/op_sweep.py

Every result has to be on the GPU. In full precision it has to equal that of the same sample on the host. In reduced
precision it has to be close to the single-precision result for the same inputs, or else to what torch's own CPU kernel
gives without forcecpu. Needs torch, numpy and expecttest. The exit status is 1 if an operator fails.
"""

from __future__ import annotations

import argparse
import itertools
import re
import sys
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.testing._internal.common_methods_invocations import op_db

import forcecpu
from forcecpu.frameworks.torch.core.placement import is_on_gpu

WIDER = {torch.float16: torch.float32, torch.bfloat16: torch.float32, torch.complex32: torch.complex64}
# Relative to the largest value in the result: a few roundings of the dtype.
TOLERANCE = {torch.float16: 4e-3, torch.bfloat16: 3e-2, torch.complex32: 4e-3}
DTYPES = ("float32", "float16", "bfloat16", "complex32")
OTHER_DTYPES = ("float64", "complex64", "complex128", "int64", "int32", "int16", "int8", "uint8", "bool")

# They compile CUDA source, or are the insides of one CUDA kernel. forcecpu refuses them with an error.
NO_CPU_EQUIVALENT = re.compile(r"jiterator_|torch\.ops\.aten\._(flash|efficient)_attention_forward")
# The GPU's stream is not the host's, so these are compared with a second call on the GPU.
RANDOM = re.compile(
    r"rand|normal$|uniform|bernoulli|multinomial|cauchy|exponential$|geometric|dropout|rrelu|fractional|attention|lowrank"
)
UNINITIALISED = re.compile(r"(new_)?empty|resize_")


def walk(value: Any, change: Callable[[Any], Any]) -> Any:
    if isinstance(value, dict):
        return {name: walk(item, change) for name, item in value.items()}
    if isinstance(value, (list, tuple)) and not isinstance(value, torch.Size):
        items = [walk(item, change) for item in value]
        return items if isinstance(value, list) else tuple(items)
    return change(value)


def converted(tensor: torch.Tensor, target: Any) -> torch.Tensor:
    if tensor.layout is not torch.strided or tensor.is_conj() or tensor.is_neg():
        return tensor.to(target, copy=True)
    # The whole storage, because some samples read beyond their own view of it.
    whole = tensor.as_strided((tensor.untyped_storage().nbytes() // tensor.element_size(),), (1,), 0)
    return whole.to(target, copy=True).as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())


def on_host(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return converted(value, "cpu")
    return "cpu" if isinstance(value, (str, torch.device)) and str(value).startswith("cuda") else value


def copied(value: Any) -> Any:
    return converted(value, value.dtype) if isinstance(value, torch.Tensor) else value


def widened(value: Any) -> Any:
    if isinstance(value, torch.Tensor) and value.dtype in WIDER:
        return converted(value, WIDER[value.dtype])
    return WIDER.get(value, value) if isinstance(value, torch.dtype) else value


def leaves(value: Any) -> list[Any]:
    found: list[Any] = []
    walk(value, found.append)
    return found


def samples(op: Any, dtype: torch.dtype, most: int | None, requires_grad: bool = False) -> Iterator[Any]:
    torch.manual_seed(0)
    made = list(itertools.islice(op.sample_inputs_func(op, "cuda", dtype, requires_grad), most))
    return (((sample.input, *sample.args), sample.kwargs) for sample in made)


def call(op: Any, sample: Any) -> Any:
    torch.manual_seed(0)
    return op(*sample[0], **sample[1])


def call_on_gpu(op: Any, sample: Any) -> Any:
    result = call(op, sample)
    places = {is_on_gpu(leaf) for leaf in leaves(result) if isinstance(leaf, torch.Tensor)}
    has_tensors = any(isinstance(leaf, torch.Tensor) for leaf in leaves(sample))
    device = sample[1].get("device") or ("cuda" if has_tensors else "cpu")
    assert places <= {device != "cpu"}, "a result is in the wrong place"
    return result


def compare(op: Any, got: Any, expected: Any, tolerance: float) -> None:
    assert len(leaves(got)) == len(leaves(expected))
    for ours, theirs in zip(leaves(got), leaves(expected)):
        if not isinstance(ours, torch.Tensor):
            ours, theirs = torch.tensor(ours or 0), torch.tensor(theirs or 0)
        assert ours.shape == theirs.shape, f"shape {ours.shape}, not {theirs.shape}"
        if UNINITIALISED.match(op.name):
            continue
        if not tolerance:
            torch.testing.assert_close(ours, theirs, rtol=0, atol=0, equal_nan=True)
            continue
        ours, theirs = (tensor.to_dense().to(torch.complex128) for tensor in (ours, theirs.to(ours.dtype)))
        finite = theirs.isfinite()
        assert torch.equal(finite, ours.isfinite()), "not finite in the same places"
        if finite.any():
            error = ((ours - theirs)[finite].abs().max() / theirs[finite].abs().max().clamp(min=1)).item()
            assert error <= tolerance, f"relative error {error:.3g}"


def check_exact(op: Any, dtype: torch.dtype, most: int | None) -> None:
    has_cpu_kernel = dtype in op.supported_dtypes("cpu")
    for sample in samples(op, dtype, most):
        # Copied first, because some operators write to their samples.
        twin = walk(sample, copied if RANDOM.search(op.name) else on_host)
        got = call_on_gpu(op, sample)
        if has_cpu_kernel:
            # LAPACK's least squares does not repeat itself exactly.
            compare(op, got, call(op, twin), 1e-4 if "lstsq" in op.name else 0)


def check_reduced(op: Any, dtype: torch.dtype, most: int | None) -> None:
    doubtful = []
    for sample in samples(op, dtype, most):
        wide, twin = walk(sample, widened), walk(sample, copied)
        got = call_on_gpu(op, sample)
        if dtype not in op.supported_dtypes("cpu"):
            kinds = {leaf.dtype for leaf in leaves(got) if isinstance(leaf, torch.Tensor)}
            assert kinds.isdisjoint(WIDER.values()), f"gave {kinds}"
        try:
            compare(op, got, call(op, wide), TOLERANCE[dtype])
        except (AssertionError, RuntimeError):
            if dtype not in op.supported_dtypes("cpu"):
                raise
            if RANDOM.search(op.name):
                compare(op, got, call(op, twin), 0)
            else:
                doubtful.append((got, walk(twin, on_host)))
    if doubtful:
        forcecpu.disable()
        try:
            for got, twin in doubtful:
                compare(op, got, call(op, twin), TOLERANCE[dtype])
        finally:
            forcecpu.enable(quiet=True)


def check_backward(op: Any, dtype: torch.dtype, most: int | None) -> None:
    for sample in samples(op, dtype, most, requires_grad=True):
        inputs = [leaf for leaf in leaves(sample) if isinstance(leaf, torch.Tensor) and leaf.requires_grad]
        outputs = [leaf for leaf in leaves(call(op, sample)) if isinstance(leaf, torch.Tensor) and leaf.requires_grad]
        if inputs and outputs and all(output.layout is torch.strided for output in outputs):
            torch.autograd.grad(outputs, inputs, [torch.ones_like(output) for output in outputs], allow_unused=True)


def sweep(dtype: torch.dtype, options: argparse.Namespace) -> bool:
    ops = [op for op in op_db if dtype in op.supported_dtypes("cuda") and re.search(options.only, op.formatted_name)]
    runnable = [op for op in ops if not NO_CPU_EQUIVALENT.match(op.name)]
    if options.gaps or str(dtype)[6:] in OTHER_DTYPES:
        runnable = ops = [op for op in runnable if dtype not in op.supported_dtypes("cpu")]
    failed = 0
    for op in runnable:
        try:
            (check_reduced if dtype in WIDER else check_exact)(op, dtype, options.samples)
            if options.backward and dtype in WIDER and dtype in op.supported_backward_dtypes("cuda"):
                check_backward(op, dtype, options.samples)
        except Exception as error:
            failed += 1
            print(f"FAIL {dtype} {op.formatted_name}: {type(error).__name__}: {' '.join(str(error).split())[:200]}")
    left_out = f"; {len(ops) - len(runnable)} more exist only for CUDA" if len(ops) > len(runnable) else ""
    print(f"{dtype}: {len(runnable) - failed} of {len(runnable)} operators pass{left_out}", flush=True)
    return not failed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dtypes", nargs="*", help=f"default: {', '.join(DTYPES)}, and what only CUDA has in others")
    parser.add_argument("--only", default="", metavar="REGEX", help="the operators whose name matches")
    parser.add_argument("--gaps", action="store_true", help="only the operators that lack the dtype on a CPU")
    parser.add_argument("--samples", type=int, metavar="N", help="the first N samples of each operator")
    parser.add_argument("--backward", action="store_true", help="in reduced precision, run the gradients too")
    options = parser.parse_args()
    names = options.dtypes or DTYPES + OTHER_DTYPES
    if unknown := set(names) - {*DTYPES, *OTHER_DTYPES}:
        parser.error(f"unknown dtype: {', '.join(sorted(unknown))}")
    warnings.simplefilter("ignore")
    outcomes = [sweep(getattr(torch, name), options) for name in names]
    return 0 if all(outcomes) else 1


if __name__ == "__main__":
    sys.exit(main())
