"""Turns a kernel's source into Python that means what Triton's compiler takes it to mean."""

from __future__ import annotations

import ast
import inspect
import sys
from collections.abc import Callable
from functools import lru_cache
from types import FunctionType
from typing import Any

# The name under which a rewritten function finds the module `language`.
_HELPERS = "_forcecpu_language"


def function_of(kernel: Any) -> Callable[..., Any]:
    return _rewritten(kernel.fn, kernel.src)


@lru_cache(maxsize=1024)
def _rewritten(function: FunctionType, source: str) -> Callable[..., Any]:
    code = function.__code__
    definition: Any = ast.parse(source).body[0]
    lines, first = inspect.getsourcelines(function)
    ast.increment_lineno(definition, first - 1 + next(n for n, line in enumerate(lines) if line.lstrip()[:4] == "def "))
    definition.args.defaults, definition.returns = [], None
    for parameter in definition.args.args:
        parameter.annotation = None
    # An outer function gives it the closure that it had, and leaves its module's globals as they are.
    outer: Any = ast.parse(f"def outer({', '.join((_HELPERS, *code.co_freevars))}): return _forcecpu_kernel")
    name, definition.name = definition.name, "_forcecpu_kernel"
    outer.body[0].body.insert(0, _Rewriter().visit(definition))
    namespace: dict[str, Any] = {}
    exec(compile(ast.fix_missing_locations(outer), code.co_filename, "exec"), function.__globals__, namespace)
    cells = (cell.cell_contents for cell in function.__closure__ or ())
    rewritten = namespace["outer"](sys.modules[f"{__package__}.language"], *cells)
    rewritten.__defaults__, rewritten.__code__ = function.__defaults__, rewritten.__code__.replace(co_name=name)
    return rewritten


def _helper(name: str, *arguments: ast.expr) -> ast.Call:
    return ast.Call(ast.Attribute(ast.Name(_HELPERS, ast.Load()), name, ast.Load()), list(arguments), [])


def _deferred(node: ast.expr) -> ast.expr:
    later: Any = ast.parse("lambda: 0", mode="eval").body
    ast.copy_location(later, node).body = node
    return later


class _Rewriter(ast.NodeTransformer):
    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        node.func = _helper("resolve", node.func)
        return node

    def visit_Assign(self, node: ast.Assign) -> ast.AST:
        self.generic_visit(node)
        node.value = _helper("unpacked" if isinstance(node.targets[0], ast.Tuple) else "assigned", node.value)
        return node

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.AST:
        is_constant = "constexpr" in ast.dump(node.annotation)
        self.generic_visit(node)
        node.value = node.value if is_constant or node.value is None else _helper("assigned", node.value)
        return node

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        self.generic_visit(node)
        is_of_constant = node.attr == "value" and isinstance(node.ctx, ast.Load)
        return _helper("value_of", node.value) if is_of_constant else node

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.AST:
        self.generic_visit(node)
        return _helper("logical", ast.Constant(isinstance(node.op, ast.Or)), *map(_deferred, node.values))

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        self.generic_visit(node)
        return _helper("negated", node.operand) if isinstance(node.op, ast.Not) else node

    def visit_Assert(self, node: ast.Assert) -> ast.AST:
        # A compiled kernel checks it only in debug mode.
        return ast.copy_location(ast.Pass(), node)
