"""Keeping a dataset that was slow to read until its training ends, so that a resumed one need not read it again."""

import io
import logging
import pickle
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import islice

import pandas as pd
import pyarrow as pa

from sparkcf import __version__
from sparkcf.backends.failures import JAVA_ERRORS, root_cause, step
from sparkcf.backends.files import Location, load_literally
from sparkcf.backends.resume import load_data
from sparkcf.backends.session import backend_of, location
from sparkcf.backends.shard_tables import ShardTables
from sparkcf.core.setting_groups import DataSettings
from sparkcf.core.users import UserShard
from sparkcf.dataset.dataset import Dataset, items_of
from sparkcf.dataset.description import opened
from sparkcf.dataset.fingerprint import digest
from sparkcf.dataset.inputs import Inputs
from sparkcf.errors import InputError
from sparkcf.io.reader import TableLike, TableReader
from sparkcf.io.sources import CATALOG_PREFIX
from sparkcf.io.table import TableOptions

log = logging.getLogger(__name__)

_WORTH_SAVING = 15.0  # seconds of reading
_MOST_FILES = 2000  # each costs a request
_SCHEMA = "user string, shard binary"


@contextmanager
def opened_or_resumed(
    reader: TableReader, sources: Mapping[str, TableLike | None], settings: DataSettings, folder: Location
) -> Iterator[Dataset]:
    began, name = time.monotonic(), None
    with suppress(InputError, OSError, *JAVA_ERRORS):  # reading the table says what is wrong with it
        name = _identity(reader, sources, settings)
    if name and (saved := _load(folder, name)):
        log.info("The tables are as they were when a training that did not finish read them")
        with saved.shards:
            yield saved
        return
    with opened(Inputs.read(reader, sources), settings) as dataset:
        if name and time.monotonic() - began > _WORTH_SAVING:
            try:
                _save(dataset, folder, name)
            except Exception as error:  # the training does not depend on it
                log.debug(f"The dataset was not saved: {root_cause(error)}")
        yield dataset


def _identity(reader: TableReader, sources: Mapping[str, TableLike | None], settings: DataSettings) -> str | None:
    """None if a table can change without its files showing it."""
    parts: list[object] = [__version__, settings, reader.names, reader.options]
    for role, source in ((role, source) for role, source in sources.items() if source is not None):
        if (
            not isinstance(source, str)
            or source.startswith(CATALOG_PREFIX)
            or reader.options.get(role, TableOptions()).format
        ):
            return None
        if len(files := list(islice(location(reader.spark, source).data_files(), _MOST_FILES))) in (0, _MOST_FILES):
            return None
        parts += [role, sorted((file.uri, file.stamp()) for file in files)]
    return digest(repr(parts))[:32]


def _save(dataset: Dataset, folder: Location, name: str) -> None:
    with step(folder.spark, "save the dataset"):
        (place := folder / f"{name}.shards").delete()
        dataset.shards.to_table(_as_row, _SCHEMA).write.options(maxRecordsPerFile=1, compression="none").parquet(
            place.uri
        )
    if place.parquet_rows() == dataset.shards.count:
        item_rows = dataset.item_rows.rename_axis("_id").to_parquet()
        (folder / f"{name}.dataset").write(
            pickle.dumps(vars(dataset) | {"shards": None, "item_rows": item_rows}, 5), True
        )


def _load(folder: Location, name: str) -> Dataset | None:
    if not (file := folder / f"{name}.dataset").exists():
        return None
    try:
        fields = load_data(file.read())
        rows = load_literally(folder.spark.read.format("parquet").schema(_SCHEMA), [(folder / f"{name}.shards").uri])
        shards = backend_of(folder.spark).shard({"saved": rows}, fields["summary"]["shards"]).map(_from_row).cached()
        shards.sum(_users)  # so that a damaged file shows now
    except Exception as error:
        log.debug(f"Reading the tables again, since their saved copy cannot be used: {root_cause(error)}")
        return None
    item_rows = pd.read_parquet(io.BytesIO(fields["item_rows"]))
    return Dataset(**fields | {"shards": shards.touching(items_of), "item_rows": item_rows})


def _as_row(shard: UserShard) -> Iterator[pa.RecordBatch]:
    """Under one of its users' ids, which hashes to the same shard again."""
    if len(shard.users):
        yield pa.record_batch([[shard.users.ids[0]], [pickle.dumps(shard, 5)]], ["user", "shard"])


def _from_row(shard: ShardTables) -> UserShard:
    return load_data(shard.tables["saved"]["shard"][0].as_py())


def _users(shard: UserShard) -> int:
    return len(shard.users)
