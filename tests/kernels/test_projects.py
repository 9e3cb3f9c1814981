"""Extensions as their own projects import and build them."""

import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch.utils import cpp_extension
from torchvision import ops

import forcecpu
from tests.kernels.helpers import close, randn, with_gradients


def load(*args, **kwargs):
    """In a thread, since the harness's own handlers would count as a fallback."""
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(cpp_extension.load, *args, **kwargs).result()


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)

    def write(name, text=""):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(textwrap.dedent(text))
        return str(tmp_path / name)

    return write


def test_an_uncompiled_detectron2_convolves_and_keeps_its_evaluators_fallback(write):
    write("detectron2/__init__.py")
    optional = "try:\n    from detectron2 import _C\nexcept ImportError:\n    _C = None"
    write("detectron2/deform_conv.py", optional)
    write("detectron2/evaluation.py", optional)
    from detectron2 import deform_conv, evaluation

    assert evaluation._C is None and "detectron2._C" not in sys.modules
    x, offset, weight, spare = randn(1, 2, 4, 4), randn(1, 18, 2, 2), randn(3, 2, 3, 3), torch.empty(0)
    expected, grad, (of_weight,) = with_gradients(lambda weight: ops.deform_conv2d(x, offset, weight), weight)
    output, found, settings = torch.empty_like(expected), torch.zeros_like(weight), (3, 3, 1, 1, 0, 0, 1, 1, 1, 1)
    deform_conv._C.deform_conv_forward(x, weight, offset, output, spare, spare, *settings, 1)
    deform_conv._C.deform_conv_backward_filter(x, offset, grad, found, spare, spare, *settings, 1, 1)
    close((output, found), (expected, of_weight))


def test_pointnet_is_known_by_its_sources_or_by_its_use(write):
    write("pointnet2/__init__.py")
    write(
        "pointnet2_utils.py",
        """
        import builtins
        try:
            import pointnet2._ext as _ext
        except ImportError:
            if not getattr(builtins, "IS_BUILDING", False):
                raise
        sample, query = _ext.furthest_point_sampling, _ext.ball_query
        """,
    )
    import pointnet2_utils

    exports = "".join(
        f'm.def("{name}", &f);' for name in ("furthest_point_sampling", "ball_query", "group_points_grad")
    )
    built = load("_ext", [write("bindings.cpp", exports), write("sampling.cu")])
    line = torch.tensor([1.0, 2, 9, 4]).view(1, 4, 1).expand(1, 4, 3)
    assert pointnet2_utils.sample(line, 3).tolist() == built.furthest_point_sampling(line, 3).tolist() == [[0, 2, 3]]


def test_torchscript_compiles_with_placeholders_and_calls_what_is_registered(write):
    source = """
        void fill(int64_t n, torch::Tensor &y) {}
        static std::tuple<at::Tensor, std::vector<int64_t>> pair(const at::Tensor& x,
                                                                 /* or none */ c10::optional<double> s);
        TORCH_LIBRARY(demo, m) {
            m.def("fill", fill);
            m.def("pair", &pair);
            m.def("twice(Tensor x, "
                  "int times=2) -> Tensor");
            m.def("hidden", [](at::Tensor x, int64_t n) { return x; });
        }
    """
    load("demo", [write("op.cpp", source), write("op.cu")], is_python_module=False)

    @torch.jit.script
    def run(y: torch.Tensor, fast: bool):
        if fast:
            torch.ops.demo.fill(3, y)
            y, sizes = torch.ops.demo.pair(y, None)
            y = sizes[0] - torch.ops.demo.twice(y)
        if y.dim() > 1:
            y = torch.ops.demo.hidden(y, 2)
        return y + 1

    assert run(torch.zeros(2).cuda(), False).tolist() == [1, 1]
    with pytest.raises(RuntimeError, match=r"The CUDA kernel torch\.ops\.demo\.fill"):
        run(torch.zeros(2).cuda(), True)
    forcecpu.register_kernel("demo.fill", lambda n, y: y.fill_(n).tolist().clear())
    forcecpu.register_kernel("demo.pair", lambda x, s: (x, [10]))
    forcecpu.register_kernel("demo.twice", lambda x, times=2: x * times)
    with pytest.raises(RuntimeError, match="could not read"):
        run(torch.zeros(2, 2).cuda(), False)
    assert run(torch.zeros(2).cuda(), True).tolist() == [5, 5]
    forcecpu.disable()
    assert not hasattr(torch.ops.demo, "fill")
