"""torch 1.7.1's CUDA build on Python 3.8, beside the fake driver. scripts/versions.py runs the other old releases."""

from pathlib import Path

import pytest

from tests.old_stacks import forks

FOLDER = Path(__file__).parent
# The build has CUDA's runtime inside it, so only the driver can be faked.
OLD = {"venv": "old-torch", "gpu": True, "env": {"FAKE_GPU_DRIVER_ONLY": 1}}
# What these cases call is not in this release. The cases in this folder do the same in its own words.
LACKS_THE_API = """accelerator_api autocast_mixed_dtypes autocast_spares_host backend_flags_and_nvtx compile_on_gpu
    default_device device_as_context device_properties dict_keyed_by_device factories_common factories_sparse
    graph_capture_draws_nothing graph_lstm_replay graph_replay half_fft load_map_location_name lstsq_residuals
    memory_statistics rng_gpu_generator_independent sdpa_kernel_choice unharmed_compile_fullgraph unharmed_export
    unharmed_isinstance unharmed_jiterator_defined unharmed_lazy_modules unharmed_meta_device
    unharmed_pickle_and_deepcopy unharmed_signatures"""
LEFT_OUT = {f"torch_{name}" for name in LACKS_THE_API.split()}
CASES = sorted([*FOLDER.glob("cases/torch_*.py"), *FOLDER.parent.glob("cases/torch_*.py")])
pytestmark = pytest.mark.gpu_build


@pytest.fixture(scope="module")
def run_case(tmp_path_factory):
    with forks.serving("torch", OLD, tmp_path_factory.mktemp("server")) as run_case:
        yield run_case


@pytest.mark.parametrize("case", [case for case in CASES if case.stem not in LEFT_OUT], ids=lambda case: case.stem)
def test_a_case_leaves_the_gpu_untouched(run, run_case, case):
    outcome = run_case(run, case).ok()
    assert outcome.gpu_contacts == [] and "could not patch" not in outcome.stderr


def test_the_control_reaches_the_gpu(run):
    assert run.bare(FOLDER / "cases" / "torch_map_location.py", **OLD).gpu_contacts


def test_a_fork_reports_a_failure_and_a_contact(run, run_case):
    program = """
        import ctypes
        ctypes.CDLL(None).unsetenv(b"CUDA_VISIBLE_DEVICES")
        ctypes.CDLL("libcuda.so.1").cuInit(0)
        assert False, "as planned"
    """
    outcome = run_case(run, run.write("control.py", program))
    assert outcome.status and "as planned" in outcome.stderr and outcome.gpu_contacts


def test_each_allocation_is_logged_with_its_size_and_line(run):
    program = """
        import io, torch
        torch.ones(1).cuda()
        torch.zeros(2, device="cuda")
        x = torch.cuda.FloatTensor(3)
        x.new_ones(4)
        torch.nn.Linear(5, 1, bias=False).to("cuda:0")
        torch.save(torch.ones(6), file := io.BytesIO())
        torch.load(io.BytesIO(file.getvalue()), map_location="cuda")
    """
    logged = [(record["line"], record["bytes"]) for record in run(program, **OLD).ok().of_kind("allocation")]
    assert logged == [(2, 4), (3, 8), (4, 12), (5, 16), (6, 20), (8, 24)]


def test_torchscript_with_weights_in_half_is_a_clear_error(run):
    program = """
        import torch
        net = torch.jit.script(torch.nn.Linear(2, 2)).cuda().half()
        net(torch.ones(2).cuda().half())
    """
    assert "UnsupportedOnCpuError" in (stderr := run(program, **OLD).stderr) and "torch 1.13 or later" in stderr


def test_the_doctor_names_what_it_lacks(run):
    outcome = run.python("-m", "forcecpu", "--doctor", **OLD).ok()
    assert "1.7.1" in outcome.stdout and "CUDA graphs" in outcome.stdout
