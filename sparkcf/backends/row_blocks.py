"""Sums with a row per item: a task returns only the rows that it touched, and they meet by block."""

import io
import pickle
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from pyspark import cloudpickle

from sparkcf.backends.sums import Partial, add, finish, tuple_like
from sparkcf.core.arrays import Floats, Ints
from sparkcf.core.numerics.quantising import Packed

# A smaller array travels as it is, since packing it would cost more than it saves. Either way it arrives exactly.
SMALLEST_TABLE_BYTES = 1 << 18

Path = tuple[Hashable, ...]  # where a table stands among a result's tuples and dicts


class Rows(NamedTuple):
    """One block of a table. The rows that are left out are 0."""

    shape: tuple[int, ...]
    present: Ints  # as bits
    values: Floats | Packed

    @classmethod
    def of(cls, block: Floats) -> "Rows":
        kept = np.asarray(block.any(axis=tuple(range(1, block.ndim))))
        values = block if kept.all() else block[kept]
        return cls(block.shape, np.packbits(kept), Packed.of(values) or values)

    def dense(self) -> Floats:
        values = self.values.unpacked() if isinstance(self.values, Packed) else self.values
        if values.shape == self.shape:
            return values
        block = np.zeros(self.shape, values.dtype)
        block[np.unpackbits(self.present, count=len(block)).view(bool)] = values
        return block


def pickled(value: Any) -> bytes:
    """Returns the value as cloudpickle writes it, with its rounded tables packed."""
    buffer = io.BytesIO()
    _PackingPickler(buffer, pickle.HIGHEST_PROTOCOL).dump(value)
    return buffer.getvalue()


class _PackingPickler(cloudpickle.CloudPickler):
    def reducer_override(self, member: Any) -> Any:
        if type(member) is np.ndarray and member.nbytes >= SMALLEST_TABLE_BYTES:
            packed = Packed.of(member)
            if packed:
                return Packed.unpacked, (packed,)
        return super().reducer_override(member)


class Parcel:
    """A value on its way, which arrives as the value itself. Rounded tables compress well, unlike in Spark's lz4."""

    def __init__(self, value: object) -> None:
        self._value = value

    def __reduce__(self) -> tuple[Any, ...]:
        data = pickled(self._value)
        return _decompressed, (pa.compress(data, "zstd", asbytes=True), len(data))


def _decompressed(data: bytes, size: int) -> Any:
    return pickle.loads(pa.decompress(data, size, "zstd"))


class Piece(NamedTuple):
    """A part of one task's sums."""

    node: tuple[int, int]  # in the tree of `sums`
    path: Path | None  # None for all that is not a table
    block: int
    value: Any


def cut(partials: Iterable[Partial], blocks: int) -> Iterator[Piece]:
    """Yields each table of the sums in so many blocks of rows, and one piece with all the rest."""
    for node, value in partials:
        tables: dict[Path, Floats] = {}
        yield Piece(node, None, 0, _without_tables(value, tables))
        for path, table in tables.items():
            for number, block in enumerate(np.array_split(table, blocks)):
                yield Piece(node, path, number, Rows.of(block))


def summed(pieces: Iterable[Piece], to_send: bool = True) -> Iterator[Piece]:
    """Yields each block's sum, added in the order that `finish` adds whole results in."""
    by_block: dict[tuple[Path | None, int], list[Piece]] = defaultdict(list)
    for piece in pieces:
        by_block[piece.path, piece.block].append(piece)
    while by_block:
        (path, block), mine = by_block.popitem()
        mine.sort(key=lambda piece: piece.node[1] << piece.node[0])  # so that few are dense at once
        total = finish(((each.node, _dense(each.value)) for each in mine), add)
        if path is not None and to_send:
            total = Rows.of(total)
        yield Piece((0, 0), path, block, total)


def whole(sums: Iterable[Piece]) -> Any:
    """Returns the result that the blocks' sums are the parts of."""
    blocks: dict[Path | None, list[Any]] = defaultdict(list)
    for piece in sorted(sums, key=lambda piece: piece.block):
        blocks[piece.path].append(_dense(piece.value))

    def restored(path: Path, leaf: Any) -> Any:
        if path not in blocks:
            return leaf
        return blocks[path][0] if len(blocks[path]) == 1 else np.concatenate(blocks.pop(path))

    return _mapped(blocks[None][0], restored)


def _dense(value: Any) -> Any:
    return value.dense() if isinstance(value, Rows) else value


def _without_tables(value: Any, tables: dict[Path, Floats]) -> Any:
    """Returns the value with None in place of each table, and puts the tables in `tables`."""

    def taken(path: Path, leaf: Any) -> Any:
        if not isinstance(leaf, np.ndarray) or leaf.dtype == object or leaf.nbytes < SMALLEST_TABLE_BYTES:
            return leaf
        tables[path] = leaf
        return None

    return _mapped(value, taken)


def _mapped(value: Any, change: Callable[[Path, Any], Any], path: Path = ()) -> Any:
    """Returns the value with each leaf of its tuples and dicts changed."""
    if isinstance(value, dict):
        return {key: _mapped(member, change, (*path, key)) for key, member in value.items()}
    if isinstance(value, tuple):
        members = (_mapped(member, change, (*path, place)) for place, member in enumerate(value))
        return tuple_like(value, members)
    return change(path, value)
