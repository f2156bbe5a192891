"""A table from which one user's rows are read at once, however many users it has.

A user's page is the CRC-32 of their id, modulo the number of pages. Each page is an Arrow batch with a checksum.
"""

import zlib
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import BinaryIO, NamedTuple

import numpy as np
import pyarrow as pa

from sparkcf.core.arrays import Ints

PAGE = "_page"  # the column that says which page a row goes to
USERS_PER_PAGE = 8


class PageIndex(NamedTuple):
    """Where one table's pages are in the file that all the tables share."""

    schema: Ints  # the bytes of an Arrow schema, whose first column is the user
    pages: Ints  # (pages, 3): each one's offset, length and checksum


class DamagedPage(Exception):
    """A page that does not match its checksum."""


def write_pages(parts: Iterable[pa.Table], page_count: int, file: BinaryIO) -> PageIndex | None:
    """Appends the table to the file, unless it has no row. A page's rows are together in one part, sorted by user."""
    pages = np.zeros((page_count, 3), np.int64)
    schema = None
    for part in filter(len, parts):
        numbers = part[PAGE].to_numpy()
        (rows,) = part.drop([PAGE]).replace_schema_metadata().combine_chunks().to_batches()
        schema = rows.schema
        for start, stop in pairwise([0, *np.flatnonzero(np.diff(numbers)) + 1, len(rows)]):
            content = rows.slice(start, stop - start).serialize()
            pages[numbers[start]] = file.tell(), len(content), zlib.crc32(content)
            file.write(content)
    return None if schema is None else PageIndex(np.frombuffer(schema.serialize(), np.uint8), pages)


class PagedTable:
    """It reads by position, so threads and forked processes can share the file."""

    def __init__(self, index: PageIndex, file: pa.NativeFile) -> None:
        self._pages = index.pages
        self._schema = pa.ipc.read_schema(pa.py_buffer(index.schema))
        self._file = file

    def rows_of(self, user: str) -> pa.Table | None:
        page = self._page(zlib.crc32(user.encode()) % len(self._pages))
        if page is None:
            return None
        ids = page.column(0).to_pylist()
        if user not in ids:
            return None
        return pa.Table.from_batches([page.slice(ids.index(user), ids.count(user))])

    def users(self) -> Iterator[str]:
        """Yields the users in the order of their pages, which is as good as random."""
        for number in range(len(self._pages)):
            page = self._page(number)
            if page is not None:
                yield from page.column(0).unique().to_pylist()

    def verify(self) -> None:
        for number in range(len(self._pages)):
            self._content(number)

    def _page(self, number: int) -> pa.RecordBatch | None:
        content = self._content(number)
        return pa.ipc.read_record_batch(content, self._schema) if content else None

    def _content(self, number: int) -> bytes:
        offset, length, checksum = self._pages[number].tolist()
        content = self._file.read_at(length, offset)
        if zlib.crc32(content) != checksum:
            raise DamagedPage
        return content
