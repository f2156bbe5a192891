"""The one place where item-sized tables are rounded: on their way to the shards, and as sums on their way back.

The driver keeps the exact weights. A rounded table is still an array of floats, which the backend packs without loss.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields, is_dataclass, replace
from functools import partial
from operator import attrgetter
from typing import Any, TypeVar

from sparkcf.backends.backend import Shards
from sparkcf.core.arrays import Floats
from sparkcf.core.numerics.quantising import FLOAT32_BITS, in_steps, rounded

R = TypeVar("R")


@dataclass(frozen=True)
class Transport:
    """The least precision that one kind of round can bear, and how many bits the budget adds to that."""

    table_bits: int  # of each number that is sent
    sum_step: float  # each shard's sums are multiples of this
    sums: tuple[str, ...]  # the attributes of a shard's result that are rounded, such as "delta.rating"
    spare_bits: int

    def as_sent(self, table: Floats) -> Floats:
        """Returns the table as the shards receive it."""
        bits = self.table_bits + self.spare_bits
        return rounded(table, bits) if bits < FLOAT32_BITS else table

    def aggregate(
        self,
        shards: Shards[Any],
        function: Callable[..., R],
        *args: Any,
        tables: Sequence[Floats],
    ) -> R:
        """Returns `shards.aggregate(function, *args)`, with the `tables` in `args` and the shards' sums rounded."""
        sent = {id(table): self.as_sent(table) for table in tables}
        return shards.aggregate(partial(self._on_shard, function), *_replaced(args, sent))

    def _on_shard(self, function: Callable[..., R], shard: Any, *args: Any) -> R:
        result = function(shard, *args)
        if self.spare_bits >= FLOAT32_BITS:  # so fine a step would change nothing
            return result
        step = self.sum_step / 2**self.spare_bits
        sums = [attrgetter(name)(result) for name in self.sums]
        return _replaced(result, {id(table): in_steps(table, step) for table in sums})


def _replaced(value: Any, new_by_id: Mapping[int, Floats]) -> Any:
    """Returns the value with some arrays replaced, at any depth of its tuples and dataclasses."""
    if id(value) in new_by_id:
        return new_by_id[id(value)]
    if isinstance(value, tuple):
        members = [_replaced(member, new_by_id) for member in value]
        if all(new is old for new, old in zip(members, value)):
            return value
        return getattr(value, "_make", tuple)(members)
    if is_dataclass(value) and not isinstance(value, type):
        changes = {}
        for field in fields(value):
            old = getattr(value, field.name)
            new = _replaced(old, new_by_id)
            if new is not old:
                changes[field.name] = new
        return replace(value, **changes) if changes else value
    return value
