"""Finds a function's source and compiles its rewritten form, which shares the original's globals and closure."""

import ast
import copy
import linecache
import os
import sys
import types
import warnings
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from accelc.frontend.python import scopes
from accelc.frontend.python.rewriter import HOOKS, Rewriter
from accelc.frontend.run import is_library


def rewritten(function: Any) -> types.FunctionType | None:
    """None for library code, for generators, and where the source is missing or is not what was imported."""
    if not isinstance(function, types.FunctionType) or is_library(function.__code__.co_filename):
        return None
    original = function.__code__
    if HOOKS in original.co_freevars:
        return function
    if (code := _rewritten_code(original, original.co_filename)) is None:
        return None
    from accelc.frontend.python import hooks
    from accelc.frontend.python.variables import mark_foreign

    mark_foreign((function.__defaults__, function.__kwdefaults__))
    cells = {**dict(zip(original.co_freevars, function.__closure__ or (), strict=True)), HOOKS: types.CellType(hooks)}
    closure = tuple(cells[name] for name in code.co_freevars)
    new = types.FunctionType(code, function.__globals__, function.__name__, function.__defaults__, closure)
    new.__kwdefaults__ = function.__kwdefaults__
    return new


def remember_source(function: Any) -> None:
    """Reads a function's file now, in case it is edited before the first call."""
    if isinstance(function, types.FunctionType):
        file = function.__code__.co_filename
        linecache.checkcache(file)
        _remembered[function.__code__, file] = linecache.getlines(file, function.__globals__)


_remembered: dict[tuple[types.CodeType, str], list[str]] = {}


@lru_cache(maxsize=4096)
def _rewritten_code(code: types.CodeType, file: str) -> types.CodeType | None:
    node = _definition(code, _remembered.pop((code, file), []) or linecache.getlines(file))
    if node is None:
        linecache.checkcache(file)
        node = _definition(code, linecache.getlines(file))
    if node is None and file == "<string>" and "-c" in sys.orig_argv[:-1]:
        node = _definition(code, [sys.orig_argv[sys.orig_argv.index("-c") + 1]])
    if node is None or scopes.is_generator(node) or any(map(_is_mangled, ast.walk(node))):
        return None
    node = copy.deepcopy(node)
    # The original's defaults are used, and nothing else outside the body may run again.
    node.args.defaults, node.args.kw_defaults = [], [None] * len(node.args.kwonlyargs)
    if isinstance(node, ast.FunctionDef):
        node.name, node.decorator_list, node.returns = "_rewritten_", [], None
    node = Rewriter().visit(node)
    module: Any = ast.parse(f"def factory({', '.join([HOOKS, *code.co_freevars])}): pass")
    module.body[0].body = [node if isinstance(node, ast.stmt) else ast.copy_location(ast.Expr(node), node)]
    factory = next(_inner_code(_compile(module, file)))
    new = [constant for constant in factory.co_consts if isinstance(constant, types.CodeType)][-1]
    return new.replace(co_name=code.co_name, co_qualname=code.co_qualname)


def _definition(code: types.CodeType, lines: list[str]) -> ast.FunctionDef | ast.Lambda | None:
    if (parsed := _parse("".join(lines), code.co_filename)) is None:
        return None
    functions, compiled = parsed
    places = {(line, column) for line, _, column, end in code.co_positions() if line and (column or end)}
    for node in functions.get((code.co_firstlineno, code.co_name), []):
        if isinstance(node, ast.Lambda) and not all(_holds(node.body, *place) for place in places):
            continue
        # A notebook's cell never changes, and pytest rewrites `assert`.
        is_cell = code.co_filename != "<string>" and not os.path.isfile(code.co_filename)
        if is_cell or any(name.startswith("@py") for name in code.co_varnames):
            return node
        return node if _fingerprint(code) in compiled else None
    return None


@lru_cache(maxsize=32)
def _parse(text: str, file: str) -> tuple[dict[tuple[int, str], list[Any]], set[Any]] | None:
    """A file's functions by first line and name, innermost first, and the fingerprints of their code."""
    try:
        tree = _compile(text, file, ast.PyCF_ONLY_AST)
        compiled = set(map(_fingerprint, _inner_code(_compile(tree, file))))
    except (SyntaxError, ValueError):
        return None
    functions: dict[tuple[int, str], list[Any]] = {}
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef | ast.Lambda):
            line = min(part.lineno for part in [node, *getattr(node, "decorator_list", [])])
            functions.setdefault((line, getattr(node, "name", "<lambda>")), []).insert(0, node)
    return functions, compiled


def _compile(source: Any, file: str, flags: int = 0) -> Any:
    with warnings.catch_warnings(action="ignore"):  # the user saw them on import
        return compile(source, file, "exec", flags | ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)


def _inner_code(code: types.CodeType) -> Iterator[types.CodeType]:
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield constant
            yield from _inner_code(constant)


def _fingerprint(code: types.CodeType) -> Any:
    constants = tuple(
        _fingerprint(x) if isinstance(x, types.CodeType) else x if isinstance(x, frozenset) else repr(x)
        for x in code.co_consts
    )
    return code.co_firstlineno, code.co_code, code.co_names, code.co_varnames, code.co_freevars, constants


def _holds(node: Any, line: int, column: int | None) -> bool:
    return column is None or (node.lineno, node.col_offset) <= (line, column) <= (node.end_lineno, node.end_col_offset)


def _is_mangled(node: ast.AST) -> bool:
    name = getattr(node, "attr", "") or getattr(node, "id", "")
    return name.startswith("__") and not name.endswith("__")
