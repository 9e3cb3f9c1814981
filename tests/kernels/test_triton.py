"""Triton kernels against torch. These are forked, in the suite `kernels`, whose build of torch brings Triton."""

import math
import os
import threading

import pytest
import torch
import triton
import triton.language as tl
import triton.runtime.interpreter
from triton.language.extra import libdevice
from triton.language.math import rsqrt

import forcecpu

SHORT = [torch.float16, torch.bfloat16]


def randn(*shape, dtype=torch.float32):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(sum(shape))).to("cuda", dtype)


def apply(function, *inputs, dtype=None):
    """`function` on whole blocks, in a kernel that has it in its closure."""

    @triton.jit
    def kernel(out, first, second, N: tl.constexpr):
        at = tl.arange(0, N)
        tl.store(out + at, function(tl.load(first + at), tl.load(second + at)))

    out = torch.empty_like(inputs[0], dtype=dtype)
    kernel[(1,)](out, inputs[0], inputs[-1], out.numel())
    return out


@triton.jit
def copy(source, target, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(target + at, tl.load(source + at, mask=at < n), mask=at < n)


def test_a_launch_is_logged_at_its_line_with_one_warning(capfd):
    x, y = randn(5), torch.zeros(5, device="cuda")
    before = dict(vars(tl)), dict(vars(tl.core)), dict(vars(tl.tensor)), set(globals())
    for _ in range(2):
        copy[lambda meta: (triton.cdiv(meta["n"], meta["BLOCK"]),)](x, y, 5, BLOCK=2, num_warps=2)
    assert torch.equal(x, y)
    kernels = [each for each in forcecpu.attempts() if each.kind == "kernel"]
    assert [(each.api, each.file) for each in kernels] == [(f"{__name__}.copy", __file__)] * 2
    assert capfd.readouterr().err.count("slower than torch") == 1
    assert before == (vars(tl), vars(tl.core), vars(tl.tensor), set(globals()))
    assert "TRITON_INTERPRET" not in os.environ and type(copy) is triton.JITFunction


def test_strict_mode_blocks_a_launch():
    x = randn(2)
    forcecpu.enable("strict")
    with pytest.raises(forcecpu.GpuAttemptError, match="copy"):
        copy[(1,)](x, x, 2, 2)


def test_autotune_and_heuristics(tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "cache"))

    @triton.autotune(
        [triton.Config({"B": 4}), triton.Config({"B": 8})], ["n"], reset_to_zero=["out"], cache_results=True
    )
    @triton.heuristics({"HAS_BIAS": lambda args: args["bias"] is not None})
    @triton.jit
    def total(x, bias, out, n, B: tl.constexpr, HAS_BIAS: tl.constexpr):
        at = tl.program_id(0) * B + tl.arange(0, B)
        values = tl.load(x + at, at < n, 0)
        if HAS_BIAS:
            values += tl.load(bias + at, at < n, 0)
        tl.atomic_add(out, values.sum())

    x = randn(11)
    for bias, times in ((None, 1), (x, 2)):
        out = x.new_zeros(())
        total[lambda meta: [triton.cdiv(11, meta["B"])]](x, bias, out, 11)
        torch.testing.assert_close(out, times * x.sum())
    assert not list(tmp_path.rglob("*.json"))


def test_short_floats_are_rounded_as_in_torch():
    @triton.jit
    def mixed(x, y):
        return tl.where(x < y, -x * y + x, tl.maximum(tl.abs(x), y) - 1.5)

    @triton.jit
    def sums(x, y):
        return tl.sum(tl.broadcast_to(x[None, :], (512, 64)), 0) + tl.zeros([64], x.dtype) + tl.max(y).to(x.dtype)

    @triton.jit
    def running(x, y):
        return tl.cumsum(x, 0)

    for dtype in SHORT:
        x, y = randn(2, 64, dtype=dtype)
        assert torch.equal(apply(mixed, x, y), torch.where(x < y, -x * y + x, torch.maximum(x.abs(), y) - 1.5))
        assert torch.equal(apply(sums, x, y), x * 512 + y.max())
        torch.testing.assert_close(apply(running, x), x.float().cumsum(0).to(dtype))


def test_casts_agree_with_torch():
    @triton.jit
    def same(x, y):
        return x

    edges = torch.tensor(
        [0, -0.0, 1e-40, 2**-9, 2**-10, 1 + 2**-8, 1 + 3 * 2**-8, 1.999, 1.0625, 1.1875, 447, math.nan]
    )
    x = torch.cat([edges.cuda(), randn(244) * 30])
    kinds = [*SHORT, torch.float8_e4m3fn, torch.float8_e5m2]
    for dtype in kinds:
        stored = apply(same, x, dtype=dtype)
        for wider in (torch.float32, *SHORT):
            got, expected = apply(same, stored, dtype=wider), x.to(dtype).float().to(wider)
            torch.testing.assert_close(got, expected, rtol=0, atol=0, equal_nan=True)
    whole = torch.arange(-4, 4, device="cuda")
    assert torch.equal(apply(same, apply(same, whole, dtype=torch.bfloat16), dtype=torch.int64), whole)
    far = torch.tensor([1e20, -1e20, math.nan, -2.7], device="cuda")
    assert apply(same, far, dtype=torch.int32).tolist() == [2**31 - 1, -(2**31), 0, -2]


def test_a_product_of_blocks():
    @triton.jit
    def product(a, b, out, K, M: tl.constexpr):
        left = tl.make_block_ptr(a, (M, K), (K, 1), (0, 0), (M, 16), (1, 0))
        right = tl.make_block_ptr(b, (M, K), (K, 1), (0, 0), (M, 16), (1, 0))
        total = tl.zeros((M, M), tl.float32)
        for _ in range(0, K, 16):
            rows = tl.load(left, boundary_check=(1,), padding_option="zero")
            total = tl.dot(rows, tl.load(right, boundary_check=(1,), padding_option="zero").T, total)
            left, right = tl.advance(left, (0, 16)), right.advance((0, 16))
        tl.store(out + tl.arange(0, M)[:, None] * M + tl.arange(0, M)[None, :], total)

    for dtype in SHORT:
        (a, b), out = randn(2, 16, 40, dtype=dtype), torch.empty(16, 16, device="cuda")
        product[(1,)](a, b, out, 40, 16)
        torch.testing.assert_close(out, a.float() @ b.float().T)


def test_atomic_sums_of_short_floats_with_repeated_addresses():
    @triton.jit
    def scatter(out, values):
        at = tl.arange(0, 8)
        tl.atomic_add(out + at % 2, tl.load(values + at), mask=at < 7)

    for dtype in SHORT:
        out = torch.zeros(2, device="cuda", dtype=dtype)
        scatter[(2,)](out, torch.arange(8, device="cuda", dtype=dtype))
        assert out.tolist() == [24, 18]


def test_python_means_what_it_does_to_the_compiler():
    @triton.jit
    def kernel(out, halves, scale, large: tl.int64, N: tl.constexpr):
        at = tl.arange(0, N.value)
        tl.store(out + at, (at > 0 and at < 3) or (not at < 3 and N < 0))
        tl.store(out + N + at, min(at, 2) + max(0, 1))
        for step in range(-3, -2):
            tl.store(out + 2 * N, step.to(tl.int64) // 2)
        tl.store(out + 2 * N + 1, (tl.load(halves) * scale).to(tl.int64))
        tl.store(out + 2 * N + 2, large * large)

    out = torch.zeros(11, device="cuda", dtype=torch.int64)
    kernel[(1,)](out, torch.tensor([60000.0], device="cuda").half(), 2.0, 2**20, 4)
    assert out.tolist() == [0, 1, 1, 0, 1, 2, 3, 3, -1, 120000, 2**40]


def test_libdevice_and_functions_imported_by_name():
    @triton.jit
    def mixed(x, y):
        return libdevice.tanh(x) + libdevice.pow(y, x) + rsqrt(y) + tl.extra.cuda.libdevice.erfc(x) * libdevice.log1p(y)

    @triton.jit
    def rounded(x, y):
        return libdevice.llrint(x) + 10 * libdevice.round(x).to(tl.int64) + 100 * libdevice.isinf(y / 0).to(tl.int64)

    x, y = randn(8), randn(2, 8)[0].abs()
    torch.testing.assert_close(apply(mixed, x, y), x.tanh() + y**x + y.rsqrt() + x.erfc() * y.log1p())
    assert apply(rounded, torch.tensor([2.5, -0.5]).cuda(), dtype=torch.int64).tolist() == [132, 90]


def test_a_scan_with_the_programs_own_function():
    @triton.jit
    def chain(gate, state, next_gate, next_state):
        return gate * next_gate, state * next_gate + next_state

    @triton.jit
    def recurrence(gates, inputs):
        return tl.associative_scan((gates, inputs), 0, chain)[1]

    gates, inputs = randn(2, 4, dtype=torch.bfloat16)
    expected = [inputs[0]]
    for gate, value in zip(gates[1:], inputs[1:]):
        expected.append(expected[-1] * gate + value)
    assert torch.equal(apply(recurrence, gates, inputs), torch.stack(expected))


def test_the_driver_is_virtual_only_for_a_program_that_needs_one():
    try:
        backend = triton.runtime.driver.active.get_current_target().backend
    except RuntimeError:
        backend = "cpu"
    assert backend == "cpu"
    x = torch.ones(4, device=triton.runtime.driver.active.get_active_torch_device())
    y = torch.zeros_like(x)
    compiled = copy.warmup(x, y, 4, BLOCK=4, grid=(1,))
    assert compiled.n_regs and not y.any()
    compiled[(1, 1, 1)](x, y, 4)
    assert y.all()


def test_a_program_with_a_fallback_keeps_it():
    def copied(x):
        try:
            copy[(1,)](x, torch.empty_like(x), 2, 2)
        except Exception:
            return x.clone(), "fallback"
        return x, "kernel"

    assert copied(torch.ones(2))[1] == copied(torch.ones(2).cuda())[1] == "fallback"


def test_what_the_interpreter_cannot_do_ends_with_our_error():
    @triton.jit
    def assembly(x, y):
        return tl.inline_asm_elementwise("brev.b32 $0, $1;", "=r,r", [x], tl.float32, True, 1)

    x = randn(2)
    with pytest.raises(forcecpu.UnsupportedOnCpuError, match=r"kernel at \S+test_triton.py:\d+ .*inline assembly"):
        apply(assembly, x)
    with pytest.raises(forcecpu.UnsupportedOnCpuError, match="no data"):
        copy[(1,)](x, x.to("meta"), 2, 2)
    with pytest.raises(forcecpu.UnsupportedOnCpuError, match="CUDA graph"), torch.cuda.graph(torch.cuda.CUDAGraph()):
        copy[(1,)](x, x, 2, 2)


def test_launches_from_several_threads():
    x = randn(4, 64)
    y = torch.zeros_like(x)
    threads = [threading.Thread(target=copy[(32,)], args=(*rows, 64, 2)) for rows in zip(x, y)]
    for action in ("start", "join"):
        for thread in threads:
            getattr(thread, action)()
    assert torch.equal(x, y)
