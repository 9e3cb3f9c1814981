"""`forcecpu.add_sink`: every attempt as a loguru record."""

import json

import pytest

pytestmark = pytest.mark.usefixtures("probe")


def test_a_sink_gets_every_attempt_with_the_logs_fields_until_it_is_removed(run):
    program = """
        import json, forcecpu, probe
        def show(message):
            record = message.record
            print(json.dumps([record["level"].name, record["message"], record["line"], record["extra"]]))
        sink = forcecpu.add_sink(show)
        for size in (1, 2):
            probe.upload(size, api="{braces}")
        probe.policy().query("torch", "is_available", "cuda")
        forcecpu.enable("strict")
        try:
            probe.upload(3)
        except forcecpu.GpuAttemptError:
            forcecpu.remove_sink(sink)
        probe.upload(4, "default")
    """
    outcome = run(program, options=["--quiet"], env={"LOGURU_LEVEL": "CRITICAL"})
    levels, messages, lines, fields = zip(*map(json.loads, outcome.stdout.splitlines()))
    assert levels == ("INFO", "INFO", "DEBUG", "ERROR") and len(outcome.records) == 5
    assert messages[1] == "{braces} asked for 2 B on cuda:0, kept on the CPU"
    assert list(lines) == [record["line"] for record in outcome.records[:4]]
    assert list(fields) == [{**record, "time": pytest.approx(record["time"])} for record in outcome.records[:4]]


def test_loguru_options_hold_and_the_scripts_logger_is_left_alone(run):
    program = """
        import sys, forcecpu, probe
        from loguru import logger
        logger.remove()
        logger.add(sys.stdout, format="script: {message}")
        forcecpu.add_sink(sys.stdout, format="{extra[bytes]}", filter=lambda record: record["extra"]["bytes"] > 1)
        forcecpu.add_sink("all.jsonl", serialize=True, enqueue=True, compression="gz")
        probe.upload(1), probe.upload(2), logger.info("own")
        logger.remove()
        forcecpu.disable(), forcecpu.enable()
        probe.upload(3)
    """
    assert run(program).ok().stdout == "2\nscript: own\n3\n"
    unzip = "import gzip, json; print(*(json.loads(x)['record']['extra']['bytes'] for x in gzip.open('all.jsonl.gz')))"
    assert run.bare(unzip).ok().stdout == "1 2 3\n"


def test_loguru_is_not_loaded_until_it_is_used(run):
    program = """
        import sys, forcecpu, probe
        loaded = lambda: any("loguru" in name for name in sys.modules)
        probe.upload()
        print(loaded(), forcecpu.add_sink(print) is not None, loaded(), "loguru" in sys.modules)
    """
    assert run(program, options=["--quiet"]).ok().stdout == "False True True False\n"


def test_a_sink_that_fails_or_uses_the_gpu_does_not_stop_the_program(run):
    program = """
        import forcecpu, probe
        forcecpu.add_sink(lambda message: print(probe.upload()))
        forcecpu.add_sink(lambda message: 1 / 0)
        print(probe.upload())
    """
    outcome = run(program).ok()
    assert (outcome.stdout, len(outcome.records)) == ("True\nTrue\n", 1) and "ZeroDivisionError" in outcome.stderr


def test_a_bad_sink_or_id_is_refused(run):
    program = """
        import forcecpu
        for call in (lambda: forcecpu.add_sink(5), lambda: forcecpu.remove_sink(7), lambda: forcecpu.remove_sink(None)):
            try:
                call()
            except (TypeError, ValueError) as error:
                print(type(error).__name__)
    """
    assert run(program).ok().stdout.split() == ["TypeError", "ValueError", "ValueError"]
