"""Queries, streams, graphs, flags, random state and the profiler."""

import gc
import importlib
import inspect
import time

import paddle
import pytest
from paddle.device.cuda.graphs import CUDAGraph

import forcecpu
from tests.paddle.helpers import GPU_BUILD

# Public names that need no patch of their own.
LEFT_ALONE = {
    "describes the build, and touches no device": """is_compiled_with_cinn is_compiled_with_distribute
        is_compiled_with_rocm get_all_custom_device_type get_available_custom_device""",
    "goes through a place's constructor or the default place": """XPUPlace IPUPlace Device device_to_place
        current_device get_default_device set_default_device get_device_module""",
    "a factory that goes through paddle.Tensor": """BFloat16Tensor BoolTensor ByteTensor CharTensor DoubleTensor
        FloatTensor HalfTensor IntTensor LongTensor ShortTensor""",
    "goes through paddle.seed or a function of paddle.device": "get_rng_state set_rng_state manual_seed_all",
    "goes through a patched function of paddle.base.core or paddle.amp": "is_current_stream_capturing nvtx amp",
    "a helper of functions that are replaced": "extract_device_id extract_cuda_device_id create_event create_stream",
    "an exception class that only the refused cudart() leads to": "CudaError",
    "sets a flag and nothing else": "allocate_record_guard",
    "formats the allocator's records, for functions that are replaced": "MemoryAnalysisTool",
}


def _is_patched(value):
    members = vars(value).values() if isinstance(value, type) else [value]
    for member in members:
        function = getattr(member, "_self_wrapper", None) or getattr(member, "__func__", member)
        function = getattr(function, "func", function)
        if "forcecpu" in getattr(function, "__globals__", {}).get("__name__", ""):
            return True
    return False


def test_every_public_name_is_patched_or_listed_with_a_reason():
    listed = " ".join(LEFT_ALONE.values()).split()
    homes = ("paddle.device", "paddle.cuda", "paddle.base.libpaddle")
    unhandled = []
    for module in filter(None, (paddle.device, paddle.device.cuda, getattr(paddle, "cuda", None))):
        own = [name for name, value in vars(module).items() if str(getattr(value, "__module__", "")).startswith(homes)]
        for name in {*module.__all__, *own}:
            value = getattr(module, name)
            is_alias = getattr(value, "__name__", name) in listed or name.endswith("Place") or inspect.ismodule(value)
            if not (name.startswith("_") or name in listed or is_alias or _is_patched(value)):
                unhandled.append(f"{module.__name__}.{name}")
    assert not unhandled, unhandled


def test_events_measure_real_time():
    for module in (paddle.device, paddle.device.cuda):
        start, stop = module.Event(enable_timing=True), module.Event(enable_timing=True)
        with pytest.raises(RuntimeError, match="recorded"):
            start.elapsed_time(stop)
        outer = time.perf_counter()
        start.record()
        time.sleep(0.02)
        stop.record()
        assert 20 <= start.elapsed_time(stop) <= (time.perf_counter() - outer) * 1000
        assert isinstance(start, module.Event) and stop.query()


def test_the_current_stream_follows_its_guard():
    for module in (paddle.device, paddle.device.cuda):
        usual, side = module.current_stream(), module.Stream(paddle.CUDAPlace(0), 1)
        with module.stream_guard(side):
            assert module.current_stream() is side
            usual.wait_event(side.record_event())
        assert module.current_stream() is usual
        assert isinstance(side, module.Stream) and isinstance(usual, paddle.device.Stream)


def test_a_graph_replays_on_new_inputs():
    paddle.set_device("gpu")
    net = paddle.nn.Linear(2, 1, weight_attr=paddle.nn.initializer.Constant(2.0))
    x, replays = paddle.zeros([1, 2]), paddle.zeros([1], "float16")
    graph = CUDAGraph()
    graph.capture_begin()
    y = (net(x) + paddle.ones([1])).reshape([1])
    replays.add_(paddle.ones([1], "float16"))
    graph.capture_end()
    assert replays.item() == 0
    for value in (1.0, 3.0):
        x.copy_(paddle.full([1, 2], value), False)
        graph.replay()
        assert y.item() == 4 * value + 1
    assert replays.item() == 2


def test_a_backward_pass_in_a_graph_is_refused():
    loss = paddle.nn.Linear(1, 1)(paddle.ones([1]))
    CUDAGraph().capture_begin()
    with pytest.raises(RuntimeError, match=r"backward\(\) inside") as caught:
        loss.backward()
    assert __file__ in str(caught.value) and "without capturing" in str(caught.value)


def test_a_graphed_layer_trains():
    graphed = importlib.import_module("paddle.device.cuda.cuda_graphed_layer").CUDAGraphedLayer
    net = paddle.nn.Linear(1, 1)
    layer = graphed(net, num_warmup_steps=1)
    for _ in range(3):
        layer(paddle.ones([1, 1])).backward()
    assert net.weight.grad.item() == 3


def test_gpu_flags_read_back_and_others_are_still_refused():
    assert paddle.get_flags("FLAGS_cudnn_deterministic") == {"FLAGS_cudnn_deterministic": False}
    flags = {"FLAGS_cudnn_deterministic": True, "FLAGS_check_nan_inf": True}
    paddle.set_flags(flags)
    assert paddle.get_flags(list(flags)) == flags
    with pytest.raises(ValueError, match="FLAGS_no_such_thing"):
        paddle.set_flags({"FLAGS_no_such_thing": 1})


def test_the_profiler_records_on_the_cpu():
    targets = paddle.profiler.ProfilerTarget
    for options in ({"targets": [targets.CPU, targets.GPU]}, {}):
        with paddle.profiler.Profiler(on_trace_ready=lambda _: None, **options) as profiler:
            with paddle.profiler.RecordEvent("work"):
                paddle.ones([2]) * 2
        assert set(profiler.targets) == {targets.CPU}
        assert profiler.timer_only if GPU_BUILD else profiler.profiler_result.get_data()
        del profiler
        gc.collect()
    assert any(attempt.api == "paddle.profiler.Profiler" for attempt in forcecpu.attempts())


def test_the_installation_check_passes(capsys):
    paddle.utils.run_check()
    assert "PaddlePaddle is installed successfully!" in capsys.readouterr().out
