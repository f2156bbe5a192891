"""A bundle: a model with tonight's rules and features bound to it, and its users' rows. It holds no code.

bundle.npz   all that is the same for everyone, which is read into memory
users.bin    a mark that ties it to bundle.npz, and then the pages of each table that is by user
"""

import os
import shutil
import tempfile
from collections.abc import Hashable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from sparkcf import __version__
from sparkcf.errors import InputError
from sparkcf.live import records
from sparkcf.live.paged_table import DamagedPage, PagedTable, PageIndex
from sparkcf.live.spellings import ItemSpellings
from sparkcf.ranking.pipeline import Pipeline
from sparkcf.ranking.request import Request
from sparkcf.scoring.core.block import STORED
from sparkcf.scoring.core.bound_rules import BoundRules
from sparkcf.scoring.core.item_lists import Variants
from sparkcf.scoring.core.model import ScoringModel
from sparkcf.scoring.core.schemas import plain_schemas, schemas_as_trained
from sparkcf.scoring.core.shop_features import CurrentFeatures
from sparkcf.store.formats import codec
from sparkcf.store.formats.archive import read_archive
from sparkcf.store.manifest import Manifest

CONTENTS = "bundle.npz"
USERS = "users.bin"
LOWER_CASE_IDS = "lower case ids"  # a table beside a block's: each user's id in lower case, and then as it is
_FORMAT = 1
_REMEDY = "Copy the whole folder again, or make it again with `sparkcf bundle`."


@dataclass(frozen=True)
class Bundle:
    manifest: Manifest  # the model's
    bundled: str  # when it was made
    pipeline: Pipeline  # with the new items
    item_type: str  # Spark's, as the batch commands write the ids
    item_spellings: ItemSpellings
    rules: BoundRules
    features: CurrentFeatures | None
    variants: Variants | None
    of_users: Request
    of_items: Request  # for carts and pages, which have only one order
    tables: dict[str, PageIndex]  # by their names in a block
    users_mark: str
    users_size: int

    @property
    def model(self) -> ScoringModel:
        schemas = schemas_as_trained(plain_schemas(self.manifest), self.pipeline.scorer)
        return ScoringModel(self.pipeline, schemas, self.features)

    def write(self, folder: Path) -> None:
        plain = vars(self) | {
            "item_spellings": list(self.item_spellings),
            "rules": records.plain_rules(self.rules),
            "features": self.features and records.plain_features(self.features),
            "variants": self.variants and [self.variants.products, self.variants.members],
            "of_users": records.plain_request(self.of_users),
            "of_items": records.plain_request(self.of_items),
            "tables": {name: list(index) for name, index in self.tables.items()},
        }
        (folder / CONTENTS).write_bytes(codec.dumps({"format": _FORMAT, "release": __version__, "contents": plain}))

    @classmethod
    def read(cls, folder: Path) -> "Bundle":
        file = folder / CONTENTS
        if not file.is_file():
            raise InputError(
                f"{folder} is no bundle, since it has no {CONTENTS}. Give a folder on this machine that "
                "`sparkcf bundle --model MODEL --output DIR` wrote."
            )
        with _reading(file):
            tree = read_archive(file)  # which checks each array against its checksum
            release = tree["release"]
            is_readable = tree["format"] == _FORMAT
        if is_readable:
            with suppress(KeyError, TypeError):  # from a kind of record, or a field, that a later release added
                return cls._of(codec.from_records(tree["contents"]))
        raise InputError(
            f"{folder} was made by sparkcf {release}, and this is {__version__}, which cannot read it. "
            "Use one release for both."
        )

    @classmethod
    def _of(cls, plain: records.Plain) -> "Bundle":
        objects: records.Plain = {
            "item_spellings": ItemSpellings(*plain["item_spellings"]),
            "rules": records.rules_from(plain["rules"]),
            "features": plain["features"] and records.features_from(plain["features"]),
            "variants": plain["variants"] and Variants(*plain["variants"]),
            "of_users": records.request_from(plain["of_users"]),
            "of_items": records.request_from(plain["of_items"]),
            "tables": {name: PageIndex(*index) for name, index in plain["tables"].items()},
        }
        return cls(**plain | objects)


class BundledUsers:
    """The users' file stays open, so it outlives the folder's replacement."""

    def __init__(self, folder: Path, bundle: Bundle, own_copy: bool) -> None:
        """With `own_copy`, every page is checked now, and nothing that then happens to the file matters."""
        self._path = folder / USERS
        mark = bundle.users_mark.encode()
        with _reading(self._path):
            file = _nameless_copy(self._path) if own_copy else pa.OSFile(os.fspath(self._path))
            is_whole = file.size() == bundle.users_size and file.read_at(len(mark), 0) == mark
        if not is_whole:
            raise InputError(f"{self._path} is cut short, or belongs to another bundle. {_REMEDY}")
        self._tables = {name: PagedTable(index, file) for name, index in bundle.tables.items()}
        if own_copy:
            with _reading(self._path):
                for table in self._tables.values():
                    table.verify()

    def rows_of(self, user: str) -> dict[str, pa.Table]:
        """Returns the user's rows in each table that has any, as a block holds them."""
        found = {name: self._rows(name, user) for name in self._tables if name != LOWER_CASE_IDS}
        return {name: rows for name, rows in found.items() if rows is not None}

    def has_in_another_case(self, user: str) -> bool:
        alike = self._rows(LOWER_CASE_IDS, user.lower()) if LOWER_CASE_IDS in self._tables else None
        return alike is not None and user not in alike["id"].to_pylist()

    def _rows(self, table: str, key: str) -> pa.Table | None:
        try:
            return self._tables[table].rows_of(key)
        except DamagedPage:
            raise _damaged(self._path) from None

    def __iter__(self) -> Iterator[str]:
        with _reading(self._path):
            yield from self._tables[STORED].users() if STORED in self._tables else ()


def stamp(folder: str | os.PathLike[str]) -> Hashable:
    """Returns a value that changes whenever the bundle's files do."""
    try:
        files = [Path(folder, name).stat() for name in (CONTENTS, USERS)]
    except OSError:
        return None
    return tuple((file.st_ino, file.st_size, file.st_mtime_ns, file.st_ctime_ns) for file in files)


def _nameless_copy(path: Path) -> pa.NativeFile:
    with tempfile.NamedTemporaryFile(prefix="sparkcf-") as copy:
        shutil.copyfile(path, copy.name)
        return pa.OSFile(copy.name)


@contextmanager
def _reading(file: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot read {file}: {error.strerror or error}. {_REMEDY}") from None
    except MemoryError:
        raise
    except Exception:  # what damaged bytes raise depends on where they are
        raise _damaged(file) from None


def _damaged(file: Path) -> InputError:
    return InputError(f"{file} is damaged. {_REMEDY}")
