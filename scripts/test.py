"""Runs the tests. Each environment is built when a test first needs it.

usage: python scripts/test.py [--quick | --heavy | --suite NAME] [--python VERSION] [PATH...] [PYTEST OPTIONS...]

One run of pytest, from the small environment, has the tests that need no framework and those that start fresh
processes. Then each suite of tests/harness/suites.py is run by its own environment's pytest. The last run is that of
tests/windows, which on Linux is under Wine. When everything is asked for, two of these runs go on at a time, and each
is shown as it ends; with -x or --pdb they take turns.
"""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path
from typing import IO, Dict, List, Optional, Tuple
from xml.etree import ElementTree

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT))

from scripts import environments, wine  # noqa: E402
from tests.harness import gpu, suites, systems  # noqa: E402
from tests.harness.runner import clean_environment  # noqa: E402

QUICK = "not (framework or gpu_build or library or packaging or heavy)"
NO_TESTS_COLLECTED = 5
WINDOWS = "windows"
TAKE_A_PATH = ("--ignore", "--ignore-glob", "--deselect")

Runs = Dict[Optional[str], Tuple[List[str], List[str]]]
"""The options and the targets of each run of pytest, by its suite."""


def parse(arguments: list[str]) -> tuple[argparse.Namespace, list[str], list[str]]:
    """Our options, the paths or test ids (made absolute), and pytest's options."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter, allow_abbrev=False
    )
    tier = parser.add_mutually_exclusive_group()
    tier.add_argument("--quick", action="store_true", help="only the tests that need no framework")
    tier.add_argument("--heavy", action="store_true", help="only the tests of the large libraries")
    tier.add_argument("--suite", action="append", choices=suites.SUITES, help="only this suite; may be repeated")
    parser.add_argument("--python", metavar="VERSION", help="the small environment's Python (default: this one)")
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
    folder = suites.TESTS / WINDOWS
    for_windows = [target for target in targets if folder in (_file(target), *_file(target).parents)]
    if not ours.suite:
        others = [target for target in targets if target not in for_windows]
        runs[None] = [target for target in others if _file(target) not in suites.forked_files()]
    for name in [] if ours.quick or ours.heavy else ours.suite or suites.SUITES:
        files = [suites.PARENT_TESTS, *suites.SUITES[name].files()]
        chosen = [target for target in targets if _file(target) in files]
        chosen += [str(file) for file in files if any(Path(target) in file.parents for target in targets)]
        # The parent's start-up bears on every test of the suite.
        if chosen and not any("::" in target for target in chosen):
            chosen.insert(0, str(suites.PARENT_TESTS))
        runs[name] = list(dict.fromkeys(chosen))
    if not (ours.quick or ours.heavy or ours.suite):
        runs[WINDOWS] = [str(folder)] if str(suites.TESTS) in targets else for_windows
    return {name: chosen for name, chosen in runs.items() if chosen}


def _file(target: str) -> Path:
    return Path(target.partition("::")[0])


def run_pytest(
    suite: str | None, arguments: list[str], targets: list[str], small: str, output: IO[str] = sys.stdout
) -> Counter[str]:
    """Counts the tests passed, failed and skipped. A run that breaks down counts as a failure."""
    print(f"\n== {suite or 'small environment'}", file=output, flush=True)
    with tempfile.TemporaryDirectory() as folder:
        results = Path(folder) / "results.xml"
        try:
            if suite == WINDOWS and not systems.WINDOWS:
                status = _under_wine(arguments, targets, results, output)
            else:
                status = _here(suite, [*arguments, *targets], results, small, output)
        except (RuntimeError, subprocess.CalledProcessError) as error:
            print(error, file=output, flush=True)
            return Counter(failed=1)
        cases = ElementTree.parse(results).iter("testcase") if results.exists() else ()
        counts = Counter(map(_verdict, cases))
    if status not in (0, NO_TESTS_COLLECTED) and not counts["failed"]:
        counts["failed"] = 1
    counts["collected"] = status != NO_TESTS_COLLECTED
    return counts


def _here(suite: str | None, arguments: list[str], results: Path, small: str, output: IO[str]) -> int:
    is_forked = suite in suites.SUITES
    python = environments.python(suites.SUITES[suite].venv if is_forked else small)
    command = [python, "-m", "pytest", *arguments, f"--junitxml={results}"]
    if is_forked:
        command = gpu.beside(results.with_name("gpu.log"), *command, f"--suite={suite}")
    return _status_of(command, output)


def _under_wine(arguments: list[str], targets: list[str], results: Path, output: IO[str]) -> int:
    in_the_copy = [str(Path(target).relative_to(ROOT)) for target in targets]
    arguments = [*arguments, *in_the_copy, f"--junitxml={wine.on_windows(results)}"]
    return _status_of([sys.executable, wine.__file__, *arguments], output)


def _status_of(command: list[str | Path], output: IO[str]) -> int:
    streams = {} if output is sys.stdout else {"stdout": output, "stderr": output}
    environ = clean_environment(FORCECPU_ENVS=environments.HOME)
    return subprocess.run(command, cwd=ROOT, env=environ, **streams).returncode


def in_turn(runs: Runs, small: str) -> Iterator[tuple[str | None, Counter[str]]]:
    for suite, (arguments, targets) in runs.items():
        yield suite, run_pytest(suite, arguments, targets, small)


def side_by_side(runs: Runs, small: str) -> Iterator[tuple[str | None, Counter[str]]]:
    """The suites fill the time that the small environment's run leaves, so no run's start or tail idles a core."""
    # Every worker has to import the framework, so a suite gets few, or none on a small machine.
    workers = (os.cpu_count() or 1) // 4

    def held_back(suite: str | None) -> tuple[str | None, Counter[str], str]:
        arguments, targets = runs[suite]
        if suite in suites.SUITES:
            arguments = [f"--numprocesses={workers if workers > 1 else 0}", *arguments]
        with tempfile.TemporaryFile("a+", errors="replace") as output:
            counts = run_pytest(suite, arguments, targets, small, output)
            output.seek(0)
            return suite, counts, output.read()

    with ThreadPoolExecutor(2) as pool:
        futures = [pool.submit(held_back, suite) for suite in runs]
        try:
            for future in as_completed(futures):
                suite, counts, text = future.result()
                print(text, end="", flush=True)
                yield suite, counts
        finally:
            # After Ctrl-C, the pool would go on to the next run.
            for future in futures:
                future.cancel()


def _verdict(case: ElementTree.Element) -> str:
    tags = {child.tag for child in case}
    return "failed" if tags & {"failure", "error"} else "skipped" if "skipped" in tags else "passed"


def main(arguments: list[str]) -> int:
    ours, targets, options = parse(arguments)
    tier = QUICK if ours.quick else "heavy" if ours.heavy else "not heavy"
    if ours.keywords:
        options += ["-k", ours.keywords]
    small = f"quick-{ours.python}" if ours.python else "quick"
    stops_early = not {"-x", "--exitfirst"}.isdisjoint(options)
    runs: Runs = {}
    for suite, chosen in plan(ours, targets).items():
        # Windows' frameworks are tested by hand, with scripts/wine.py.
        markers = [QUICK if suite == WINDOWS else tier, *filter(None, [ours.markers])]
        runs[suite] = ["-m", " and ".join(f"({each})" for each in markers), *options], chosen
    takes_turns = len(runs) == 1 or targets or ours.suite or stops_early or "--pdb" in options
    total: Counter[str] = Counter()
    failed_runs = []
    for suite, counts in (in_turn if takes_turns else side_by_side)(runs, small):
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
