"""The rules of the package's design that import-linter cannot see."""

import ast
import re
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[2] / "forcecpu"
SOURCES = {path.relative_to(PACKAGE).as_posix(): path.read_text(encoding="utf-8") for path in PACKAGE.rglob("*.py")}
FOLDERS = "|".join(path.stem for path in PACKAGE.iterdir() if not path.name.startswith("_"))


def lines_with(pattern, within=""):
    return {name for name, text in SOURCES.items() if name.startswith(within) and re.search(pattern, text)}


def test_no_wrapper_reads_the_mode():
    readers = lines_with(r"in_force|\.enforcing|settings\.mode")
    assert {name.partition("/")[0] for name in readers} == {
        *("_startup", "accounting", "activation.py", "cli", "process", "queries")
    }


def test_no_module_of_ours_is_reached_through_a_string():
    """Five tables name modules beneath their own package: public names, steps, libraries, tools and kernels."""
    tables = ("", "frameworks/", "libraries/", "gpu_tools/")
    assert lines_with(rf"[\"']forcecpu\.({FOLDERS})\b") == {"__init__.py", "kernels/kernel.py"}
    assert lines_with(r"isolation\.load\(f") == {"kernels/kernel.py", *(f"{folder}__init__.py" for folder in tables)}


def test_versions_and_private_modules_are_known_only_to_compat():
    pattern = (
        r"__version__|version_info|(?<![\"'\w.])(torch\._|paddle\.base\b|paddle\._)|from (torch|paddle)\S* import _C"
    )
    assert lines_with(pattern, "frameworks") == {"frameworks/torch/compat.py", "frameworks/paddle/compat.py"}


@pytest.mark.parametrize("framework", ["torch", "paddle"])
def test_every_module_that_installs_is_in_the_order_once(framework):
    folder = f"frameworks/{framework}/"
    order = next(node for node in ast.parse(SOURCES[f"{folder}__init__.py"]).body if isinstance(node, ast.Assign))
    steps = [node.value for node in ast.walk(order) if isinstance(node, ast.Constant)]
    installing = lines_with(r"(?m)^def install(_hidden|_visible)?\(", folder)
    # These go round all the steps, and frameworks/sharing.py installs them.
    installing -= lines_with("", f"{folder}submodels/")
    assert sorted(steps) == sorted(name[len(folder) : -3].replace("/", ".") for name in installing)
