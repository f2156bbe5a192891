"""The Spark job that writes a bundle. It reads and checks every table, so that the live side reads none."""

import json
import logging
import tempfile
import uuid
from collections.abc import Iterator, Mapping
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from sparkcf.backends.files import Location
from sparkcf.backends.shard_tables import ShardTables
from sparkcf.core.numerics.batches import chunks
from sparkcf.core.vocabulary import Vocabulary
from sparkcf.errors import InputError
from sparkcf.features.key_sets import packed_keys
from sparkcf.io.expressions import column
from sparkcf.io.names import squeeze
from sparkcf.io.outputs.folder_output import FolderOutput
from sparkcf.io.outputs.ownership import SUMMARY
from sparkcf.io.outputs.replacement import OutputSummary, require_arrived
from sparkcf.live.bundle import CONTENTS, USERS, Bundle, BundledUsers
from sparkcf.live.paged_table import PAGE, USERS_PER_PAGE, PageIndex, write_pages
from sparkcf.live.recommender import Recommender
from sparkcf.ranking.request import Request
from sparkcf.scoring.core.block import LATE_EVENTS, LATE_RATINGS, LATE_USERS, STORED
from sparkcf.scoring.core.late_users import current_users
from sparkcf.scoring.core.request import within_search_budget
from sparkcf.scoring.ids import item_type
from sparkcf.scoring.job import ExecutorJob, Job
from sparkcf.scoring.output_gate import why_held_back
from sparkcf.scoring.recommend import sample_of_users
from sparkcf.scoring.rules import read_rules
from sparkcf.scoring.rules.columns import names_a_group
from sparkcf.scoring.rules.keys import users_columns
from sparkcf.scoring.rules.rule import DriverRules
from sparkcf.scoring.rules.variants import find_variants
from sparkcf.store.formats import user_rows
from sparkcf.store.manifest import time_trained

log = logging.getLogger(__name__)

TOP_K = 10  # of the lists that a new bundle is tried with
_TRIED_USERS = 200
_FOLDED_IN = (LATE_RATINGS, LATE_EVENTS, LATE_USERS)
_USERS_PER_BATCH = 20_000


class HeldBack(InputError):
    """The new bundle gives much shorter lists than the one that it would replace."""


def write_bundle(
    job: Job, of_users: Request, of_items: Request, rule_values: Mapping[str, Any], output: FolderOutput, force: bool
) -> None:
    """Replaces the output by a bundle, once that has been opened and has given lists."""
    rules = _read_rules(job, rule_values)
    features = job.on_executors.features
    mark = uuid.uuid4().hex
    with output.staged() as staged, tempfile.TemporaryDirectory(prefix="sparkcf-") as name:
        local = Path(name)
        with (local / USERS).open("wb") as file:
            file.write(mark.encode())
            tables = _write_tables(job, _tables_by_user(job, rules), staged / "parts", file)
        bundle = Bundle(
            manifest=job.manifest,
            bundled=time_trained(),
            pipeline=job.pipeline,
            item_type=item_type(job.manifest, job.scorer.item_ids),
            rules=rules.bound(job),
            features=features.value if features else None,
            variants=find_variants(job),
            of_users=within_search_budget(of_users, job.manifest, job.pipeline, partial(sample_of_users, job)),
            of_items=of_items,
            tables=tables,
            users_mark=mark,
            users_size=(local / USERS).stat().st_size,
        )
        bundle.write(local)

        summary = _tried(local, bundle)
        loss = None if force else why_held_back(output.summary(), summary, TOP_K)
        if loss:
            raise HeldBack(
                f"the new bundle was held back, and {output.target} is as it was. It was tried on the lists of some "
                f"users: {loss}. Check the rules. To replace it anyway, add --force."
            )
        for file_name in (CONTENTS, USERS):
            (staged / file_name).upload(local / file_name)
        (staged / SUMMARY).write(json.dumps(summary, indent=1).encode())


def _read_rules(job: Job, values: Mapping[str, Any]) -> DriverRules:
    """Returns the rules. One may be keyed by a store that no user has, since a request can bring it."""
    of_users = users_columns(job)

    def is_own_key(name: str) -> bool:
        return names_a_group(name) and squeeze(name) not in of_users

    rules = read_rules(job, values, None, DriverRules(is_own_key))
    for name in filter(is_own_key, (field.name for field in rules.key_fields.values())):
        log.warning(f'no user has a "{name}", so each request must give it in `attributes`. Or give it with --users.')
    return rules


def _tables_by_user(job: Job, rules: DriverRules) -> dict[str, DataFrame]:
    """Returns a block's tables. The late rows are folded into the stored ones now, and not at every request."""
    late = {name: frame for name, frame in job.late.items() if name in _FOLDED_IN}
    of_features = {name: frame for name, frame in job.late.items() if name not in _FOLDED_IN}
    stored = job.stored
    if late:
        shards = job.backend.shard({STORED: stored, **late}, job.manifest["data"]["shards"])
        blank_keys = packed_keys(pd.DataFrame("", [0], job.manifest["data"].get("key_columns", [])))[0]
        stored = shards.to_table(partial(_current_rows, job.on_executors, blank_keys), user_rows.SCHEMA)
    return {STORED: stored, **rules.frames, **of_features}


def _current_rows(job: ExecutorJob, blank_keys: bytes, shard: ShardTables) -> Iterator[pa.RecordBatch]:
    scorer = job.model.scorer
    users = current_users(shard.tables, scorer, job.schemas, None)
    stored = shard.tables.get(STORED)
    keys = pd.Series([*(stored["keys"].to_pylist() if stored else ()), blank_keys], dtype=object).to_numpy()
    stored_ids = stored["user"].to_numpy() if stored else users.ids[:0]
    keys = keys[Vocabulary(stored_ids).numbers(users.ids)]  # an unknown user's number picks the last
    for part in chunks(len(users), _USERS_PER_BATCH):
        yield user_rows.to_rows(users[part], scorer.task, keys[part])


def _write_tables(job: Job, frames: Mapping[str, DataFrame], scratch: Location, file: BinaryIO) -> dict[str, PageIndex]:
    """Appends each table's pages to the file. The driver holds one part of a table at a time."""
    users = job.manifest["data"]["users"]
    page_count = users // USERS_PER_PAGE + 1
    indexes = {}
    for name, frame in frames.items():
        parts = _by_page(frame, page_count, job.manifest["data"]["shards"])
        parts.write.option("maxRecordsPerFile", 0).option("parquet.enable.dictionary", "false").parquet(scratch.uri)
        require_arrived(scratch.parquet_rows(), users if name == STORED else frame.count(), scratch)
        index = write_pages(map(_read_part, scratch.data_files()), page_count, file)
        if index:
            indexes[name] = index
        scratch.delete()
    return indexes


def _by_page(frame: DataFrame, page_count: int, part_count: int) -> DataFrame:
    user = frame.columns[0]
    frame = frame.withColumn(user, column(user).cast("string"))
    page = F.crc32(F.coalesce(column(user), F.lit("")).cast("binary")) % page_count
    return frame.withColumn(PAGE, page).repartition(part_count, PAGE).sortWithinPartitions(PAGE, user)


def _read_part(file: Location) -> pa.Table:
    return pq.read_table(pa.BufferReader(file.read()))


def _tried(folder: Path, bundle: Bundle) -> OutputSummary:
    """Returns the summary of some users' lists, as the bundle's files give them."""
    recommender = Recommender(folder)
    users = list(islice(BundledUsers(folder, bundle, own_copy=False), _TRIED_USERS))
    rows = sum(len(recommender.recommend(user, top_k=TOP_K)) for user in users)
    if not rows:
        log.warning("the rules leave no item for any of the users that the bundle was tried on.")
    return OutputSummary(
        model=bundle.manifest["model"], version=recommender.version, command="bundle", rows=rows, lists_asked=len(users)
    )
