"""The option, variable, argument and log fields that came with the diagnosis."""

import pytest

pytestmark = pytest.mark.usefixtures("probe")

PROGRAM = "import probe\nprobe.upload(None, 'default')"


def test_strict_defaults_by_option_variable_and_argument(run):
    outcomes = [
        run(PROGRAM, options=["--mode", "strict", "--strict-defaults"]),
        run.bare(PROGRAM, env={"FORCECPU": "strict", "FORCECPU_STRICT_DEFAULTS": "1"}),
        run.bare(f"import forcecpu\nforcecpu.enable('strict', strict_defaults=True)\n{PROGRAM}"),
    ]
    assert [(outcome.status, "GpuAttemptError" in outcome.stderr) for outcome in outcomes] == [(1, True)] * 3


def test_the_new_fields_of_format_1(run):
    default, query = run(f"{PROGRAM}\nprobe.policy().query('torch', 'count', 'cuda', answer=0)").ok().records
    assert (default["v"], default["caller_file"], default["caller_line"]) == (1, str(run.folder / "program.py"), 2)
    assert (query["answer"], query["pretended"]) == (0, False)
