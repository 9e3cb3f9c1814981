"""Runs the manual's examples, and checks its links.

A fenced block after `<!-- run -->` has to succeed, and one after `<!-- file: NAME -->` is written to NAME. The
blocks of a page run in order, in one folder that starts with nothing but a copy of examples/.
"""

import os
import re
import shutil
import textwrap

import pytest

from tests.harness.runner import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
MARK = r"^ *<!-- (?:run|file: (\S+)) -->"
BLOCK = re.compile(MARK + r"\s*?^ *```(\w*)\n(.*?)^ *```", re.MULTILINE | re.DOTALL)
FENCED = re.compile(r"```.*?```|`[^`\n]*`", re.DOTALL)


def read(page):
    return page.read_text(encoding="utf-8")


@pytest.mark.parametrize("page", [page for page in PAGES if "<!-- run -->" in read(page)], ids=lambda page: page.name)
@pytest.mark.framework
def test_the_examples_run(run, page):
    blocks = BLOCK.findall(read(page))
    assert len(blocks) == len(re.findall(MARK, read(page), re.MULTILINE)), "a mark has no block after it"
    folder = run.folder / "page"
    shutil.copytree(ROOT / "examples", folder / "examples", ignore=shutil.ignore_patterns("__pycache__"))
    environ = {"PATH": f"{run.interpreter().parent}{os.pathsep}{os.environ['PATH']}"}
    for name, language, text in blocks:
        if name:
            run.write(folder / name, text)
        elif language == "python":
            run.python(run.write(folder / "example.py", text), cwd=folder, env=environ).ok()
        else:
            assert language in ("bash", "sh"), f"cannot run a {language!r} block"
            run.command("bash", "-eo", "pipefail", "-c", textwrap.dedent(text), cwd=folder, env=environ).ok()


def test_the_readme_has_an_example_that_runs():
    assert "<!-- run -->" in read(PAGES[0])


def anchors(page):
    headings = re.findall(r"^#+ (.*)", read(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", FENCED.sub("", read(page))):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"
