"""Format 1 of the log: what release 0.1.0 wrote can still be read, and new records keep all of its fields."""

import json
import re
import time
from pathlib import Path

import pytest

LOG = Path(__file__).parent / "data" / "log.jsonl"
RECORDS = [json.loads(line) for line in LOG.read_text().splitlines()]
KINDS = {"allocation", "device", "default", "constructor", "query", "kernel"}
ROWS = {
    ("2.0 MiB", "1", "allocation", "paddle.nn.Linear", "41"),
    ("1.0 MiB", "1", "allocation", "torch.nn.Module.cuda", "15"),
    ("384.0 KiB", "3", "allocation", "torch.Tensor.to", "31"),
    ("8.0 KiB", "2", "allocation", "torch.Tensor.cuda", "48"),
    ("256 B", "1", "allocation", "torch.ones", "32"),
    ("-", "1", "device", "torch.cuda.set_device", "28"),
    ("-", "1", "device", "paddle.set_device", "40"),
    ("-", "1", "default", "torch.utils.data.DataLoader(pin_memory=True)", "30"),
    ("-", "1", "kernel", "flash_attn.flash_attn_func", "33"),
    ("-", "1", "constructor", "program.Pipeline", "29"),
    ("-", "1", "constructor", "program.Detector", "20"),
    ("-", "2", "query", "torch.cuda.device_count", "47"),
    ("-", "1", "query", "torch.cuda.is_available", "27"),
    ("-", "1", "query", "paddle.is_compiled_with_cuda", "39"),
}


def report(run, *logs, **how):
    return run.python("-m", "forcecpu", "--report", *logs, **how).ok().stdout


def test_the_released_log_has_every_kind_and_action():
    assert {record["kind"] for record in RECORDS} == KINDS
    assert {record["action"] for record in RECORDS} == {"redirected", "blocked", "allowed"}


def test_the_report_reads_the_released_log_whole(run):
    text = report(run, LOG)
    assert text.startswith("18 GPU attempts, 3.4 MiB, from 4 processes\n")
    assert (
        set(re.findall(r"^ +(-|[\d.]+ \w+) +(\d+) +(\w+) +(\S+) +/app/program\.py:(\d+)$", text, re.MULTILINE)) == ROWS
    )
    assert "inside program.Pipeline > program.Detector: 2 GPU attempts, 1.0 MiB" in text
    assert "skipped" not in text


def test_the_report_adds_up_several_logs_and_stdin(run):
    assert report(run, LOG, "-", stdin=LOG.read_text()).startswith("36 GPU attempts, 6.8 MiB, from 4 processes\n")


@pytest.mark.usefixtures("probe")
def test_new_records_keep_every_field_and_its_type(run):
    program = """
        import json, os, forcecpu
        from probe import upload

        class Detector:
            def __init__(self, use_gpu=True):
                upload(16)

        def main():
            Detector()

        forcecpu.add_rule(Detector, use_gpu=False)
        forcecpu.register_kernel("splat_cuda.forward", lambda: None)
        main()
        __import__("splat_cuda").forward()
        upload(None, "device")
        upload(None, "default", device=None)
        print(json.dumps([os.getpid(), forcecpu.attempts()]))
    """
    start = time.time()
    outcome = run(program, options=["--quiet"]).ok()
    pid, attempts = json.loads(outcome.stdout)
    types = {field: {type(record[field]) for record in RECORDS} for field in RECORDS[0]}
    # The manual allows a null device, which the released log happens not to have.
    types["device"].add(type(None))
    for records in (outcome.records, attempts):
        assert [record["kind"] for record in records] == ["constructor", "allocation", "kernel", "device", "default"]
        for record in records:
            assert [field for field in types if type(record[field]) not in types[field]] == []
            assert (record["v"], record["pid"], record["action"]) == (1, pid, "redirected")
            assert start <= record["time"] <= time.time()
        constructor, allocation, *_, default = records
        assert Path(constructor["file"]) == run.folder / "program.py"
        assert (constructor["line"], constructor["function"], constructor["inside"]) == (9, "main", [])
        assert (allocation["framework"], allocation["api"], allocation["device"]) == ("torch", "Tensor.cuda", "cuda:0")
        assert (allocation["bytes"], allocation["inside"]) == (16, [constructor["api"]])
        assert (default["device"], default["bytes"]) == (None, None)
