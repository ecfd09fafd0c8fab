"""Tuples, lists and dicts of arrays, taken apart and put together."""

from collections.abc import Callable, Iterator
from typing import Any


def is_branch(tree: Any) -> bool:
    return type(tree) in (list, dict) or isinstance(tree, tuple)


def children(tree: Any) -> dict[Any, Any]:
    return tree if isinstance(tree, dict) else dict(enumerate(tree))


def rebuilt(tree: Any, items: list[Any]) -> Any:
    """A container like `tree` that holds `items`."""
    if isinstance(tree, dict):
        return dict(zip(tree, items, strict=True))
    return tree._make(items) if hasattr(tree, "_make") else type(tree)(items)


def leaves(tree: Any) -> Iterator[Any]:
    if is_branch(tree):
        for child in children(tree).values():
            yield from leaves(child)
    else:
        yield tree


def map_leaves(change: Callable[[Any], Any], tree: Any) -> Any:
    """The tree with each leaf changed. A container in which nothing changes stays the same object."""
    if not is_branch(tree):
        return change(tree)
    old = children(tree).values()
    new = [map_leaves(change, child) for child in old]
    return tree if all(a is b for a, b in zip(old, new, strict=True)) else rebuilt(tree, new)


def are_alike(a: Any, b: Any) -> bool:
    """Whether two containers have the same type and keys."""
    return is_branch(a) and type(a) is type(b) and list(children(a)) == list(children(b))
