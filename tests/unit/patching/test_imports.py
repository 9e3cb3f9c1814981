import importlib
import importlib.util
import sys

import pytest

from forcecpu.patching import imports


@pytest.fixture
def watch(tmp_path, monkeypatch):
    """Writes the module `watched`, and returns the modules that the callback has been given."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    seen = []
    imports.when_imported("watched", callback := seen.append)

    def write(source):
        (tmp_path / "watched.py").write_text(source)
        importlib.invalidate_caches()
        return seen

    yield write
    imports.forget("watched", callback)
    sys.modules.pop("watched", None)


def test_fires_after_the_import_and_after_a_reload_but_not_for_find_spec(watch):
    seen = watch("loader = type(__loader__).__name__")
    assert importlib.util.find_spec("watched") and seen == []
    module = importlib.reload(importlib.import_module("watched"))
    assert seen == [module, module] and module.loader == "SourceFileLoader"


def test_fires_when_a_failed_import_is_retried(watch):
    seen = watch("raise ImportError")
    with pytest.raises(ImportError):
        importlib.import_module("watched")
    watch("repaired = True")
    assert [importlib.import_module("watched")] == seen


def test_is_given_what_a_module_replaces_itself_with(watch):
    seen = watch("import sys; sys.modules[__name__] = 'replacement'")
    importlib.import_module("watched")
    assert seen == ["replacement"]


def test_the_finder_leaves_with_the_last_callback():
    before = list(sys.meta_path)
    imports.when_imported("never_imported", print)
    assert sys.meta_path[1:] == before
    imports.forget("never_imported", print)
    assert sys.meta_path == before
