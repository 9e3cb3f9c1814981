"""Which imports are served. Little of this needs torch, which the stand-ins load only when they are called."""

import subprocess
import sysconfig
from importlib.machinery import EXTENSION_SUFFIXES

import pytest

MASKRCNN_SOURCE = "".join(
    f'm.def("{name}", &f);\n'
    for name in ("nms", "roi_align_forward", "roi_align_backward", "roi_pool_forward", "roi_pool_backward")
)
# Like most CUDA extensions it checks nothing, so on a CPU it "succeeds".
UNCHECKED_EXTENSION = """
    #include <Python.h>
    static PyObject *launch(PyObject *self, PyObject *args) { return PyUnicode_FromString("garbage"); }
    static PyMethodDef methods[] = {
        {"deform_conv_forward_cuda", launch, METH_VARARGS}, {"version", launch, METH_VARARGS}, {NULL}};
    static PyModuleDef module = {PyModuleDef_HEAD_INIT, "deform_conv_cuda", NULL, -1, methods};
    PyMODINIT_FUNC PyInit_deform_conv_cuda(void) { return PyModule_Create(&module); }
"""
ONE_PIXEL = """
    import torch
    x, out = torch.full((1, 1, 1, 1), 3.0), torch.zeros(1, 1, 1, 1)
    arguments = (x, x, torch.zeros(1, 2, 1, 1), out, x, x, 1, 1, 1, 1, 0, 0, 1, 1, 1, 1, 1)
"""


@pytest.fixture
def compiled(run):
    source = run.write("extension.c", UNCHECKED_EXTENSION)
    library = run.folder / f"deform_conv_cuda{EXTENSION_SUFFIXES[0]}"
    subprocess.run(["cc", "-shared", "-fPIC", "-I", sysconfig.get_path("include"), source, "-o", library], check=True)


@pytest.mark.parametrize(
    "statement",
    [
        "import deform_conv_cuda as found",
        "from lib.dcn import deform_conv_cuda as found",
        "import lib.dcn.deform_conv_ext as found",
        "from lib.dcn.wrapper import deform_conv_cuda as found",
        "from lib.dcn.deform_conv_cuda import *; import lib.dcn.deform_conv_cuda as found; deform_conv_forward_cuda",
        "import importlib; found = importlib.import_module('.deform_conv_cuda', 'lib.dcn')",
        "import importlib; found = importlib.reload(__import__('deform_conv_cuda'))",
    ],
)
@pytest.mark.parametrize(
    "venv", [None, pytest.param("cpu", marks=pytest.mark.framework)], ids=["alone", "beside the frameworks"]
)
def test_every_spelling_is_served_without_loading_torch(run, statement, venv):
    run.write("lib/dcn/__init__.py", "")
    run.write("lib/dcn/wrapper.py", "from . import deform_conv_cuda")
    outcome = run(
        f"{statement}\nimport sys\nprint(found.deform_conv_forward_cuda, 'torch' in sys.modules)", venv=venv
    ).ok()
    assert outcome.stdout.startswith("<forcecpu stand-in for ")
    assert outcome.stdout.endswith(".deform_conv_forward_cuda> False\n")


@pytest.mark.parametrize(
    ("file", "content"),
    [
        (f"deform_conv_cuda{EXTENSION_SUFFIXES[0]}", "not a library"),
        ("deform_conv_cuda.py", "import ctypes; ctypes.CDLL('libcudart.so.0.0')"),
    ],
)
def test_one_that_cannot_load_is_served_unless_it_is_optional(run, file, content):
    run.write(f"ops/{file}", content)
    program = """
        try:
            from ops.deform_conv_cuda import deform_conv_forward_cuda
        except (ImportError, OSError):
            print("fallback")
        from ops.deform_conv_cuda import deform_conv_forward_cuda
        print(deform_conv_forward_cuda)
    """
    assert (
        run(program).ok().stdout == "fallback\n<forcecpu stand-in for ops.deform_conv_cuda.deform_conv_forward_cuda>\n"
    )


def test_a_folder_of_sources_with_the_extensions_name_does_not_hide_it(run):
    run.write("deform_conv_cuda/kernel.cu", "")
    assert "stand-in" in run("from deform_conv_cuda import deform_conv_forward_cuda as f\nprint(f)").ok().stdout


def test_a_folder_of_sources_stays_empty_until_a_kernel_is_needed(run):
    run.write("alt_cuda_corr/setup.py", "")
    program = """
        try:
            import alt_cuda_corr
        except ImportError:
            pass
        try:
            from alt_cuda_corr import forward
        except ImportError:
            print("fell back", hasattr(alt_cuda_corr, "forward"))
        try:
            alt_cuda_corr.forward
        except AttributeError:
            print("fell back")
        print(alt_cuda_corr.forward)
    """
    assert run(program).ok().stdout == "fell back False\nfell back\n<forcecpu stand-in for alt_cuda_corr.forward>\n"


def test_probes_find_nothing(run):
    program = """
        import importlib.util, sys
        print(importlib.util.find_spec("flash_attn"), importlib.util.find_spec("deform_conv_cuda"))
        importlib.util.find_spec("flash_attn.bert_padding")
    """
    outcome = run(program)
    assert outcome.stdout == "None None\n"
    assert "ModuleNotFoundError: No module named 'flash_attn'\nforcecpu: hint: " in outcome.stderr


@pytest.mark.parametrize(
    ("files", "program", "served"),
    [
        ({}, "from model import _C\nprint(_C.nms)", "model._C.nms"),
        ({}, "import model._C\nprint(getattr(model._C, 'n' + 'ms'))", "model._C.nms"),
        ({}, "from fork import _C as ops\nprint(ops.roi_align_forward)", "fork._C.roi_align_forward"),
        ({}, "from fork._C import ps_roi_align_forward as f\nprint(f)", "fork._C.ps_roi_align_forward"),
        ({"fork/csrc/vision.cpp": MASKRCNN_SOURCE}, "from fork import _C\nprint(_C.ml_nms)", "fork._C.ml_nms"),
        ({"fork/layers.py": "_C.roi_pool_forward"}, "from fork import _C\nprint(_C.nms)", "fork._C.nms"),
        ({}, "import _ext as backend\nprint(backend.dcn_v2_forward)", "_ext.dcn_v2_forward"),
        ({}, "import _ext\n_ext.nms", None),
        ({}, "from fork import _ext\n_ext.ms_deform_attn_forward", None),
        ({}, "import xformers.ops", None),
        ({}, "from fork import _C", None),
        ({}, "from fork import _C\n_C.nms", None),
        ({}, "from model import _C\n_C.rasterize", None),
        ({"fork/ext.cpp": 'm.def("roi_align_forward", &f);'}, "from fork import _C\n_C.roi_align_forward", None),
        ({}, "import _C\n_C.roi_align_forward", None),
        ({}, "import absent.deform_conv_cuda", None),
        ({}, "import splat_cuda", None),
        ({}, "from fork import flash_attn", None),
    ],
)
def test_a_module_is_served_only_on_evidence(run, files, program, served):
    for name, content in {"model/__init__.py": "", "fork/__init__.py": "", **files}.items():
        run.write(name, content)
    outcome = run(program)
    if served:
        assert outcome.ok().stdout == f"<forcecpu stand-in for {served}>\n"
    else:
        *_, last = (line for line in outcome.stderr.splitlines() if not line.startswith("forcecpu: hint: "))
        assert last == run.bare(program).stderr.splitlines()[-1]


def test_an_unknown_kernel_fails_only_when_called_and_can_be_registered(run):
    program = """
        import copy, pickle, forcecpu, deform_pool_cuda
        kernel = deform_pool_cuda.shift
        assert not hasattr(deform_pool_cuda, "shift") and copy.deepcopy(kernel) and pickle.dumps(kernel)
        try:
            kernel(1)
        except forcecpu.UnsupportedOnCpuError as error:
            print(error)
        forcecpu.register_kernel("deform_pool_cuda.shift", lambda x: x + 1)

        @forcecpu.register_kernel("splat_cuda.forward")
        def splat(a, b):
            return a * b

        import splat_cuda
        print(kernel(1), splat_cuda.forward(2, b=3), splat(1, 1))
    """
    outcome = run(program).ok()
    message, results = outcome.stdout.splitlines()
    assert "deform_pool_cuda.shift at " in message and "program.py:5" in message
    assert 'forcecpu.register_kernel("deform_pool_cuda.shift", your_function)' in message
    assert results == "2 6 1"
    assert [(record["api"], record["line"]) for record in outcome.of_kind("kernel")] == [
        ("deform_pool_cuda.shift", 5),
        ("deform_pool_cuda.shift", 15),
        ("splat_cuda.forward", 15),
    ]


@pytest.mark.parametrize(
    ("arguments", "error"),
    [("'forward', print", "ValueError: a kernel is named"), ("'a.b', 3", "TypeError: the stand-in for a.b must be")],
)
def test_a_bad_registration_is_refused(run, arguments, error):
    assert error in run(f"import forcecpu\nforcecpu.register_kernel({arguments})").stderr


@pytest.mark.framework
def test_a_loaded_extension_that_would_return_garbage_is_bypassed_until_disabled(run, compiled):
    program = f"""{ONE_PIXEL}
    import deform_conv_cuda
    from deform_conv_cuda import deform_conv_forward_cuda as early
    import forcecpu
    print(early(*arguments), out.item(), deform_conv_cuda.version())
    forcecpu.disable()
    print(early(), type(early).__name__, early is deform_conv_cuda.deform_conv_forward_cuda)
    """
    assert run.bare(program).ok().stdout == "1 9.0 garbage\ngarbage builtin_function_or_method True\n"


@pytest.mark.framework
def test_a_loaded_extension_keeps_its_cpu_path_and_is_relieved_where_it_refuses(run):
    run.write(
        "detector/_C.py",
        """
        def nms(*arguments):
            return "its own"

        def roi_pool_forward(*arguments):
            raise RuntimeError("Not implemented on the CPU")
        """,
    )
    # Laid out like release 2.5, whose positional options differ from today's.
    run.write("flash_attn_2_cuda.py", "")
    run.write("flash_attn/__init__.py", "from flash_attn.flash_attn_interface import flash_attn_func")
    run.write(
        "flash_attn/flash_attn_interface.py",
        """
        import flash_attn_2_cuda

        def flash_attn_func(q, k, v, dropout_p=0, softmax_scale=None, causal=False, window_size=(), alibi_slopes=None):
            raise SystemExit("reached the GPU")
        """,
    )
    program = """
        import torch
        from detector import _C
        from flash_attn import flash_attn_func
        x = torch.arange(4.0).view(1, 1, 2, 2)
        print(_C.nms(), _C.roi_pool_forward(x, torch.tensor([[0.0, 0, 0, 1, 1]]), 1.0, 1, 1)[0].item())
        q = torch.zeros(1, 2, 1, 1)
        values = torch.tensor([1.0, 2.0]).view_as(q)
        print(flash_attn_func(q, q, values, 0.0, None, False, (-1, -1), torch.tensor([99.0])).flatten().tolist())
    """
    outcome = run(program).ok()
    assert outcome.stdout == "its own 3.0\n[1.0, 2.0]\n"
    assert [record["api"] for record in outcome.of_kind("kernel")] == [
        "detector._C.roi_pool_forward",
        "flash_attn.flash_attn_func",
    ]


def test_an_installed_flash_attn_without_its_back_end_keeps_its_other_modules(run):
    run.write("flash_attn/__init__.py", "__version__ = '2.6.3'\nfrom .flash_attn_interface import flash_attn_func")
    run.write("flash_attn/flash_attn_interface.py", "import flash_attn_2_cuda")
    run.write("flash_attn/models.py", "from flash_attn import flash_attn_func")
    program = "import flash_attn.models\nprint(flash_attn.__version__, flash_attn.models.flash_attn_func)"
    assert run(program).ok().stdout == "2.6.3 <forcecpu stand-in for flash_attn.flash_attn_func>\n"


def test_flash_attn_has_only_the_names_that_it_implements(run):
    program = """
        import flash_attn
        assert flash_attn.flash_attn_interface.flash_attn_func is flash_attn.flash_attn_func
        assert not hasattr(flash_attn, "flash_attn_triton")
        import flash_attn.models
    """
    assert run(program).stderr.endswith("ModuleNotFoundError: No module named 'flash_attn.models'\n")


@pytest.mark.posix("its C compiler")
def test_audit_logs_a_real_kernel_and_invents_nothing(run, compiled):
    program = "import deform_conv_cuda\nprint(deform_conv_cuda.deform_conv_forward_cuda())\nimport deform_pool_cuda"
    outcome = run(program, options=["--mode", "audit"])
    assert outcome.stdout == "garbage\n"
    assert "No module named 'deform_pool_cuda'" in outcome.stderr
    assert [(record["action"], record["line"]) for record in outcome.of_kind("kernel")] == [("allowed", 2)]


def test_strict_mode_stops_the_call_and_not_the_import(run):
    program = "import deform_conv_cuda\nprint('imported')\ndeform_conv_cuda.deform_conv_forward_cuda()"
    outcome = run(program, options=["--mode", "strict"])
    assert (outcome.status, outcome.stdout) == (1, "imported\n")
    assert "GpuAttemptError: deform_conv_cuda.deform_conv_forward_cuda" in outcome.stderr


def test_disable_takes_the_stand_ins_away_and_enable_brings_them_back(run):
    run.write("dcn/__init__.py", "")
    program = """
        import sys
        finders = list(sys.meta_path)
        import forcecpu
        from dcn import deform_conv_cuda
        forcecpu.disable()
        assert sys.meta_path == finders and "dcn.deform_conv_cuda" not in sys.modules
        forcecpu.enable()
        from dcn import deform_conv_cuda
        print("served twice")
        forcecpu.disable()
        from dcn import deform_conv_cuda
    """
    outcome = run.bare(program)
    assert outcome.stdout == "served twice\n"
    assert "ImportError: cannot import name 'deform_conv_cuda'" in outcome.stderr
