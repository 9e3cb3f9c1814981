"""The pytest plugin behind --suite: imports the framework under forcecpu once, then forks each test from there.

So every test starts with the GPU unused, and may change anything. Besides its own assertions, a test fails if it
reaches the fake GPU or if forcecpu could not apply a patch.
"""

import contextlib
import importlib
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import traceback
from pathlib import Path

import pytest
from _pytest.runner import runtestprotocol

from tests.harness import gpu
from tests.harness.suites import PARENT_TESTS, SUITES, TESTS, forked_files

LIMIT_S = 400
_FAILED_PATCH = "could not patch"


def pytest_addoption(parser):
    group = parser.getgroup("suites")
    group.addoption("--suite", choices=SUITES, help="run this suite's tests, each in a fork of one warm process")
    group.addoption("--fresh", action="store_true", help="start a process for each, as where there is no os.fork")
    group.addoption("--reports-to", type=Path, help="used by --fresh: run in this process and save the reports here")


def pytest_configure(config):
    name = config.getoption("suite")
    forked = {path for path in forked_files() if not name}
    for argument in config.args:
        if (config.invocation_params.dir / argument.partition("::")[0]).resolve() in forked:
            raise pytest.UsageError(f"this needs a framework; run: python3 scripts/test.py {argument}")
    if name:
        config.pluginmanager.register(WarmParent(config, name), "warm_parent")
    else:
        config.pluginmanager.register(_Without(forked))


class _Without:
    def __init__(self, files):
        self._files = files

    def pytest_ignore_collect(self, collection_path):
        return collection_path in self._files or None


class WarmParent:
    def __init__(self, config, name):
        self.suite = SUITES[name]
        self.start_up_output = ""
        self.attempts = []
        self._name = name
        self._config = config
        self._files = {PARENT_TESTS, *self.suite.files()}
        self._fresh = config.getoption("fresh") or not hasattr(os, "fork")
        self._gpu_log = None

    def pytest_ignore_collect(self, collection_path):
        return (collection_path.is_file() and collection_path not in self._files) or None

    def pytest_sessionstart(self):
        # xdist's controller runs no test, and its workers would inherit forcecpu from it.
        if self._config.pluginmanager.has_plugin("dsession"):
            return
        if self.suite.import_from:
            sys.path.insert(0, str(TESTS / self.suite.import_from))
        with tempfile.TemporaryFile("w+") as output:
            with _stderr_to(output):
                if self.suite.late:
                    importlib.import_module(self.suite.framework)
                importlib.import_module("forcecpu").enable("redirect")
                importlib.import_module(self.suite.framework)
                # The first message loads the logger, which every fork would otherwise do again.
                importlib.import_module("forcecpu.accounting.console").info("warm")
            output.seek(0)
            self.start_up_output = output.read()

    def pytest_collectreport(self, report):
        self.start_up_output += report.capstderr

    def pytest_collection_finish(self):
        forcecpu = sys.modules["forcecpu"]
        self.attempts = forcecpu.attempts()
        if self._fresh:
            # Each process switches it on for itself, at the moment that its suite says.
            forcecpu.disable()

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(self, item):
        item.ihook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
        with tempfile.TemporaryDirectory() as folder:
            reports = self._reports(item, Path(folder))
        for report in reports:
            item.ihook.pytest_runtest_logreport(report=report)
        item.ihook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)
        return True

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, call):
        report = yield
        if call.when == "call" and report.passed:
            events = self._gpu_log.read_text().splitlines() if self._gpu_log.exists() else []
            touches = gpu.uses(events) if self.suite.late else gpu.contacts(events)
            problems = [line for line in report.capstderr.splitlines() if _FAILED_PATCH in line]
            problems += [f"it reached the fake GPU: {event}" for event in touches]
            if problems:
                report.outcome, report.longrepr = "failed", "\n".join(problems)
        return report

    @pytest.fixture(autouse=True)
    def _in_a_folder_of_its_own(self, tmp_path, monkeypatch):
        monkeypatch.chdir(tmp_path)
        # A fork ends without the finalisers that would remove its temporary files.
        monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))

    def _reports(self, item, folder):
        saved = self._config.getoption("reports_to") or folder / "reports"
        # Left to the forks, each would make a base folder of its own.
        self._config._tmp_path_factory.getbasetemp()
        if self._config.getoption("reports_to") or self._config.getoption("usepdb"):
            self._run(item, folder, saved)
            status = 0
        elif self._fresh:
            status = self._run_fresh(item, folder, saved)
        else:
            status = self._run_forked(item, folder, saved)
        if not saved.exists():
            return [self._death(item, status)]
        restore = self._config.hook.pytest_report_from_serializable
        return [restore(config=self._config, data=data) for data in pickle.loads(saved.read_bytes())]

    def _run(self, item, folder, saved):
        self._gpu_log = folder / "gpu.log"
        os.environ[gpu.LOG_VARIABLE] = str(self._gpu_log)
        reports = runtestprotocol(item, log=False)
        flatten = self._config.hook.pytest_report_to_serializable
        saved.write_bytes(pickle.dumps([flatten(config=self._config, report=report) for report in reports]))

    def _run_forked(self, item, folder, saved):
        child = os.fork()
        if child:
            status = os.waitpid(child, 0)[1]
            return -os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)
        try:
            signal.alarm(LIMIT_S)
            self._run(item, folder, saved)
            # forcecpu prints its diagnosis at os._exit, when pytest is no longer capturing.
            os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(not saved.exists())

    def _run_fresh(self, item, folder, saved):
        command = [sys.executable, "-m", "pytest", f"--suite={self._name}", f"--reports-to={saved}"]
        command += [f"--basetemp={folder / 'temporary'}", "-p", "no:cacheprovider", item.nodeid]
        try:
            done = subprocess.run(command, cwd=self._config.rootpath, capture_output=True, timeout=LIMIT_S)
        except subprocess.TimeoutExpired:
            return "a timeout"
        return f"{done.returncode}\n{(done.stdout + done.stderr).decode(errors='replace')}"

    def _death(self, item, status):
        # The fork wrote to the files of this process's capture.
        capture = self._config.pluginmanager.get_plugin("capturemanager").read_global_capture()
        text = f"before it could report, the test's process ended with {status}\n{capture.out}{capture.err}"
        return pytest.TestReport(item.nodeid, item.location, {}, "failed", text, "call")


@contextlib.contextmanager
def _stderr_to(file):
    original = os.dup(2)
    os.dup2(file.fileno(), 2)
    try:
        yield
    finally:
        os.dup2(original, 2)
        os.close(original)
