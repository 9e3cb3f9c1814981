"""A failed import that only sets a flag is served where the program insists on the flag, and nowhere else."""

import pytest

IMPORTS = {
    "in both arms": "try:\n    import alt_cuda_corr as ext\n    HAVE = True\nexcept ImportError:\n    HAVE = False\n",
    "beforehand": "HAVE = False\ntry:\n    import alt_cuda_corr as ext\n    HAVE = True\nexcept Exception:\n    pass\n",
    "in the else": "try:\n    import alt_cuda_corr as ext\nexcept ImportError as error:\n"
    "    HAVE, ext = False, None\nelse:\n    HAVE = True\n",
}
FLAG = IMPORTS["in both arms"]
NONE = "try:\n    from alt_cuda_corr import forward, backward\nexcept ImportError:\n    forward = backward = None\n"
STAND_IN = "<forcecpu stand-in for alt_cuda_corr.forward>"
FALLBACK = "def either():\n    return ext.forward if HAVE else 'fallback'\n"


def needs(test, result="ext.forward"):
    return f"OTHER = False\ndef needs(wanted=True):\n    {test}\n    return {result}\n"


def outputs(run, programs):
    """What each program prints, or its error, each in an activation of its own."""
    driver = f"""
        import forcecpu, threading
        # A handler here would be a fallback.
        threading.excepthook = lambda failure: print(failure.exc_type.__name__)
        for program in {list(programs)!r}:
            forcecpu.enable("redirect", quiet=True)
            thread = threading.Thread(target=exec, args=(program, {{"__name__": "__main__"}}))
            thread.start()
            thread.join()
            forcecpu.disable()
    """
    return run(driver).ok().stdout.splitlines()


def test_the_fallback_is_kept_until_the_flag_is_insisted_on(run):
    tests = (
        "assert HAVE",
        "assert HAVE, f'install {__name__}'",
        "assert HAVE or OTHER",
        "assert OTHER or HAVE",
        "assert HAVE and wanted",
        "if wanted and not HAVE: raise ImportError('install %s' % 'it')",
    )
    uses = "import sys\nprint(HAVE, either(), 'alt_cuda_corr' in sys.modules, needs(), HAVE, either())"
    programs = [start + FALLBACK + needs(test) + uses for start in IMPORTS.values() for test in tests]
    assert outputs(run, programs) == [f"False fallback False {STAND_IN} True {STAND_IN}"] * len(programs)


def test_a_name_that_is_none_and_only_tested_to_fail(run):
    tests = ("assert forward is not None", "assert forward", "if forward is None: raise RuntimeError")
    uses = "import forcecpu\nforcecpu.register_kernel('alt_cuda_corr.forward', int)\nprint(needs(), repr(backward))"
    programs = [NONE + needs(test, "forward()") + uses for test in tests]
    assert outputs(run, programs) == ["0 " + STAND_IN.replace("forward", "backward")] * 3


def test_what_is_left_alone(run):
    programs = {
        FLAG + FALLBACK + "print(HAVE is False)": "True",
        FLAG + needs("assert HAVE") + "try:\n    needs()\nexcept AssertionError:\n    print('caught')": "caught",
        FLAG + needs("assert HAVE") + "import forcecpu\nforcecpu.disable()\nprint(HAVE is False)": "True",
        FLAG + needs("assert HAVE") + "import pickle\nprint(pickle.loads(pickle.dumps(HAVE)) is False)": "True",
        FLAG.replace("alt_cuda_corr", "unknown_cuda") + needs("assert HAVE") + "needs()": "AssertionError",
        NONE + needs("assert forward is not None") + "print('fallback' if forward is None else forward)": "fallback",
        NONE + needs("assert forward is not None") + "HAVE = forward is not None\nprint(HAVE)": "False",
        NONE + needs("assert forward is not None") + "print(any((forward, OTHER)))": "False",
    }
    assert outputs(run, programs) == list(programs.values())


@pytest.mark.framework
def test_flash_attention_as_in_wan(run):
    program = """
        import torch

        try:
            import flash_attn
            HAVE_FLASH = True
        except ModuleNotFoundError:
            HAVE_FLASH = False

        def attend(q):
            assert HAVE_FLASH
            return flash_attn.flash_attn_func(q, q, q)

        q = torch.ones(1, 4, 2, 8, device="cuda", dtype=torch.bfloat16)
        assert torch.equal(attend(q), q)
    """
    assert [record["api"] for record in run(program).ok().of_kind("kernel")] == ["flash_attn.flash_attn_func"]
