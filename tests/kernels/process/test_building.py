"""torch.utils.cpp_extension, given CUDA sources."""

import pytest

pytestmark = pytest.mark.framework

PROGRAM = """
    import forcecpu, torch
    from torch.utils import cpp_extension
    from torch.utils.cpp_extension import load, load_inline

    def failure(call):
        try:
            call()
        except Exception as error:
            return f"{type(error).__name__}: {error}"

    fused = load("fused", sources=["fused.cpp", "fused_kernel.cu"])
    assert hasattr(fused, "bias_act") and not hasattr(fused, "other")
    assert 'forcecpu.register_kernel("fused.bias_act", your_function)' in failure(fused.bias_act)
    forcecpu.register_kernel("fused.bias_act", torch.add)
    assert fused.bias_act(torch.ones(1), 2).item() == 3

    inline = load_inline("inline", "", "__global__ void k() {}", functions=["square"])
    assert "UnsupportedOnCpuError: The CUDA kernel inline.square" in failure(inline.square)

    load(name="wkv", sources=["wkv.cpp", "wkv.cu"], is_python_module=False)
    assert "The CUDA kernel torch.ops.wkv.forward" in failure(torch.ops.wkv.forward)
    forcecpu.register_kernel("wkv.forward", abs)
    assert torch.ops.wkv.forward(-1) == 1

    import copy, pickle
    for kernel, arguments, result in ((fused.bias_act, (torch.ones(1), 2), 3), (torch.ops.wkv.forward, (-1,), 1)):
        assert b"forcecpu" not in pickle.dumps(kernel) and copy.deepcopy(kernel) is kernel
        assert pickle.loads(pickle.dumps(kernel))(*arguments) == result

    known = load("anything", ["vision.cpp", "nms.cu"])
    assert known.nms(torch.ones(2, 4), torch.tensor([0.0, 1.0]), 0.5).tolist() == [1]

    activation = load("fused", ["fused_bias_act.cpp", "fused_bias_act_kernel.cu"]).fused_bias_act
    assert activation(torch.tensor([-1.0]), torch.empty(0), torch.empty(0), 3, 0, 0.5, 4).item() == -2

    for kind in (Exception, RuntimeError, OSError, ImportError):
        try:
            load("optional", "optional.cu")
        except kind as error:
            assert "cpp_extension.load(optional)" in str(error)
        else:
            raise SystemExit(f"no {kind}")

    import plugins
    assert plugins.init() == "fallback"

    # C++ alone is torch's business, as are mistakes.
    assert failure(lambda: load("host", ["absent.cpp"])).startswith("FileNotFoundError")
    assert "sources" in failure(lambda: load("host"))

    forcecpu.disable()
    assert not hasattr(cpp_extension.load, "__wrapped__") and not hasattr(torch.ops.wkv, "forward")
"""
# As in StyleGAN2-ADA: one function reports the failure, and its caller falls back.
PLUGINS = """
    from torch.utils import cpp_extension

    def get_plugin():
        try:
            return cpp_extension.load("plugin", ["plugin.cu"])
        except:
            print("Failed!")
            raise

    def init():
        try:
            return get_plugin()
        except:
            return "fallback"
"""


def test_cuda_sources_are_not_built_and_stop_only_their_callers(run):
    run.write("fused.cpp", 'PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("bias_act", &bias_act, "doc"); }')
    run.write("fused_bias_act.cpp", 'm.def("fused_bias_act", &f);')
    run.write("wkv.cpp", 'TORCH_LIBRARY(wkv, m) { m.def("forward", forward); }')
    exported = ("nms", "roi_align_forward", "roi_align_backward", "roi_pool_forward", "roi_pool_backward")
    run.write("vision.cpp", "".join(f'm.def("{name}", &f);' for name in exported))
    run.write("plugins.py", PLUGINS)
    outcome = run(PROGRAM, env={"TORCH_EXTENSIONS_DIR": run.folder / "built"}).ok()
    apis = [record["api"] for record in outcome.of_kind("kernel")]
    assert apis[:3] == ["torch.utils.cpp_extension.load(fused)", "fused.bias_act", "fused.bias_act"]
    assert [folder.name for folder in (run.folder / "built").iterdir()] == ["host"]
