"""The report at exit on rules that did nothing."""

import os

import pytest


def complaints(outcome):
    return [line.rpartition(os.sep)[2] for line in outcome.stderr.splitlines() if "never matched" in line]


def test_each_idle_rule_is_reported_with_its_line_and_the_reason(ruled):
    rules = {"absent.Model": {}, "project.Detecter": {}, "project.build": {}, "project.Detector": {"use_cuda": False}}
    assert complaints(ruled(rules, "import project; project.Detector()").ok()) == [
        "rules.toml:1: the rule for absent.Model never matched: its module was never imported",
        "rules.toml:3: the rule for project.Detecter never matched: no Detecter was found in project",
        "rules.toml:5: the rule for project.build never matched: it was never called",
        "rules.toml:7: the rule for project.Detector never matched use_cuda: no call had such an argument",
    ]


@pytest.mark.parametrize("method", [pytest.param("fork", marks=pytest.mark.posix("fork")), "spawn"])
def test_the_first_process_reports_once_for_all(ruled, tmp_path, method):
    program = f"""
        import multiprocessing, subprocess, sys, project
        if __name__ == "__main__":
            child = multiprocessing.get_context("{method}").Process(target=project.Detector)
            child.start()
            child.join()
            subprocess.run([sys.executable, "-c", "import project; project.Detector.load()"], check=True)
            project.build()
    """
    rules = {f"project.{name}": {} for name in ("Detector", "Detector.load", "build", "Detector.warm")}
    (tmp_path / "temporary").mkdir()
    outcome = ruled(rules, program, env={"TMPDIR": tmp_path / "temporary"}).ok()
    assert complaints(outcome) == [
        "rules.toml:7: the rule for project.Detector.warm never matched: it was never called"
    ]
    assert not list((tmp_path / "temporary").iterdir())
