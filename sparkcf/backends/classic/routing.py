"""Sending each task only the rows that its shards touch. The driver sends each row once, and executors pass it on."""

import io
import pickle
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from pyspark import cloudpickle

from sparkcf.backends.row_blocks import Rows
from sparkcf.core.arrays import Bools, Floats, Ints
from sparkcf.core.numerics.batches import chunks

_BYTES_PER_BLOCK = 8 << 20  # a block travels inside its task's description, which Spark limits


class Block(NamedTuple):
    table: int
    first: int
    rows: Floats
    wanted: Ints  # (tasks, bits)


class Delivery(NamedTuple):
    table: int
    first: int
    rows: Rows


def is_cheaper_than_broadcast(wanted: Bools, executors: int) -> bool:
    """`wanted` is (tasks, rows). A broadcast costs one copy of the table for each executor, however many its cores."""
    return bool(1 + wanted.mean(1).sum() < executors)


def blocks_of(tables: Sequence[Floats], wanted: Bools) -> list[Block]:
    return [
        Block(number, part.start, table[part], np.packbits(wanted[:, part], 1))
        for number, table in enumerate(tables)
        for part in chunks(len(table), _BYTES_PER_BLOCK // table[:1].nbytes + 1)
    ]


def deliveries(block: Block) -> Iterator[tuple[int, Delivery]]:
    for task, bits in enumerate(block.wanted):
        present = np.unpackbits(bits, count=len(block.rows)).view(bool)
        yield task, Delivery(block.table, block.first, Rows.of(block.rows, present))


def without_tables(value: Any, tables: Sequence[Floats]) -> bytes:
    numbers, buffer = {id(table): number for number, table in enumerate(tables)}, io.BytesIO()

    class Pickler(cloudpickle.CloudPickler):
        def persistent_id(self, member: Any) -> int | None:
            return numbers.get(id(member))

    Pickler(buffer).dump(value)
    return buffer.getvalue()


def with_tables(pickled: bytes, delivered: Iterable[Delivery]) -> Any:
    in_order = sorted(delivered, key=lambda delivery: delivery.first)
    tables = {
        number: np.concatenate([each.rows.dense() for each in in_order if each.table == number])
        for number in {each.table for each in in_order}
    }

    class Unpickler(pickle.Unpickler):
        def persistent_load(self, number: int) -> Floats:
            return tables[number]

    return Unpickler(io.BytesIO(pickled)).load()
