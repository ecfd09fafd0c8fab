"""Rewrites a function so that its control flow, names, subscripts and calls go through `hooks`.

Statements stay in the function's own frame and on their own lines, so tracebacks and debuggers see the user's code.
`return`, `break` and `continue` become flags, which may be arrays, and what follows them runs under those flags.
"""

import ast
import itertools
from collections.abc import Sequence
from typing import Any

from accelc.frontend.python import scopes

HOOKS = "_accelc"
RESULT, RETURNED = "_result_", "_returned_"

_SITES = itertools.count(1)  # tells loops apart
_OPERATORS = {
    **{ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "truediv", ast.FloorDiv: "floordiv", ast.Mod: "mod"},
    **{ast.Pow: "pow", ast.MatMult: "matmul", ast.LShift: "lshift", ast.RShift: "rshift"},
    **{ast.BitAnd: "and", ast.BitOr: "or", ast.BitXor: "xor"},
}


def _code(template: str, at: ast.AST, **parts: Any) -> list[Any]:
    """Parses statements, with `$` for the hooks and with `parts` (expressions or lists of statements) put in."""

    class Fill(ast.NodeTransformer):
        def visit_Name(self, node: ast.Name) -> Any:
            return parts.get(node.id, node)

        def visit_Expr(self, node: ast.Expr) -> Any:
            value = self.visit(node.value)
            return (
                value or ast.copy_location(ast.Pass(), node)
                if isinstance(value, list)
                else ast.Expr(value, **_place(at))
            )

    module = ast.parse(template.replace("$", f"{HOOKS}."))
    for node in ast.walk(module):
        node.__dict__.update(_place(at))
    return Fill().visit(module).body


def _place(node: Any) -> dict[str, int]:
    return {
        "lineno": node.lineno,
        "end_lineno": node.lineno,
        "col_offset": node.col_offset,
        "end_col_offset": node.col_offset,
    }


def _expression(template: str, at: ast.AST, **parts: Any) -> ast.expr:
    return _code(template, at, **parts)[0].value


def _tuple(names: Sequence[str]) -> str:
    return f"({''.join(f'{name}, ' for name in names)})"


def _is_deferrable(*nodes: ast.expr) -> bool:
    """Whether expressions mean the same inside a lambda."""
    return not any(
        isinstance(inner, ast.NamedExpr | ast.Yield | ast.YieldFrom | ast.Await) for inner in scopes.walk(nodes)
    )


class Rewriter(ast.NodeTransformer):
    def __init__(self) -> None:
        self.visible: set[str] = set()  # variables of this function and of the rewritten ones around it
        self.outside: set[str] = set()  # declared global or nonlocal
        self.flags: dict[type, str] = {}
        self.helpers: set[str] = set()  # our own variables, which are never merged or carried
        self.numbers = itertools.count()

    def fresh(self, stem: str) -> str:
        return f"_{stem}{next(self.numbers)}_"

    def helper(self, stem: str) -> str:
        self.helpers.add(name := self.fresh(stem))
        return name

    def state(self, statements: list[ast.stmt]) -> str:
        """The variables that rewritten statements assign, as a tuple."""
        return _tuple([name for name in scopes.assigned(statements) if name not in self.outside | self.helpers])

    # Functions

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        node.decorator_list = [self.visit(decorator) for decorator in node.decorator_list]
        node.args.defaults = [self.visit(default) for default in node.args.defaults]
        around = self.visible, self.outside, self.flags
        self.outside, self.flags = scopes.declared_outside(node.body), {ast.Return: RETURNED}
        self.visible = self.visible | ({*scopes.assigned(node.body), *scopes.parameters(node)} - self.outside)
        if scopes.is_generator(node):
            node.body = [_Names(self.visible).visit(statement) for statement in node.body]
        else:
            declarations = [s for s in scopes.walk(node.body) if isinstance(s, ast.Global | ast.Nonlocal)]
            body = self.block([*node.body, ast.Return(None, **_place(node.body[-1]))])
            variables = [name for name in scopes.assigned(body) if name not in scopes.parameters(node) | self.outside]
            start = _code(f"{' = '.join(variables)} = $UNDEFINED; {RETURNED} = False", node)
            node.body = [*declarations, *start, *body, *_code(f"return $load({RESULT}, 'the result')", node.body[-1])]
        self.visible, self.outside, self.flags = around
        return node

    def visit_Lambda(self, node: ast.Lambda) -> ast.AST:
        return self.inner_scope(node, scopes.parameters(node))

    def inner_scope(self, node: ast.AST, names: set[str]) -> Any:
        around, self.visible = self.visible, self.visible | names
        self.generic_visit(node)
        self.visible = around
        return node

    def visit_GeneratorExp(self, node: Any) -> ast.AST:
        return self.inner_scope(node, set(scopes.assigned(generator.target for generator in node.generators)))

    def visit_ListComp(self, node: Any) -> ast.AST:
        return _expression("$made(X)", node, X=self.visit_GeneratorExp(node))

    visit_DictComp = visit_SetComp = visit_ListComp

    def visit_List(self, node: Any) -> ast.AST:
        self.generic_visit(node)
        return node if isinstance(getattr(node, "ctx", None), ast.Store) else _expression("$made(X)", node, X=node)

    visit_Dict = visit_Set = visit_List

    def leave_alone(self, node: ast.AST) -> ast.AST:
        return node

    visit_ClassDef = visit_AsyncFunctionDef = visit_arg = leave_alone

    def visit_match_case(self, node: ast.match_case) -> ast.AST:
        return ast.match_case(node.pattern, node.guard and self.visit(node.guard), self.block(node.body))

    # Control flow

    def block(self, statements: list[ast.stmt]) -> list[ast.stmt]:
        done: list[ast.stmt] = []
        for position, statement in enumerate(statements):
            rest, exits = statements[position + 1 :], scopes.exits([statement])
            if isinstance(statement, ast.If) and (
                scopes.always_exits(statement.body) or scopes.always_exits(statement.orelse)
            ):
                # The rest belongs to the side that goes on, as if written with `else`.
                going_on = statement.orelse if scopes.always_exits(statement.body) else statement.body
                going_on += [] if scopes.always_exits(going_on) else rest
                rest = []
            elif isinstance(statement, ast.Return | ast.Break | ast.Continue):
                rest = []
            if not self.outside.isdisjoint(scopes.assigned([statement])) and not hasattr(statement, "body"):
                done += _code("$changing()", statement)
            new = self.visit(statement)
            done += new if isinstance(new, list) else [new]
            if exits:
                return done + (self.guarded(self.block(rest), exits, rest[0]) if rest else [])
        return done

    def guarded(self, body: list[ast.stmt], exits: set[type], at: ast.AST) -> list[ast.stmt]:
        """Rewritten statements, for the elements that have taken none of these exits."""
        if not exits:
            return body
        flags = sorted(self.flags[kind] for kind in exits)
        test = _expression(f"$still_running({', '.join(f'$load({flag}, {flag!r})' for flag in flags)})", at)
        reset = f"{' = '.join(flags)} = False" + (f"; {RESULT} = $UNDEFINED" if ast.Return in exits else "")
        return self.branch(test, _code(reset, at) + body, [], at)

    def branch(self, test: ast.expr, then: list[ast.stmt], otherwise: list[ast.stmt], at: ast.AST) -> list[ast.stmt]:
        name, state = self.helper("if"), self.state(then + otherwise)
        template = (
            f"{name} = TEST\n{name} = $Branch({name}, {state})\n"
            f"if {name}.takes_then: THEN\n{state} = {name}.switch({state})\n"
            f"if {name}.takes_else: OTHERWISE\n{state} = {name}.merge({state})"
        )
        return _code(template, at, TEST=test, THEN=then, OTHERWISE=otherwise)

    def visit_If(self, node: ast.If) -> list[ast.stmt]:
        return self.branch(self.visit(node.test), self.block(node.body), self.block(node.orelse), node)

    def loop_parts(
        self, node: ast.For | ast.While, first: list[ast.stmt]
    ) -> tuple[str, str, list[ast.stmt], list[ast.stmt]]:
        """The flag for `break`, the flags that end the loop, its body, and its `else`."""
        around, exits = self.flags, scopes.exits(node.body)
        self.flags = {**around, ast.Break: self.fresh("broken"), ast.Continue: self.fresh("skipped")}
        broken, ending = self.flags[ast.Break], exits - {ast.Continue}
        body = _code(f"{self.flags[ast.Continue]} = False", node) if ast.Continue in exits else []
        body += self.guarded(first + self.block(node.body), ending, node)
        flags = ", ".join(f"$load({self.flags[kind]}, 'a flag')" for kind in sorted(ending, key=str))
        inner, self.flags = self.flags, around
        otherwise = self.block(node.orelse)
        self.flags = inner
        otherwise = otherwise and self.guarded(otherwise, ending, node)
        self.flags = around
        return broken, flags, body, otherwise

    def visit_For(self, node: ast.For) -> list[ast.stmt]:
        name, items = self.helper("loop"), self.visit(node.iter)
        first = _code(f"TARGET = {name}.item", node, TARGET=self.visit(node.target))
        broken, flags, body, otherwise = self.loop_parts(node, first)
        state, site = self.state(body), next(_SITES)
        template = (
            f"{broken} = False\n{name} = $ForLoop(ITEMS, {site})\nwhile {name}.advance({state}):\n"
            f" {state} = {name}.state\n BODY\n {name}.finish_iteration({flags})\n{state} = {name}.state"
        )
        return _code(template, node, ITEMS=items, BODY=body) + otherwise

    def visit_While(self, node: ast.While) -> list[ast.stmt]:
        name, test = self.helper("loop"), self.visit(node.test)
        broken, flags, body, otherwise = self.loop_parts(node, [])
        template = (
            f"{broken} = False\n{name} = $WhileLoop()\nwhile not {name}.stopped and {name}.holds(TEST):\n"
            f" BODY\n {name}.finish_iteration({flags})"
        )
        return _code(template, node, TEST=test, BODY=body) + otherwise

    def visit_Return(self, node: ast.Return) -> list[ast.stmt]:
        value = self.visit(node.value) if node.value else _expression("None", node)
        return _code(f"{RESULT} = X; {RETURNED} = True", node, X=value)

    def visit_Break(self, node: ast.Break | ast.Continue) -> list[ast.stmt]:
        return _code(f"{self.flags[type(node)]} = True", node)

    visit_Continue = visit_Break

    def visit_With(self, node: ast.With) -> ast.AST:
        node.items, node.body = [self.visit(item) for item in node.items], self.block(node.body)
        return node

    def visit_Try(self, node: Any) -> ast.AST:
        exits = scopes.exits(node.body)
        node.body, node.finalbody = self.block(node.body), self.block(node.finalbody)
        node.orelse = node.orelse and self.guarded(self.block(node.orelse), exits, node)
        for handler in node.handlers:
            handler.body = self.block(handler.body)
        return node

    visit_TryStar = visit_Try

    def visit_Assert(self, node: ast.Assert) -> ast.AST:
        node.test = _expression("$holds(X)", node, X=self.visit(node.test))
        return node

    def visit_Raise(self, node: ast.Raise) -> list[ast.stmt]:
        self.generic_visit(node)
        return [*_code("$raising()", node), node]

    def visit_Global(self, node: ast.Global | ast.Nonlocal) -> list[ast.stmt]:
        return _code("pass", node)  # moved to the top of the function

    visit_Nonlocal = visit_Global

    # Expressions

    def visit_IfExp(self, node: Any) -> ast.AST:
        self.generic_visit(node)
        if not _is_deferrable(node.body, node.orelse):
            return node
        return _expression("$choose(TEST, lambda: A, lambda: B)", node, TEST=node.test, A=node.body, B=node.orelse)

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.AST:
        self.generic_visit(node)
        if not _is_deferrable(*node.values[1:]):
            return node
        hook, result = "both" if isinstance(node.op, ast.And) else "either", node.values[-1]
        for value in node.values[-2::-1]:
            result = _expression(f"${hook}(A, lambda: B)", node, A=value, B=result)
        return result

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        self.generic_visit(node)
        return _expression("$negate(X)", node, X=node.operand) if isinstance(node.op, ast.Not) else node

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        self.generic_visit(node)
        return (
            _expression("$matmul(A, B)", node, A=node.left, B=node.right) if isinstance(node.op, ast.MatMult) else node
        )

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        self.generic_visit(node)
        if len(node.ops) == 1 or not _is_deferrable(*node.comparators):
            return node
        links = []
        for comparison, right in zip(node.ops, node.comparators, strict=True):
            link: Any = _expression("(lambda a, b: a < b, lambda: X)", node, X=right)
            link.elts[0].body.ops = [comparison]
            links.append(link)
        return _expression("$chain(A, B)", node, A=node.left, B=ast.List(links, ast.Load(), **_place(node)))

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        node.func = _expression("$callee(X)", node, X=node.func)
        return node

    def visit_Name(self, node: ast.Name) -> ast.AST:
        return _Names(self.visible).visit_Name(node)

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        owner = self.visit(node.value)
        if isinstance(node.ctx, ast.Load):
            return _expression(f"$attribute(X, {node.attr!r})", node, X=owner)
        node.value = _expression("$changing(X)", node, X=owner)
        return node

    def key(self, node: ast.Subscript) -> ast.expr:
        return _expression("$key[X]", node, X=self.visit(node.slice))

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        if isinstance(node.ctx, ast.Load):
            return _expression("$subscript(X, KEY)", node, X=self.visit(node.value), KEY=self.key(node))
        hook = "Target" if isinstance(node.ctx, ast.Store) else "changing"
        node.value, node.slice = _expression(f"${hook}(X)", node, X=self.visit(node.value)), self.visit(node.slice)
        return node

    # Assignments

    def visit_AugAssign(self, node: ast.AugAssign) -> Any:
        target, name, value = node.target, _OPERATORS[type(node.op)], self.visit(node.value)
        if isinstance(target, ast.Subscript):
            parts = {"X": self.visit(target.value), "KEY": self.key(target), "VALUE": value}
            return _code(f"$augment_item({name!r}, X, KEY, VALUE)", node, **parts)
        if isinstance(target, ast.Attribute):
            owner = self.helper("owner")
            old = f"$attribute({owner}, {target.attr!r})"
            template = f"{owner} = $changing(X); {owner}.{target.attr} = $augment({name!r}, {old}, VALUE)"
            return _code(template, node, X=self.visit(target.value), VALUE=value)
        before = self.visit(ast.Name(target.id, ast.Load(), **_place(node)))
        return _code(f"TARGET = $augment({name!r}, OLD, VALUE)", node, TARGET=target, OLD=before, VALUE=value)

    def visit_AnnAssign(self, node: ast.AnnAssign) -> list[ast.stmt]:
        if node.value is None:
            return _code("pass", node)
        return _code("TARGET = X", node, TARGET=self.visit(node.target), X=self.visit(node.value))

    def visit_Delete(self, node: ast.Delete) -> list[ast.stmt]:
        return [
            _code(f"{target.id} = $UNDEFINED", node)[0]
            if isinstance(target, ast.Name)
            else ast.Delete([self.visit(target)], **_place(node))
            for target in node.targets
        ]


class _Names(ast.NodeTransformer):
    """Sends each read of a variable through a hook."""

    def __init__(self, visible: set[str]) -> None:
        self.visible = visible

    def visit_Name(self, node: ast.Name) -> ast.AST:
        if not isinstance(node.ctx, ast.Load):
            return node
        return _expression(f"$load(X, {node.id!r})" if node.id in self.visible else "$load_outer(X)", node, X=node)
