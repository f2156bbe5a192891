"""A table from which one user's rows are read at once, however many users it has.

A user's page is the hash of their id, modulo the number of pages. Each page is an Arrow batch with a checksum.
"""

import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import BinaryIO, NamedTuple

import numpy as np
import pyarrow as pa

from sparkcf.backends.shard_tables import factorize
from sparkcf.core.arrays import Ints, Strings
from sparkcf.core.numerics.batches import chunks
from sparkcf.core.vocabulary import hash_ids

PAGES_SCHEMA = "table string, page long, content binary"
_SCHEMA_PAGE = -1  # its content is the table's schema
_USERS_PER_PAGE = 8
_PAGES_PER_BATCH = 200


class PageIndex(NamedTuple):
    """Where one table's pages are in the file that all the tables share."""

    schema: Ints  # the bytes of an Arrow schema, whose first column is the user
    pages: Ints  # (pages, 3): each one's offset, length and checksum


class DamagedPage(Exception):
    """A page that does not match its checksum."""


def page_count(users: int, shards: int) -> int:
    """Returns a multiple of the shards. They go by the same hash, so each page lies within one."""
    return shards * (users // (shards * _USERS_PER_PAGE) + 1)


def pages_of(name: str, table: pa.Table, count: int) -> Iterator[pa.RecordBatch]:
    """Yields one shard's pages of the table, and its schema, as rows of `PAGES_SCHEMA`."""
    codes, ids = factorize(table.column(0))
    numbers = _page_numbers(ids, count)[codes]
    order = np.lexsort((codes, numbers))
    table = table.set_column(0, table.column_names[0], table.column(0).cast(pa.string()))
    (rows,) = table.replace_schema_metadata().take(order).combine_chunks().to_batches()
    pages, starts, sizes = np.unique(numbers[order], return_index=True, return_counts=True)
    yield _batch(name, np.array([_SCHEMA_PAGE]), [rows.schema.serialize()])
    for part in chunks(len(pages), _PAGES_PER_BATCH):
        contents = [rows.slice(start, size).serialize() for start, size in zip(starts[part], sizes[part])]
        yield _batch(name, pages[part], contents)


def write_pages(batches: Iterable[pa.RecordBatch], count: int, file: BinaryIO) -> dict[str, PageIndex]:
    """Appends every shard's pages to the file, and returns each table's index."""
    schemas = {}
    pages: dict[str, Ints] = defaultdict(lambda: np.zeros((count, 3), np.int64))
    for batch in batches:
        for name, page, content in zip(*batch.to_pydict().values()):
            if page == _SCHEMA_PAGE:
                schemas[name] = np.frombuffer(content, np.uint8)
            else:
                pages[name][page] = file.tell(), len(content), zlib.crc32(content)
                file.write(content)
    return {name: PageIndex(schema, pages[name]) for name, schema in schemas.items()}


def _batch(name: str, pages: Ints, contents: list[pa.Buffer]) -> pa.RecordBatch:
    columns = [[name] * len(pages), pages.astype(np.int64), [content.to_pybytes() for content in contents]]
    return pa.record_batch(columns, ["table", "page", "content"])


def _page_numbers(ids: Strings, count: int) -> Ints:
    return (hash_ids(ids) % np.uint64(count)).astype(np.int64)


class PagedTable:
    """It reads by position, so threads and forked processes can share the file."""

    def __init__(self, index: PageIndex, file: pa.NativeFile) -> None:
        self._pages = index.pages
        self._schema = pa.ipc.read_schema(pa.py_buffer(index.schema))
        self._file = file

    def rows_of(self, user: str) -> pa.Table | None:
        page = self._page(_page_numbers(np.array([user], object), len(self._pages))[0])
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
