"""Searching every file of a folder for some users, whoever wrote it. The driver reads one piece at a time."""

import gzip
import json
import re
import tarfile
import tempfile
import zipfile
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import IO, Any, cast

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from sparkcf.backends.files import Location
from sparkcf.io.column_names import USUAL_NAMES
from sparkcf.io.names import squeeze

# Beside the usual names: the lists of a nested audience, and the example in a manifest.
_USER_COLUMNS = (*USUAL_NAMES["user"], "users", "exampleuser")
# An id that no count, date or word looks like, such as C10442 or an email address.
_DISTINCTIVE = re.compile(r"(?=.*[^\W\d_])(?=.*[\d@]).{6,}")
_DOT_ZERO = r"^(-?\d+)\.0+$"
_ROWS_AT_ONCE = 100_000
_BYTES_AT_ONCE = 1 << 24
_UNREADABLE = (pa.ArrowException, zipfile.BadZipFile, tarfile.TarError, gzip.BadGzipFile, EOFError, RuntimeError)


class UserSearch:
    """Any id counts where users are expected. Elsewhere only a distinctive one does, since 17 may be an age."""

    def __init__(
        self,
        ids: Collection[str],
        user_columns: Iterable[str],
        items: Collection[str] = (),
        by_name: Mapping[str, Callable[[Location], bool]] | None = None,
    ) -> None:
        """Prepares a search for these ids. One that is also among `items` is not distinctive.

        `by_name` has a search for each name of a file that can be read only in its folder, such as a bundle's.
        """
        self._by_name = by_name or {}
        self._ids = pa.array(list(ids), pa.string())
        self._user_columns = {*_USER_COLUMNS, *map(squeeze, user_columns)}
        distinctive = [each for each in ids if _DISTINCTIVE.fullmatch(each) and each not in items]
        self._distinctive = pa.array(distinctive, pa.string())
        self._words = {each.encode() for each in distinctive} | {
            json.dumps(each)[1:-1].encode() for each in distinctive
        }
        letters = bytes(set(b"".join(self._words)))
        self._word = re.compile(rb"[A-Za-z0-9%s]{6,}" % re.escape(letters))

    def files_in(self, folder: Location) -> list[str]:
        """Returns the files beneath that hold one of the users, or that are packed and cannot be opened."""
        found = []
        with tempfile.TemporaryDirectory(prefix="sparkcf-") as scratch:
            local = Path(scratch, "content")
            for name, size in list(folder.contents()):
                if not size:
                    continue
                with suppress(FileNotFoundError):  # another job has just deleted it
                    if self._in_file(folder / name, local):
                        found.append(name)
        return found

    def _in_file(self, file: Location, local: Path) -> bool:
        if file.name in self._by_name:
            return self._by_name[file.name](file)
        file.download(local)
        with local.open("rb") as content:
            return self.finds(file.name, content)

    def finds(self, name: str, file: IO[bytes]) -> bool:
        if PurePosixPath(name).name in self._by_name:  # it is packed, and so cannot be read
            return True
        head = file.read(512)
        file.seek(0)
        try:
            if head.startswith(b"PAR1"):
                return self._in_parquet(file)
            if head.startswith(b"PK\x03\x04"):
                return self._in_zip(name, file)
            if head.startswith(b"\x1f\x8b"):
                return self.finds(name.removesuffix(".gz"), cast(IO[bytes], gzip.GzipFile(fileobj=file)))
            if head[257:262] == b"ustar":
                return self._in_tar(file)
        except _UNREADABLE:
            return True
        if self._in_bytes(file):
            return True
        file.seek(0)
        if b"\0" in head:
            return False
        return self._in_json(file) if head.lstrip().startswith((b"{", b"[")) else self._in_csv(file, head)

    def _in_parquet(self, file: IO[bytes]) -> bool:
        table = pq.ParquetFile(file)
        wanted = {}
        for field in table.schema_arrow:
            if self._is_of_users(field.name):
                wanted[field.name] = self._ids
            elif self._words and "string" in str(field.type):
                wanted[field.name] = self._distinctive
        batches = table.iter_batches(_ROWS_AT_ONCE, columns=list(wanted)) if wanted else []
        return any(_holds(batch[name], ids) for batch in batches for name, ids in wanted.items())

    def _in_zip(self, name: str, file: IO[bytes]) -> bool:
        archive = zipfile.ZipFile(file)
        members = archive.namelist()
        if name.endswith(".npz") and "index.npy" in members:  # our archives have all their text there
            members = ["index.npy"]
        return any(self.finds(member, archive.open(member)) for member in members)

    def _in_tar(self, file: IO[bytes]) -> bool:
        with tarfile.open(fileobj=file) as archive:
            members = ((member.name, archive.extractfile(member)) for member in archive if member.isfile())
            return any(content and self.finds(name, content) for name, content in members)

    def _in_bytes(self, file: IO[bytes]) -> bool:
        if not self._words:
            return False
        while lines := file.readlines(_BYTES_AT_ONCE):
            words = self._word.findall(b"".join(lines))
            if any(word in self._words or word.strip(b" .") in self._words for word in words):
                return True
        return False

    def _in_json(self, file: IO[bytes]) -> bool:
        users: list[str] = []
        for document in _json_documents(file):
            users.extend(map(str, self._users_of(document)))
            if len(users) > _ROWS_AT_ONCE:
                if _holds(pa.array(users, pa.string()), self._ids):
                    return True
                users.clear()
        return _holds(pa.array(users, pa.string()), self._ids)

    def _users_of(self, node: Any) -> Iterator[Any]:
        if isinstance(node, list):
            for member in node:
                yield from self._users_of(member)
        if not isinstance(node, dict):
            return
        for key, value in node.items():
            if key == "example_training_ids":  # this and the next are of a scoring job's summary
                yield value[0]
            elif key == "fallback_examples":
                yield from (user for user, _ in value)
            elif isinstance(value, list) and self._is_of_users(key):
                yield from value
            elif isinstance(value, dict | list):
                yield from self._users_of(value)
            elif key != "users" and self._is_of_users(key):  # a single number under "users" is a count
                yield value

    def _in_csv(self, file: IO[bytes], head: bytes) -> bool:
        separator = max(",\t;|", key=head.partition(b"\n")[0].decode(errors="replace").count)
        options = {"dtype": str, "na_filter": False, "encoding_errors": "replace", "on_bad_lines": "skip"}
        try:
            with pd.read_csv(
                file, sep=separator, usecols=self._is_of_users, chunksize=_ROWS_AT_ONCE, **options
            ) as rows:
                return any(self._in_cells(chunk[name]) for chunk in rows for name in chunk)
        except ValueError:  # it is no table
            return False

    def _in_cells(self, cells: pd.Series) -> bool:
        """Returns whether a cell holds a user. Our CSV has JSON for lists, and an apostrophe before a formula."""
        members = cells[cells.str.startswith("[")].str.findall(r'[^\[\]",]+').explode().dropna()
        texts = [*cells, *cells.str.removeprefix("'"), *members]
        return _holds(pa.array(texts, pa.string()), self._ids)

    def _is_of_users(self, column: str) -> bool:
        return squeeze(column) in self._user_columns and column != "_id"  # the items' ids in a version


def _holds(values: pa.Array, ids: pa.Array) -> bool:
    if pa.types.is_struct(values.type):
        return any(_holds(field, ids) for field in values.flatten())
    if pa.types.is_list(values.type) or pa.types.is_large_list(values.type):
        return _holds(values.flatten(), ids)
    if pa.types.is_nested(values.type):
        return False
    texts = values.cast(pa.string())
    if pa.types.is_decimal(values.type):
        texts = pc.replace_substring_regex(texts, _DOT_ZERO, r"\1")
    return bool(pc.any(pc.is_in(texts, ids)).as_py())


def _json_documents(file: IO[bytes]) -> Iterator[Any]:
    """Yields a document for each line, or else the whole file."""
    try:
        yield from (json.loads(line) for line in file if line.strip())
    except ValueError:
        file.seek(0)
        try:
            yield json.load(file)
        except ValueError:
            return
