"""Translates functions in the subset, and all that they call, to one LLVM module."""

import ast
import builtins
import linecache
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple, get_type_hints

import numpy as np
from llvmlite import ir

from accelc.backends.tensix.emulator.subset import language
from accelc.backends.tensix.emulator.subset.language import LOG_WORDS, Elements, fields, layout, resolve
from accelc.errors import InternalError

WORD, DOUBLE = ir.IntType(64), ir.DoubleType()
INT, FLOAT = np.dtype("i8"), np.dtype("f8")

INTEGER_OPERATORS = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.Mult: "mul",
    ast.FloorDiv: "udiv",
    ast.Mod: "urem",
    ast.BitAnd: "and_",
    ast.BitOr: "or_",
    ast.BitXor: "xor",
    ast.LShift: "shl",
    ast.RShift: "ashr",
}
FLOAT_OPERATORS = {ast.Add: "fadd", ast.Sub: "fsub", ast.Mult: "fmul", ast.Div: "fdiv"}
COMPARISONS = {
    ast.Eq: "==",
    ast.Is: "==",
    ast.NotEq: "!=",
    ast.IsNot: "!=",
    ast.Lt: "<",
    ast.LtE: "<=",
    ast.Gt: ">",
    ast.GtE: ">=",
}


class Value(NamedTuple):
    """A value, or a place that holds one. Pointers are kept as words."""

    code: Any
    kind: Any


class Routine(NamedTuple):
    code: ir.Function
    parameters: list[Any]
    result: Any
    raises: bool


def lower(*exported: Callable[..., Any]) -> ir.Module:
    module = Module()
    for function in exported:
        module.routine(function).code.linkage = ""
    return module.code


def _is_float(kind: Any) -> bool:
    return isinstance(kind, np.dtype) and kind.kind == "f"


def _register_type(kind: Any) -> ir.Type:
    return DOUBLE if _is_float(kind) else WORD


def _memory_type(kind: Any) -> ir.Type:
    if not isinstance(kind, np.dtype):
        return WORD
    if kind.kind == "f":
        return DOUBLE if kind.itemsize == 8 else ir.FloatType()
    return ir.IntType(8 * kind.itemsize)


@lru_cache(32)
def _definitions(source: str) -> dict[str, ast.FunctionDef]:
    return {node.name: node for node in ast.parse(source).body if isinstance(node, ast.FunctionDef)}


def _definition(function: Callable[..., Any]) -> ast.FunctionDef:
    """A function that was generated carries its own `source`."""
    source = getattr(function, "source", None) or "".join(linecache.getlines(function.__code__.co_filename))
    return _definitions(source)[function.__name__]


class Module:
    def __init__(self) -> None:
        self.code = ir.Module()
        self.routines: dict[Callable[..., Any], Routine] = {}
        self.log = ir.GlobalVariable(self.code, ir.ArrayType(WORD, LOG_WORDS), "log")
        self.log.initializer = ir.Constant(self.log.value_type, None)

    def routine(self, function: Callable[..., Any]) -> Routine:
        if function not in self.routines:
            hints = get_type_hints(function, include_extras=True)
            result = resolve(hints.pop("return"))
            parameters = {name: resolve(hint) for name, hint in hints.items()}
            signature = ir.FunctionType(_register_type(result), map(_register_type, parameters.values()))
            code = ir.Function(self.code, signature, self.code.get_unique_name(function.__name__))
            attribute, raises = getattr(function, "attribute", "nounwind"), False
            if attribute != "extern":
                code.linkage = "internal"
                code.attributes.add(attribute)
                raises = Body(self, function, code, parameters, result).raises
            self.routines[function] = Routine(code, list(parameters.values()), result, raises)
        return self.routines[function]

    def text(self, value: str) -> ir.Constant:
        data = bytearray(value.encode() + b"\0")
        variable = ir.GlobalVariable(self.code, ir.ArrayType(ir.IntType(8), len(data)), self.code.get_unique_name("s"))
        variable.initializer, variable.global_constant = ir.Constant(variable.value_type, data), True
        variable.linkage = "private"
        return variable.ptrtoint(WORD)


class Body:
    """Emits one function. A method named after a node of Python's syntax tree translates that node."""

    def __init__(
        self, module: Module, function: Callable[..., Any], code: ir.Function, parameters: dict[str, Any], result: Any
    ) -> None:
        self.module, self.function, self.result = module, function, result
        self.entry = ir.IRBuilder(code.append_basic_block())
        first = code.append_basic_block()
        self.build = ir.IRBuilder(first)
        self.variables: dict[str, Value] = {}
        self.loops: list[tuple[ir.Block, ir.Block]] = []  # where `continue` and `break` go
        self.raises = False
        for (name, kind), argument in zip(parameters.items(), code.args, strict=True):
            self.assign(ast.Name(name), Value(argument, kind))
        self.run(_definition(function).body)
        self.leave()
        self.build.unreachable()
        self.entry.branch(first)

    def visit(self, node: Any) -> Any:
        try:
            return getattr(self, type(node).__name__)(node)
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            where = f"{self.function.__code__.co_filename}:{node.lineno}"
            raise InternalError(f"{where}: `{ast.unparse(node):.80}` is outside the subset ({error!r})") from error

    def run(self, statements: list[ast.stmt]) -> None:
        for statement in statements:
            self.visit(statement)

    # Blocks and memory

    def blocks(self, count: int) -> list[ir.Block]:
        return [self.build.append_basic_block() for _ in range(count)]

    def jump(self, target: ir.Block, then: ir.Block | None = None) -> None:
        self.build.branch(target)
        self.build.position_at_end(then or self.build.append_basic_block())

    def fork(self, condition: Any, yes: ir.Block, no: ir.Block) -> Any:
        branch = self.build.cbranch(condition, yes, no)
        self.build.position_at_end(yes)
        return branch

    def leave(self, value: Value | None = None) -> None:
        self.build.ret(self.convert(value or Value(WORD(0), INT), self.result))
        self.build.position_at_end(self.build.append_basic_block())

    def convert(self, value: Value, kind: Any) -> Any:
        if _is_float(value.kind) and not _is_float(kind):
            raise TypeError("a float where an integer is needed")
        return self.build.sitofp(value.code, DOUBLE) if _is_float(kind) and not _is_float(value.kind) else value.code

    def place(self, node: ast.expr) -> Value:
        """The address and the type of a field or an element."""
        if isinstance(node, ast.Attribute):
            record = self.visit(node.value)
            offset = layout(record.kind).fields[node.attr][1]  # type: ignore[index]
            return Value(self.offset(record.code, WORD(offset)), fields(record.kind)[node.attr])
        assert isinstance(node, ast.Subscript)
        start, index = self.visit(node.value), self.convert(self.visit(node.slice), INT)
        element = start.kind.element
        return Value(self.offset(start.code, self.build.mul(index, WORD(layout(element).itemsize))), element)

    def offset(self, address: Any, distance: Any) -> Any:
        return self.build.gep(self.build.inttoptr(address, ir.IntType(8).as_pointer()), [distance])

    def load(self, place: Value) -> Value:
        kind = place.kind
        code = self.build.load(self.build.bitcast(place.code, _memory_type(kind).as_pointer()))
        if not isinstance(kind, np.dtype) or kind.itemsize == 8:
            return Value(code, kind)
        if kind.kind == "f":
            return Value(self.build.fpext(code, DOUBLE), FLOAT)
        return Value((self.build.sext if kind.kind == "i" else self.build.zext)(code, WORD), INT)

    def store(self, place: Value, value: Value) -> None:
        code, stored = self.convert(value, place.kind), _memory_type(place.kind)
        if stored != code.type:
            code = (self.build.fptrunc if _is_float(place.kind) else self.build.trunc)(code, stored)
        self.build.store(code, self.build.bitcast(place.code, stored.as_pointer()))

    def temporary(self, kind: Any) -> Value:
        return Value(self.entry.alloca(_register_type(kind)), kind)

    def assign(self, target: ast.expr, value: Value) -> None:
        if not isinstance(target, ast.Name):
            self.store(self.place(target), value)
            return
        if target.id not in self.variables:
            self.variables[target.id] = self.temporary(value.kind)
        self.store(self.variables[target.id], value)

    # Statements

    def Pass(self, node: ast.Pass) -> None:
        pass

    Assert = Pass  # only the type checker reads these

    def Expr(self, node: ast.Expr) -> None:
        if not isinstance(node.value, ast.Constant):
            self.visit(node.value)

    def Assign(self, node: ast.Assign) -> None:
        if isinstance(node.value, ast.Tuple) and isinstance(targets := node.targets[0], ast.Tuple):
            for target, value in zip(targets.elts, [self.visit(part) for part in node.value.elts], strict=True):
                self.assign(target, value)
            return
        value = self.visit(node.value)
        for target in node.targets:
            self.assign(target, value)

    def AnnAssign(self, node: ast.AnnAssign) -> None:
        self.assign(node.target, self.visit(node.value))

    def AugAssign(self, node: ast.AugAssign) -> None:
        operand = self.visit(node.value)
        place = self.variables[node.target.id] if isinstance(node.target, ast.Name) else self.place(node.target)
        self.store(place, self.arithmetic(node.op, self.load(place), operand))

    def Return(self, node: ast.Return) -> None:
        self.leave(self.visit(node.value) if node.value else None)

    def If(self, node: ast.If) -> None:
        yes, no, after = self.blocks(3)
        branch = self.fork(self.truth(node.test), yes, no)
        if isinstance(node.body[-1], ast.Raise):
            branch.set_weights([1, 1 << 20])
        self.run(node.body)
        self.jump(after, no)
        self.run(node.orelse)
        self.jump(after, after)

    def While(self, node: ast.While) -> None:
        test, body, after = self.blocks(3)
        self.jump(test, test)
        self.fork(self.truth(node.test), body, after)
        self.loop(node.body, test, after)

    def For(self, node: ast.For) -> None:
        if not isinstance(node.iter, ast.Call) or self.constant(node.iter.func) is not range:
            raise TypeError("only a range can be looped over")
        *first, stop = [self.visit(bound) for bound in node.iter.args]
        (start,) = first or [Value(WORD(0), INT)]
        counter = self.temporary(INT)
        self.store(counter, start)
        test, body, after = self.blocks(3)
        self.jump(test, test)
        index = self.load(counter)
        self.fork(self.build.icmp_signed("<", index.code, stop.code), body, after)
        self.assign(node.target, index)
        self.store(counter, Value(self.build.add(index.code, WORD(1)), INT))
        self.loop(node.body, test, after)

    def loop(self, body: list[ast.stmt], test: ir.Block, after: ir.Block) -> None:
        self.loops.append((test, after))
        self.run(body)
        self.loops.pop()
        self.jump(test, after)

    def Continue(self, node: ast.Continue) -> None:
        self.jump(self.loops[-1][0])

    def Break(self, node: ast.Break) -> None:
        self.jump(self.loops[-1][1])

    def Match(self, node: ast.Match) -> None:
        (after,) = self.blocks(1)
        switch = self.build.switch(self.visit(node.subject).code, after)
        for case, block in zip(node.cases, self.blocks(len(node.cases)), strict=True):
            patterns: list[Any] = case.pattern.patterns if isinstance(case.pattern, ast.MatchOr) else [case.pattern]
            for pattern in patterns:
                if isinstance(pattern, ast.MatchAs):
                    switch.default = block
                else:
                    switch.add_case(self.visit(pattern.value).code, block)
            self.build.position_at_end(block)
            self.run(case.body)
            self.build.branch(after)
        self.build.position_at_end(after)

    def Raise(self, node: ast.Raise) -> None:
        assert isinstance(node.exc, ast.Call)
        culprit, *texts = node.exc.args
        self.log("!{}", [self.visit(culprit)], texts)
        self.build.store(WORD(1), self.log_word(WORD(0)))
        self.raises = True
        self.leave()

    def log_word(self, index: Any) -> Any:
        return self.build.gep(self.module.log, [WORD(0), index])

    def log(self, template: str, values: list[Value], texts: list[ast.expr]) -> None:
        """Appends a message whose lines are `texts`. The caller keeps the log from filling up."""
        lines = [template] if template else []
        for text in texts:
            line = ""
            for part in text.values if isinstance(text, ast.JoinedStr) else [text]:
                if isinstance(part, ast.FormattedValue):
                    values.append(self.visit(part.value))
                    line += "{:" + (ast.unparse(part.format_spec)[2:-1] if part.format_spec else "") + "}"
                else:
                    line += self.constant(part)
            lines.append(line)
        words = [self.module.text("\n".join(lines)), WORD(len(values)), *(self.convert(each, INT) for each in values)]
        used = self.build.load(self.log_word(WORD(1)))
        for index, word in enumerate(words):
            self.build.store(word, self.log_word(self.build.add(used, WORD(index + 2))))
        self.build.store(self.build.add(used, WORD(len(words))), self.log_word(WORD(1)))

    # Expressions

    def constant(self, node: ast.expr) -> Any:
        """The Python object that a literal or a global name stands for."""
        if isinstance(node, ast.Constant):
            return node.value
        if isinstance(node, ast.Attribute):
            return getattr(self.constant(node.value), node.attr)
        assert isinstance(node, ast.Name)
        return self.function.__globals__[node.id] if node.id in self.function.__globals__ else vars(builtins)[node.id]

    def Constant(self, node: ast.expr) -> Value:
        value = self.constant(node)
        if isinstance(value, str):
            return Value(self.module.text(value), INT)
        return Value(DOUBLE(value), FLOAT) if isinstance(value, float) else Value(WORD(int(value or 0)), INT)

    def Name(self, node: ast.Name) -> Value:
        return self.load(self.variables[node.id]) if node.id in self.variables else self.Constant(node)

    def Attribute(self, node: ast.Attribute) -> Value:
        if isinstance(node.value, ast.Name) and node.value.id not in self.variables:
            return self.Constant(node)
        place = self.place(node)
        if isinstance(place.kind, Elements) and place.kind.count:
            return Value(self.build.ptrtoint(place.code, WORD), Elements(place.kind.element))
        return self.load(place)

    def Subscript(self, node: ast.Subscript) -> Value:
        place = self.place(node)
        if isinstance(place.kind, np.dtype):
            return self.load(place)
        return Value(self.build.ptrtoint(place.code, WORD), place.kind)

    def arithmetic(self, operator: Any, left: Value, right: Value) -> Value:
        if _is_float(left.kind) or _is_float(right.kind) or isinstance(operator, ast.Div):
            emit = getattr(self.build, FLOAT_OPERATORS[type(operator)])
            return Value(emit(self.convert(left, FLOAT), self.convert(right, FLOAT)), FLOAT)
        return Value(getattr(self.build, INTEGER_OPERATORS[type(operator)])(left.code, right.code), INT)

    def BinOp(self, node: ast.BinOp) -> Value:
        return self.arithmetic(node.op, self.visit(node.left), self.visit(node.right))

    def UnaryOp(self, node: ast.UnaryOp) -> Value:
        if isinstance(node.op, ast.Not):
            return self.flag(self.build.not_(self.truth(node.operand)))
        operand = self.visit(node.operand)
        if isinstance(node.op, ast.Invert):
            return Value(self.build.not_(operand.code), INT)
        return self.arithmetic(ast.Sub(), Value(WORD(0), INT), operand)

    def truth(self, node: ast.expr) -> Any:
        return self.compare("!=", self.visit(node), Value(WORD(0), INT))

    def flag(self, bit: Any) -> Value:
        return Value(self.build.zext(bit, WORD), INT)

    def compare(self, symbol: str, left: Value, right: Value) -> Any:
        if _is_float(left.kind) or _is_float(right.kind):
            emit = self.build.fcmp_unordered if symbol == "!=" else self.build.fcmp_ordered
            return emit(symbol, self.convert(left, FLOAT), self.convert(right, FLOAT))
        return self.build.icmp_signed(symbol, left.code, right.code)

    def Compare(self, node: ast.Compare) -> Value:
        values = [self.visit(operand) for operand in (node.left, *node.comparators)]
        bit = ir.IntType(1)(1)
        for index, operator in enumerate(node.ops):
            bit = self.build.and_(bit, self.compare(COMPARISONS[type(operator)], values[index], values[index + 1]))
        return self.flag(bit)

    def BoolOp(self, node: ast.BoolOp) -> Value:
        """Gives 0 or 1, never an operand."""
        result, (after,) = self.temporary(INT), self.blocks(1)
        for operand in node.values:
            bit = self.truth(operand)
            self.store(result, self.flag(bit))
            self.fork(bit if isinstance(node.op, ast.And) else self.build.not_(bit), self.blocks(1)[0], after)
        self.jump(after, after)
        return self.load(result)

    def IfExp(self, node: ast.IfExp) -> Value:
        yes, no, after = self.blocks(3)
        self.fork(self.truth(node.test), yes, no)
        value = self.visit(node.body)
        result = self.temporary(value.kind)
        self.store(result, value)
        self.jump(after, no)
        self.store(result, self.visit(node.orelse))
        self.jump(after, after)
        return self.load(result)

    def Call(self, node: ast.Call) -> Value:
        function = self.constant(node.func)
        if function is language.note:
            self.log("", [], node.args)
            return Value(WORD(0), INT)
        if function is language.size_of:
            return Value(WORD(function(self.constant(node.args[0]))), INT)
        if function in (language.at, language.array):
            kind = resolve(self.constant(node.args[0]))
            return Value(self.visit(node.args[1]).code, kind if function is language.at else Elements(kind))
        arguments = [self.visit(argument) for argument in node.args]
        return self.intrinsic(function, arguments) or self.call(self.module.routine(function), arguments)

    def intrinsic(self, function: Any, arguments: list[Value]) -> Value | None:
        if function in (min, max):
            kind = FLOAT if any(_is_float(argument.kind) for argument in arguments) else INT
            best, *others = [Value(self.convert(argument, kind), kind) for argument in arguments]
            for other in others:
                better = self.compare("<" if function is min else ">", other, best)
                best = Value(self.build.select(better, other.code, best.code), kind)
            return best
        codes = [argument.code for argument in arguments]
        if function is float:
            return Value(self.convert(arguments[0], FLOAT), FLOAT)
        if function in (int, language.address_of):
            return Value(self.build.fptosi(codes[0], WORD) if _is_float(arguments[0].kind) else codes[0], INT)
        if function is language.unsigned_below:
            return self.flag(self.build.icmp_unsigned("<", *codes))
        if function is language.call_address:
            signature = ir.FunctionType(WORD, [WORD] * (len(codes) - 1))
            return Value(self.build.call(self.build.inttoptr(codes[0], signature.as_pointer()), codes[1:]), INT)
        return None

    def call(self, routine: Routine, arguments: list[Value]) -> Value:
        codes = [self.convert(*pair) for pair in zip(arguments, routine.parameters, strict=True)]
        result = Value(self.build.call(routine.code, codes), routine.result)
        if routine.raises:
            self.raises = True
            failed, fine = self.blocks(2)
            raised = self.build.icmp_signed("!=", self.build.load(self.log_word(WORD(0))), WORD(0))
            self.fork(raised, failed, fine).set_weights([1, 1 << 20])
            self.leave()
            self.jump(fine, fine)
        return result
