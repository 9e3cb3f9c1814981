"""What every rule has to do, on an outline of its library. test_real_packages.py checks the outlines are true."""

import json
from collections import defaultdict
from pathlib import Path

import pytest

from forcecpu import libraries
from forcecpu.rules import targets

CATALOGUE = libraries.catalogue()

PROGRAM = """
    import importlib, json, sys
    order, targets = sys.argv[1], json.loads(sys.argv[2])

    def stored():
        return [vars(importlib.import_module(module))[path[0]] if len(path) == 1 else
                vars(getattr(importlib.import_module(module), path[0]))[path[1]] for module, path in targets]

    def guards():
        depths = []
        for function in stored():
            depth = 0
            while hasattr(function, "_self_wrapper"):
                function, depth = function.__wrapped__, depth + 1
            depths.append(depth)
        return set(depths)

    originals = stored() if order == "library first" else None
    import forcecpu
    assert guards() == {1}, "once"
    forcecpu.enable()
    forcecpu.enable("audit")
    assert guards() == {1}, "twice"
    for module in {module for module, _ in targets} if originals is None else ():
        importlib.reload(sys.modules[module])
    assert guards() == {1}, "reloaded"
    forcecpu.disable()
    assert guards() == {0} and all(old is new for old, new in zip(originals or (), stored())), "undone"
    forcecpu.enable("audit")
    assert guards() == {1}, "redone"

    for module, path in targets:
        owner = sys.modules[module]
        if path[1:] == ["__init__"]:
            getattr(owner, path[0])()
        else:
            assert getattr(getattr(owner, path[0])() if path[1:] else owner, path[-1])() == "its own"
"""


def targets_of(library):
    """Each rule's module, and the path to the function that it guards."""
    for rule in library.RULES:
        [(module, path)] = rule.locations()
        path = [name.replace("*", "Something") for name in path]
        yield module, [*path, "__init__"] if path[-1][0].isupper() else path


def write_outline(run, targets, empty=False):
    modules = defaultdict(lambda: defaultdict(list))
    for module, path in targets:
        modules[module][path[0]] += path[1:]
    for module, names in modules.items():
        source = ""
        for name, methods in {} if empty else names.items():
            source += f"class {name}:\n" if methods else f"def {name}(**options): return 'its own'\n"
            for method in methods:
                result = None if method == "__init__" else "its own"
                source += f"    def {method}(self, **options): return {result!r}\n"
        run.write(f"{module.replace('.', '/')}/__init__.py", source)
    # Without these, an installed package of the same name would win.
    for folder in run.folder.rglob("*/"):
        if folder.is_dir():
            (folder / "__init__.py").touch()


@pytest.mark.parametrize("order", ["library first", "forcecpu first"])
def test_once_twice_undo_and_redo(run, order):
    targets = [target for library in CATALOGUE.values() for target in targets_of(library)]
    write_outline(run, targets)
    outcome = run.bare(PROGRAM, order, json.dumps(targets)).ok()
    assert "could not patch" not in outcome.stderr


def test_a_version_without_the_targets_is_left_alone(run):
    targets = [target for library in CATALOGUE.values() for target in targets_of(library)]
    write_outline(run, targets, empty=True)
    outcome = run("\n".join(f"import {module}" for module, _ in targets)).ok()
    assert (outcome.stderr, outcome.records) == ("", [])


def test_a_library_is_neither_imported_nor_read_about_until_the_program_imports_it(run):
    write_outline(run, targets_of(CATALOGUE["transformers"]))
    program = """
        import sys
        def loaded():
            return sorted(name for name in sys.modules if name.startswith(("forcecpu.libraries.p", "transformers")))
        assert sys.argv[1] not in sys.modules
        import transformers
        assert sys.argv[1] in sys.modules
        print(loaded(), "forcecpu.libraries.transformers" in sys.modules, "wrapt" in sys.modules)
    """
    assert run(program, targets.__name__).ok().stdout == "['transformers'] True False\n"


def test_every_file_has_a_trigger():
    assert {path.stem for path in Path(libraries.__file__).parent.glob("[a-z]*.py")} == set(libraries.TRIGGERS)
