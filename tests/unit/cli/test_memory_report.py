"""The records of --memory in a report."""

from tests.unit.cli.test_report import line, report

MIB = 2**20


def peak(**fields):
    return line(**{"kind": "memory", "api": "peak", "bytes": 10 * MIB, "leaves_out": "the context", **fields})


def part(name, weights, working, **fields):
    more = {"name": name, "weights": weights * MIB, "working": working * MIB, "target": f"app.{name}", **fields}
    return line(kind="memory", api=f"app.{name}", bytes=(weights + working) * MIB, **more)


def test_they_are_no_attempts_and_end_the_report_with_the_largest_part(run):
    # Two processes end at the same time.
    log = line() + peak() + peak(pid=2, bytes=0) + part("Classifier", 1, 1) + part("Detector", 2, 6)
    heading, *_, first, second = report(run, log).ok().stdout.split("\n\n")
    assert heading == "1 GPU attempt, 8 B, from 1 process"
    assert first.splitlines() == [
        "GPU memory of process 1 (torch): 10.0 MiB at the peak, on cuda at a.py:1",
        "  sub-model   weights  working  # weights, + working",
        "  Detector    2.0 MiB  6.0 MiB  ######++++++++++++++++++",
        "  Classifier  1.0 MiB  1.0 MiB  ###+++",
        "not counted: the context",
        "largest part: Detector. To keep it on the CPU: --only app.Detector",
    ]
    assert "process 2 (torch): none" in second


def test_the_report_stays_short_and_survives_fields_of_the_wrong_type(run):
    parts = "".join(part(f"Model{number}", number, 0) for number in range(30))
    odd = line(kind="memory", api="odd", bytes=None, weights="many", working=float("nan"), name=[1])
    shown = report(run, peak() * 11 + peak(with_fused_attention="yes") + parts + odd).ok().stdout
    assert shown.startswith("no GPU attempts\n") and "2 earlier measurements" in shown
    assert "each of 24 others, at most  22.0 MiB" in shown and shown.endswith("--only app.Model29\n")
