"""Runs the tests. Each environment is built when a test first needs it.

usage: python scripts/test.py [--quick | --heavy | --suite NAME] [PATH...] [PYTEST OPTIONS...]

One run of pytest, from the small environment, has the tests that need no framework and those that start fresh
processes. Then each suite of tests/harness/suites.py is run by its own environment's pytest.
"""

from __future__ import annotations

import argparse
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT))

from scripts import environments  # noqa: E402
from tests.harness import gpu, suites  # noqa: E402
from tests.harness.runner import clean_environment  # noqa: E402

QUICK = "not (framework or gpu_build or library or packaging or heavy)"
NO_TESTS_COLLECTED = 5
TAKE_A_PATH = ("--ignore", "--ignore-glob", "--deselect")


def parse(arguments: list[str]) -> tuple[argparse.Namespace, list[str], list[str]]:
    """Our options, the paths or test ids (made absolute), and pytest's options."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter, allow_abbrev=False
    )
    tier = parser.add_mutually_exclusive_group()
    tier.add_argument("--quick", action="store_true", help="only the tests that need no framework")
    tier.add_argument("--heavy", action="store_true", help="only the tests of the large libraries")
    tier.add_argument("--suite", action="append", choices=suites.SUITES, help="only this suite; may be repeated")
    parser.add_argument("-m", dest="markers", help="as in pytest")
    parser.add_argument("-k", dest="keywords", help="as in pytest")
    ours, rest = parser.parse_known_args(arguments)
    targets, options = [], []
    for previous, argument in zip(["", *rest], rest):
        path, separator, test = argument.partition("::")
        file = Path(path).resolve()
        if not argument.startswith("-") and previous not in TAKE_A_PATH and suites.TESTS in (file, *file.parents):
            if file.exists() or "/" in path or path.endswith(".py"):
                targets.append(f"{file}{separator}{test}")
                continue
        options.append(argument)
    return ours, targets, options


def plan(ours: argparse.Namespace, targets: list[str]) -> dict[str | None, list[str]]:
    """What each run of pytest is given, by its suite. None is the run from the small environment."""
    targets = targets or [str(suites.TESTS)]
    runs: dict[str | None, list[str]] = {}
    if not ours.suite:
        runs[None] = [target for target in targets if _file(target) not in suites.forked_files()]
    for name in [] if ours.quick or ours.heavy else ours.suite or suites.SUITES:
        files = [suites.PARENT_TESTS, *suites.SUITES[name].files()]
        chosen = [target for target in targets if _file(target) in files]
        chosen += [str(file) for file in files if any(Path(target) in file.parents for target in targets)]
        # The parent's start-up bears on every test of the suite.
        if chosen and not any("::" in target for target in chosen):
            chosen.insert(0, str(suites.PARENT_TESTS))
        runs[name] = list(dict.fromkeys(chosen))
    return {name: chosen for name, chosen in runs.items() if chosen}


def _file(target: str) -> Path:
    return Path(target.partition("::")[0])


def run_pytest(suite: str | None, arguments: list[str]) -> Counter[str]:
    """Counts the tests passed, failed and skipped. A run that breaks down counts as a failure."""
    print(f"\n== {suite or 'small environment'}", flush=True)
    environ = clean_environment(FORCECPU_ENVS=environments.HOME)
    with tempfile.TemporaryDirectory() as folder:
        results = Path(folder) / "results.xml"
        try:
            python = environments.python(suites.SUITES[suite].venv if suite else "quick")
            command = [python, "-m", "pytest", *arguments, f"--junitxml={results}"]
            if suite:
                command = gpu.beside(Path(folder) / "gpu.log", *command, f"--suite={suite}")
        except (RuntimeError, subprocess.CalledProcessError) as error:
            print(error, flush=True)
            return Counter(failed=1)
        status = subprocess.run(command, cwd=ROOT, env=environ).returncode
        cases = ElementTree.parse(results).iter("testcase") if results.exists() else ()
        counts = Counter(map(_verdict, cases))
    if status not in (0, NO_TESTS_COLLECTED) and not counts["failed"]:
        counts["failed"] = 1
    counts["collected"] = status != NO_TESTS_COLLECTED
    return counts


def _verdict(case: ElementTree.Element) -> str:
    tags = {child.tag for child in case}
    return "failed" if tags & {"failure", "error"} else "skipped" if "skipped" in tags else "passed"


def main(arguments: list[str]) -> int:
    ours, targets, options = parse(arguments)
    tier = QUICK if ours.quick else "heavy" if ours.heavy else "not heavy"
    selection = ["-m", f"({tier}) and ({ours.markers})" if ours.markers else tier]
    if ours.keywords:
        selection += ["-k", ours.keywords]
    stops_early = not {"-x", "--exitfirst"}.isdisjoint(options)
    total: Counter[str] = Counter()
    failed_runs = []
    for suite, chosen in plan(ours, targets).items():
        counts = run_pytest(suite, [*selection, *options, *chosen])
        total += counts
        if counts["failed"]:
            failed_runs.append(suite or "small environment")
            if stops_early:
                break
    print()
    if failed_runs:
        print(f"failures in: {', '.join(failed_runs)}")
    elif not total["collected"]:
        print("no test was selected")
    if total["skipped"]:
        print(f"{total['skipped']} skipped; -rs gives the reasons")
    print(f"{total['passed']} passed, {total['failed']} failed")
    return int(bool(total["failed"]) or not total["collected"])


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
