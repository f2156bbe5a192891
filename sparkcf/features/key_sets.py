"""Key values that list several members, as an allergy of `nuts|milk` does. A rule for any member holds."""

from collections import defaultdict
from typing import TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa

from sparkcf.core.arrays import Ints, Strings
from sparkcf.core.numerics.sparse import row_numbers
from sparkcf.features.few_texts import Texts, cached_for_few_texts, distinct_texts
from sparkcf.features.keys import NO_VALUE, key_hashes, key_texts
from sparkcf.features.separators import members

_LISTING = r"[|,;/]|^\[.*\]$"  # a cell that has members
HASH_BYTES = 8

CellHashes: TypeAlias = tuple[int, ...]  # the hash of a whole cell, and then those of its members
BLANK_CELL: CellHashes = (int(NO_VALUE),)


def member_texts(cells: pd.Series) -> pd.Series:
    """Returns the members of the cells that list some, each indexed by its cell's position."""
    texts = pd.Series(key_texts(cells), dtype=object)
    listing = texts[texts.str.contains(_LISTING)]
    parts = members(listing.str.replace("[;/]", ",", regex=True), ",")
    parts = pd.Series(key_texts(parts), parts.index, dtype=object)
    return parts[parts != ""]


def value_hashes(cells: pd.Series | Strings) -> list[CellHashes]:
    """Returns the hashes of each cell."""
    codes, texts = distinct_texts(cells)
    hashes = _hashes_of_texts(texts)
    return [hashes[code] for code in codes.tolist()]


def packed_keys(rows: pd.DataFrame) -> np.ndarray:
    """Returns each row as bytes: a hash for each column, and then a column's number and a hash for each member."""
    owners = [np.repeat(np.arange(len(rows)), rows.shape[1])]
    words = [key_hashes(rows).ravel()]
    for number, name in enumerate(rows.columns):
        hashes = _member_hashes(rows[name])
        owners.append(np.repeat(hashes.index.to_numpy(int), 2))
        words.append(np.column_stack([np.full(len(hashes), number, np.uint64), hashes.to_numpy()]).ravel())
    owner = np.concatenate(owners)
    content = np.concatenate(words)[np.argsort(owner, kind="stable")].astype("<u8")
    offsets = HASH_BYTES * np.r_[0, np.cumsum(np.bincount(owner, minlength=len(rows)))]
    buffers = [None, pa.py_buffer(offsets.astype(np.int32)), pa.py_buffer(content)]
    return pa.Array.from_buffers(pa.binary(), len(rows), buffers).to_numpy(zero_copy_only=False)


def unpacked_values(packed: pa.ChunkedArray, column: int, columns: int) -> list[CellHashes]:
    """Returns what `value_hashes` gave for one column of `packed_keys`."""
    cells = packed.to_pylist()
    words: Ints = np.frombuffer(b"".join(cells), "<u8")
    indptr = np.cumsum([0, *map(len, cells)]) // HASH_BYTES
    owners = row_numbers(indptr)
    in_pairs = np.flatnonzero(np.arange(len(words)) - indptr[owners] >= columns)
    mine = in_pairs[1::2][words[in_pairs[::2]] == column]
    return _by_cell(words[indptr[:-1] + column], words[mine], owners[mine])


@cached_for_few_texts
def _hashes_of_texts(texts: Texts) -> list[CellHashes]:
    cells = pd.Series(texts, dtype=object)
    of_members = _member_hashes(cells)
    return _by_cell(key_hashes(cells.to_frame())[:, 0], of_members.to_numpy(), of_members.index.to_numpy())


def _by_cell(of_cells: Ints, of_members: Ints, owners: Ints) -> list[CellHashes]:
    """Returns each cell's own hash with those of its members. `owners` has the position of each member's cell."""
    by_owner = defaultdict(list)
    for owner, member in zip(owners.tolist(), of_members.tolist()):
        by_owner[owner].append(member)
    hashes: list[CellHashes] = [(whole,) for whole in of_cells.tolist()]
    for owner, own_members in by_owner.items():
        hashes[owner] += tuple(own_members)
    return hashes


def _member_hashes(cells: pd.Series) -> pd.Series:
    parts = member_texts(cells)
    return pd.Series(key_hashes(parts.to_frame())[:, 0], parts.index.astype(int))
