"""Adding up the shards' results in one fixed order, so that the cluster's shape cannot change the rounding."""

from collections.abc import Callable, Iterable
from typing import Any

Combine = Callable[[Any, Any], Any]
# (height, position) of a node in a binary tree whose leaves are the shards, and the sum beneath it.
Partial = tuple[tuple[int, int], Any]


def add(left: Any, right: Any) -> Any:
    """Add numbers and arrays, join lists, and do so member by member in dicts and tuples. None adds nothing."""
    if left is None or right is None:
        return right if left is None else left
    if isinstance(left, dict):
        return {**left, **right, **{key: add(left[key], right[key]) for key in left.keys() & right.keys()}}
    if isinstance(left, tuple):
        return getattr(left, "_make", tuple)(map(add, left, right))
    return left + right


def merge_siblings(partials: Iterable[Partial], combine: Combine) -> list[Partial]:
    nodes: dict[tuple[int, int], Any] = {}
    for (height, position), value in partials:
        while (height, position ^ 1) in nodes:
            sibling = nodes.pop((height, position ^ 1))
            value = combine(sibling, value) if position & 1 else combine(value, sibling)
            height, position = height + 1, position // 2
        nodes[height, position] = value
    return list(nodes.items())


def finish(partials: Iterable[Partial], combine: Combine) -> Any:
    nodes = sorted(merge_siblings(partials, combine), key=lambda node: node[0])
    total = nodes[0][1]
    for _, value in nodes[1:]:
        total = combine(value, total)
    return total
