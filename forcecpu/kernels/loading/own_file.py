"""The user's file of `register_kernel` calls. It imports a framework, so it runs only once the program needs it."""

from __future__ import annotations

import os
import re
import sys
from importlib import import_module
from importlib.machinery import PathFinder, SourceFileLoader
from importlib.util import module_from_spec, spec_from_file_location
from typing import Any

from ... import isolation
from ...patching import imports
from ...settings import SettingsError
from .. import catalogue

_FRAMEWORKS = ("torch", "paddle")
_KERNEL_NAME = re.compile(r"""["']([A-Za-z_][\w.]*)[.:][\w{}%]*["']""")
# Not the file's own name, which may be that of one of the program's modules.
_MODULE = "_forcecpu_kernels"


class OwnFile:
    def __init__(self, source: str) -> None:
        self.source, self._has_run = source, False
        self._watched: list[str] = []
        self._folders = [
            os.getcwd(),
            *(os.path.dirname(os.path.abspath(word)) for word in getattr(sys, "argv", ())[:1]),
        ]
        self._path, self._folder = (source, None) if os.path.isabs(source) else self._find()
        self._text = self._read()

    def arm(self) -> None:
        """Waits for the framework that the file uses, or for the import of a module that it names."""
        if self._has_run or self._watched:
            return
        named = (name for name in _KERNEL_NAME.findall(self._text) if name.partition(".")[0] not in _FRAMEWORKS)
        catalogue.awaited.update(named)
        used = [name for name in _FRAMEWORKS if re.search(rf"\b(import|from)\s[\w\s,.]*?\b{name}\b", self._text)]
        for framework in used or _FRAMEWORKS:
            self.run_after(framework)

    def run_after(self, module: str) -> None:
        if not self._has_run:
            self._watched.append(module)
            imports.when_imported(module, self._imported)

    def _imported(self, module: Any) -> None:
        self.run()

    def disarm(self) -> None:
        catalogue.awaited.clear()
        while self._watched:
            imports.forget(self._watched.pop(), self._imported)

    def run(self) -> None:
        if self._has_run:
            return
        self._has_run = True
        self.disarm()
        try:
            self._execute()
        except Exception as error:
            # As an ImportError, the program's own `try: import` would swallow it.
            raise SettingsError(f"the kernels in {self.source} failed: {type(error).__name__}: {error}") from error

    def _execute(self) -> None:
        if os.path.isabs(self.source):
            spec: Any = spec_from_file_location(_MODULE, self.source, loader=SourceFileLoader(_MODULE, self.source))
            module = sys.modules[_MODULE] = module_from_spec(spec)
            spec.loader.exec_module(module)
            return
        extra = [self._folder] if self._folder and self._folder not in sys.path else []
        sys.path += extra
        try:
            import_module(self.source)
        finally:
            for folder in extra:
                sys.path.remove(folder)

    def _find(self) -> tuple[str | None, str | None]:
        """The module's file, without importing its packages, and the folder that has to be on the path for it."""
        top, *rest = self.source.split(".")
        for folder in (None, *self._folders):
            # An editable install has a finder of its own.
            finders: Any = sys.meta_path if folder is None else [PathFinder]
            specs = (finder.find_spec(top, folder and [folder]) for finder in finders if hasattr(finder, "find_spec"))
            spec = next(filter(None, specs), None)
            for part in rest:
                spec = spec and PathFinder.find_spec(part, list(spec.submodule_search_locations or ()))
            if spec is not None:
                return spec.origin if str(spec.origin).endswith(".py") else None, folder
        # A child may be an unrelated program in another environment, which never gets as far as needing it.
        if not isolation.IS_CHILD:
            raise SettingsError(f"the module of kernels {self.source!r} was not found")
        return None, None

    def _read(self) -> str:
        if self._path is None:
            return ""
        try:
            with open(self._path, "rb") as file:
                content = file.read()
            compile(content, self._path, "exec", dont_inherit=True)
        except (OSError, SyntaxError, ValueError) as error:
            if not isolation.IS_CHILD:
                raise SettingsError(f"cannot read the kernels in {self._path}: {error}") from None
            return ""
        return content.decode("utf-8", "replace")
