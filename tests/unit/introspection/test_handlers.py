"""Exception handlers are read rightly: an import is served only where no handler is a fallback for it."""

import json
from pathlib import Path

from tests.unit.introspection.import_shapes import NEED, NEEDED, OPTIONAL


def test_only_needed_imports_are_served(run):
    run.write("wrapper.py", NEED)
    outcome = run.bare(Path(__file__).with_name("import_shapes.py"), env={"PYTHONPATH": run.folder}).ok()
    assert json.loads(outcome.stdout) == {**dict.fromkeys(OPTIONAL, False), **dict.fromkeys(NEEDED, True)}
