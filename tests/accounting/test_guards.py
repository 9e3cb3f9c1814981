from tests.support import PROGRAMS


def test_guards_are_told_from_cpu_branches(run):
    run.bare(PROGRAMS / "guard_shapes.py", env={"FORCECPU": "0"}).ok()
