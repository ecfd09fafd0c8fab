"""Who reads each value of a function."""

from collections import defaultdict

from accelc.ir import Function, Op, Value

Users = dict[Value, list[Op | None]]
"""None stands for a block's result."""


def users_in(function: Function) -> Users:
    users: Users = defaultdict(list)
    for op in function.body.walk():
        for operand in op.operands:
            users[operand].append(op)
    for block in (function.body, *(region for op in function.body.walk() for region in op.regions)):
        for result in block.results:
            users[result].append(None)
    return users


def as_read(value: Value, users: Users) -> Value:
    """The value after the reshapes that are all that reads it."""
    while len(users[value]) == 1 and (user := users[value][0]) and user.kind == "reshape":
        value = user.result
    return value
