"""Questions about a function's syntax tree that stop at the functions nested in it."""

import ast
from collections.abc import Iterable, Iterator

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)


def walk(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    for node in nodes:
        yield node
        if not isinstance(node, (*FUNCTIONS, ast.ClassDef)):
            inner = ast.iter_child_nodes(node)
            yield from walk(
                child
                for child in inner
                if child is not getattr(node, "target", None) or not isinstance(node, ast.comprehension)
            )


def assigned(nodes: Iterable[ast.AST]) -> list[str]:
    """The variables that these statements bind, in order."""
    names: dict[str, None] = {}
    for node in walk(nodes):
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            names[node.id] = None
        elif isinstance(node, ast.FunctionDef | ast.ClassDef | ast.MatchAs | ast.MatchStar) and node.name:
            names[node.name] = None
        elif isinstance(node, ast.alias):
            names[(node.asname or node.name).partition(".")[0]] = None
    return list(names)


def declared_outside(nodes: Iterable[ast.AST]) -> set[str]:
    return {name for node in walk(nodes) if isinstance(node, ast.Global | ast.Nonlocal) for name in node.names}


def parameters(function: ast.FunctionDef | ast.Lambda) -> set[str]:
    return {node.arg for node in ast.walk(function.args) if isinstance(node, ast.arg)}


def exits(nodes: Iterable[ast.AST], in_loop: bool = False) -> set[type]:
    """Which of Return, Break and Continue can leave these statements."""
    found: set[type] = set()
    for node in nodes:
        if isinstance(node, ast.Return) or (isinstance(node, ast.Break | ast.Continue) and not in_loop):
            found.add(type(node))
        elif isinstance(node, ast.For | ast.While):
            found |= exits(node.body, True) | exits(node.orelse, in_loop)
        elif not isinstance(node, (*FUNCTIONS, ast.ClassDef, ast.expr)):
            found |= exits(ast.iter_child_nodes(node), in_loop)
    return found


def always_exits(statements: list[ast.stmt]) -> bool:
    last = statements[-1] if statements else None
    if isinstance(last, ast.If):
        return always_exits(last.body) and always_exits(last.orelse)
    return isinstance(last, ast.Return | ast.Break | ast.Continue)


def is_generator(function: ast.FunctionDef | ast.Lambda) -> bool:
    body = function.body if isinstance(function.body, list) else [function.body]
    return any(isinstance(node, ast.Yield | ast.YieldFrom | ast.Await) for node in walk(body))
