"""Adding up the shards' results in one fixed order, so that the cluster's shape cannot change the rounding."""

from collections.abc import Callable, Iterable
from typing import Any

Combine = Callable[[Any, Any], Any]
# (height, position) of a node in a binary tree whose leaves are the shards, and the sum beneath it.
Partial = tuple[tuple[int, int], Any]


def add(left: Any, right: Any) -> Any:
    """Adds numbers and arrays, joins lists, and does so member by member in dicts and tuples. None adds nothing."""
    if left is None:
        return right
    if right is None:
        return left
    if isinstance(left, dict):
        in_both = {key: add(left[key], right[key]) for key in left.keys() & right.keys()}
        return {**left, **right, **in_both}
    if isinstance(left, tuple):
        return tuple_like(left, map(add, left, right))
    return left + right


def tuple_like(example: tuple[Any, ...], members: Iterable[Any]) -> tuple[Any, ...]:
    """Returns the members as a tuple, which is a named one if the example is."""
    return getattr(example, "_make", tuple)(members)


def merge_siblings(partials: Iterable[Partial], combine: Combine) -> list[Partial]:
    """Returns the nodes that are left once every two siblings have been combined into their parent."""
    nodes: dict[tuple[int, int], Any] = {}
    for (height, position), value in partials:
        while (height, position ^ 1) in nodes:
            sibling = nodes.pop((height, position ^ 1))
            is_right = position % 2 == 1
            value = combine(sibling, value) if is_right else combine(value, sibling)
            height += 1
            position //= 2
        nodes[height, position] = value
    return list(nodes.items())


def finish(partials: Iterable[Partial], combine: Combine) -> Any:
    """Returns the total of all the nodes. Those without a sibling are combined from the lowest up."""
    nodes = sorted(merge_siblings(partials, combine), key=lambda node: node[0])
    total = nodes[0][1]
    for _, value in nodes[1:]:
        total = combine(value, total)
    return total
