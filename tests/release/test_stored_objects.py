"""What release 0.1.0 pickled still loads, and the module that its manual named for writing rules is still there."""

from pathlib import Path

PICKLE = Path(__file__).parent / "data" / "objects.pickle"


def test_its_pickles_load(run):
    program = """
        import pickle, sys, forcecpu
        attempt, *errors, kernel, _ = pickle.load(open(sys.argv[1], "rb"))
        forcecpu.register_kernel("fused.bias_act", abs)
        print(type(attempt) is forcecpu.Attempt, attempt.v, kernel(-2), *map(repr, errors))
    """
    expected = "True 1 2 GpuAttemptError('a') UnsupportedOnCpuError('b') SettingsError('c')\n"
    assert run(program, PICKLE).ok().stdout == expected


def test_a_rule_can_be_written_with_its_vocabulary(run):
    program = """
        import forcecpu
        from forcecpu.patching.rules import Argument, Replacement, Rule, along, device, flag, hint, needs_gpu, to_cpu
        class Detector:
            def __init__(self, device="cuda", half=True):
                print(device, half)
        forcecpu.add_rule(Rule(Detector, device=to_cpu, half=along(False)))
        Detector()
    """
    assert run(program).ok().stdout == "cpu False\n"
