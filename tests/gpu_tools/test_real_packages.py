"""The cases, and the installed packages. LightGBM, XGBoost and ONNX Runtime are in tests/libraries."""

from pathlib import Path

import pytest

from tests.gpu_tools.test_choosing import HANDLES_IT, WOULD_DIE, run_each, without_nvidia_smi

FOLDER = Path(__file__).parent
HEAVY = {"venv": "heavy-tools", "env": {"ORT_DISABLE_TELEMETRY": "1"}}


@pytest.mark.heavy
@pytest.mark.parametrize("case", sorted(FOLDER.glob("cases/*.py")), ids=lambda case: case.stem)
def test_a_case(run, case):
    outcome = run(case, gpu=True, **HEAVY).ok()
    assert not outcome.gpu_uses and "could not patch" not in outcome.stderr


@pytest.mark.framework
@pytest.mark.posix("its shell")
def test_the_tools_give_torchs_figures_and_torch_then_agrees(run):
    program = """
        import subprocess, GPUtil, pynvml, torch
        def smi(fields):
            command = ["nvidia-smi", f"--query-gpu={fields}", "--format=csv,noheader,nounits"]
            return subprocess.check_output(command, text=True).strip().split(", ")

        name, total, free, used = smi("name,memory.total,memory.free,memory.used")
        print(torch.cuda.is_available(), used)
        kept = torch.empty(3 * 2**20, dtype=torch.uint8, device="cuda")
        pynvml.nvmlInit()
        memory, (gpu,) = pynvml.nvmlDeviceGetMemoryInfo(pynvml.nvmlDeviceGetHandleByIndex(0)), GPUtil.getGPUs()
        torchs_free, torchs_total = torch.cuda.mem_get_info()
        assert name == gpu.name == torch.cuda.get_device_name()
        assert memory.total == torchs_total and int(total) == gpu.memoryTotal == torchs_total >> 20
        assert all(0.5 < each / torchs_free < 2 for each in (memory.free, int(free) << 20))
        assert smi("memory.used") == ["3"] and gpu.memoryUsed == torch.cuda.memory_allocated() >> 20
    """
    assert run(program, env=without_nvidia_smi(run.folder)).ok().stdout == "True 0\n"


@pytest.mark.heavy
def test_the_installed_pynvml_and_gputil(run):
    def installed(table):
        return {name: each for name, each in table.items() if name.startswith(("pynvml's start", "GPUtil"))}

    programs = {
        **installed(WOULD_DIE),
        **installed(HANDLES_IT),
        "pynvml": WOULD_DIE["pynvml"],
        "a start that was only reported": (
            "import pynvml\ntry:\n    pynvml.nvmlInit()\nexcept Exception:\n    pass\n"
            "print(pynvml.nvmlDeviceGetCount())",
            "1",
        ),
    }
    results = run_each(run, programs, venv="heavy-tools")
    assert {name: (each["error"], each["output"]) for name, each in results.items()} == {
        name: (None, output) for name, (_, output) in programs.items()
    }


@pytest.mark.heavy
def test_a_working_nvml_is_left_alone(run):
    source = "int nvmlInitWithFlags(int f) { return 0; } int nvmlDeviceGetCount_v2(int *n) { *n = 3; return 0; }"
    run.command("cc", "-shared", "-fPIC", "-o", "libnvidia-ml.so.1", run.write("nvml.c", source)).ok()
    program = "import pynvml\npynvml.nvmlInit()\nprint(pynvml.nvmlDeviceGetCount())"
    outcome = run(program, venv="heavy-tools", env={"LD_LIBRARY_PATH": run.folder}).ok()
    assert (outcome.stdout, outcome.records) == ("3\n", [])


@pytest.mark.heavy
def test_ligers_kernels_match_torch(run):
    outcome = run(FOLDER / "programs" / "run_liger.py", gpu=True, **HEAVY).ok()
    assert len(outcome.stdout.splitlines()) == 9 and not outcome.gpu_contacts
    assert {record["api"].split(".")[2] for record in outcome.of_kind("kernel")} >= {"rms_norm", "swiglu", "rope"}


@pytest.mark.heavy
def test_faiss(run):
    outcome = run(FOLDER / "programs" / "run_faiss.py", **HEAVY)
    assert "UnsupportedOnCpuError: faiss.GpuIndexCagra at " in outcome.stderr, outcome.stderr
    sizes = {record["api"]: record["bytes"] for record in outcome.of_kind("allocation")}
    assert sizes["faiss.GpuIndexFlatIP.add"] == 400 * 8 * 4


@pytest.mark.heavy
def test_opencvs_models_and_its_gpu_check(run):
    program = """
        import cv2, numpy as np, onnx.parser
        print(cv2.cuda.getCudaEnabledDeviceCount())
        assert cv2.cuda.getCudaEnabledDeviceCount() > 0
        graph = '<ir_version: 8, opset_import: ["": 13]> g (float[1,1,1,1] x) => (float[1,1,1,1] y) {y = Neg(x)}'
        onnx.save(onnx.parser.parse_model(graph), "net.onnx")
        model = cv2.dnn_Model("net.onnx")
        model.setPreferableBackend(backendId=cv2.dnn.DNN_BACKEND_CUDA)
        model.setPreferableTarget(cv2.dnn.DNN_TARGET_CUDA_FP16)
        model.setPreferableTarget(cv2.dnn.DNN_TARGET_CPU)
        model.setInputSize(1, 1)
        print(model.predict(np.uint8([[3]]))[0].item())
    """
    outcome = run(program, **HEAVY).ok()
    assert outcome.stdout == "0\n-3.0\n"
    assert [record["line"] for record in outcome.of_kind("device")] == [7, 8]


@pytest.mark.heavy
@pytest.mark.parametrize("has_driver", [False, True])
@pytest.mark.parametrize(
    ("call", "words"),
    [
        ("cupy.zeros(3)", "cupy.zeros at"),
        ("cupy.RawKernel('', 'k')((1,), (1,), ())", "The call of cupy in `cupy.RawKernel("),
        ("cuda.jit(lambda x: None)[1, 1](numpy.zeros(1))", "NUMBA_ENABLE_CUDASIM=1"),
    ],
)
def test_cupy_and_numba_end_with_our_error_and_can_still_be_probed(run, call, words, has_driver):
    program = f"""
        import cupy, numpy
        from numba import cuda
        try:
            cupy.zeros(1)
        except cupy.cuda.runtime.CUDARuntimeError as error:
            print(error.status > 0, cupy.cuda.is_available(), cuda.is_available())
        {call}
    """
    outcome = run(program, options=["--mode", "strict"], gpu=has_driver, **HEAVY)
    assert outcome.stdout == "True False False\n" and not outcome.gpu_uses
    last = outcome.stderr.splitlines()[-1]
    assert last.startswith("forcecpu.UnsupportedOnCpuError: ") and words in last and "program.py:7 " in last


@pytest.mark.heavy
def test_a_compiled_function_launches_its_triton_kernel(run):
    program = (FOLDER / "cases" / "torch_triton_autotuned_kernel.py").read_text()
    program += """
@torch.compile(backend="aot_eager")
def step(x):
    y = torch.empty_like(x)
    twice[(1,)](x + 1, y, 3)
    return y + 1
assert step(x).tolist() == step(x).tolist() == [3, 5, 7]
"""
    assert len(run(program, **HEAVY).ok().of_kind("kernel")) == 3
