"""The line after a traceback. The hints that need a framework's answers are tested with that framework."""

import pytest

OUT_OF_MEMORY = "raise RuntimeError('CUDA out of memory. Tried to allocate 2.00 GiB')"
OPTIONAL = "try:\n    import {}\n    FAST = True\nexcept ImportError:\n    FAST = False\n"


def hint(outcome):
    """The hint, which has to be the one line that follows the traceback."""
    assert outcome.status == 1 and "Traceback" in outcome.stderr
    error, found, text = outcome.stderr.partition("\nforcecpu: hint: ")
    assert not found or (not error.splitlines()[-1].startswith(" ") and "forcecpu: hint: " not in text)
    return text.partition("\n")[0]


@pytest.mark.parametrize(
    ("module", "program"),
    [
        ("flash_attn", OPTIONAL.format("flash_attn") + "if not FAST:\n    1 / 0"),
        ("flash_attn", "try:\n    from flash_attn import flash_attn_func as f\nexcept ImportError:\n    f = None\nf()"),
        ("flash_attn", "from importlib.util import find_spec\nif find_spec('flash_attn') is None:\n    1 / 0"),
        ("correlation_cuda", "try:\n    import correlation_cuda as c\nexcept ImportError:\n    c = None\nc.forward"),
    ],
)
def test_a_stand_in_that_was_withheld(run, module, program):
    text = hint(run(program))
    assert f"stand-in for {module}, and withheld it because {run.folder / 'program.py'}:2 " in text
    assert f"put `import {module}` before" in text


def test_the_advice_about_a_withheld_stand_in_works(run):
    run("import correlation_cuda\n" + OPTIONAL.format("correlation_cuda") + "if not FAST:\n    1 / 0").ok()


@pytest.mark.parametrize(
    ("program", "advice"),
    [
        ("import cudf", "cudf works only on a GPU, and forcecpu cannot redirect it: pandas"),
        ("import triton", "once it is installed: pip install triton"),
        ("import pycuda.autoinit", "pycuda works only on a GPU"),
        ("import tensorrt", "tensorrt works only on a GPU"),
        ("try: import cudf\nexcept ImportError as error: raise RuntimeError('no') from error", "cudf works only"),
        ("import splat_cuda", "forcecpu.register_kernel"),
        ("import ctypes\nctypes.CDLL('/absent/libcuda.so.1')", "went to the GPU's driver by itself"),
    ],
)
def test_a_gpu_only_library(run, program, advice):
    assert advice in hint(run(program))


def test_a_missing_cupy_ends_with_our_error_unless_the_program_does_without(run):
    outcome = run("import importlib.util\nassert not importlib.util.find_spec('cupy')\nimport cupy.cuda")
    assert f"UnsupportedOnCpuError: import cupy at {run.folder / 'program.py'}:3 cannot run" in outcome.stderr
    assert "Use NumPy" in outcome.stderr and hint(outcome) == ""
    probing = "try:\n    import cupy\nexcept ImportError as error:\n    print(repr(error))"
    caught = run(probing).ok().stdout
    assert caught.startswith("ModuleNotFoundError(") and caught == run.bare(probing).ok().stdout


@pytest.mark.parametrize("mode", ["follow", "audit"])
def test_a_full_gpu_where_it_is_left_to_the_program(run, mode):
    text = hint(run.bare(OUT_OF_MEMORY, env={"FORCECPU": mode}))
    assert f"{mode} mode" in text and "--mode redirect" in text


@pytest.mark.parametrize(
    ("program", "options"),
    [
        pytest.param("1 / 0", [], id="an ordinary bug"),
        pytest.param("import absent", [], id="an ordinary module"),
        pytest.param(OPTIONAL.format("flash_attn") + "1 / 0", [], id="a fallback that worked"),
        pytest.param(OPTIONAL.format("yaml_c") + "assert FAST", [], id="no stand-in"),
        pytest.param(OPTIONAL.format("other._C") + "assert FAST", [], id="somebody else's _C"),
        pytest.param("try: import cudf\nexcept ImportError: 1 / 0", [], id="a bug in the fallback"),
        pytest.param("raise MemoryError", ["--mode", "audit"], id="a full host"),
        pytest.param(OUT_OF_MEMORY, [], id="redirected already"),
        pytest.param("import cudf", ["--quiet"], id="quiet"),
        pytest.param("import cudf", ["--mode", "off"], id="off"),
        pytest.param("class Odd(Exception):\n    __str__ = None\nraise Odd", [], id="an error with no text"),
    ],
)
def test_no_hint_where_we_cannot_help(run, program, options):
    outcome = run(program, options=options)
    assert hint(outcome) == "" and "forcecpu" not in outcome.stderr


def test_it_follows_the_programs_own_excepthook(run):
    outcome = run("import sys\nsys.excepthook = lambda *_: print('Traceback of mine', file=sys.stderr)\nimport cudf")
    assert outcome.stderr.startswith("Traceback of mine\nforcecpu: hint: cudf ")


def test_it_follows_a_module_and_a_command_too(run):
    run.write("needs_cudf.py", "import cudf")
    assert "cudf" in hint(run.python("-m", "forcecpu", "-m", "needs_cudf"))
    assert "cudf" in hint(run.python("-c", "import forcecpu, cudf"))


def test_an_error_that_the_program_survives_gets_none(run):
    run.write("test_it.py", "def test_it():\n    import cudf")
    assert "hint" not in run.python("-m", "pytest", "test_it.py", env={"FORCECPU": "1"}).stderr
