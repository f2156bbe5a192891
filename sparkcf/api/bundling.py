"""The Spark job that writes a bundle. It reads and checks every table, so that the live side reads none."""

import json
import logging
import tempfile
import uuid
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.sql import functions as F

from sparkcf.backends.files import Location
from sparkcf.backends.shard_tables import ShardTables
from sparkcf.core.vocabulary import Vocabulary
from sparkcf.errors import InputError
from sparkcf.features.key_sets import packed_keys
from sparkcf.io.names import squeeze
from sparkcf.io.outputs.folder_output import FolderOutput
from sparkcf.io.outputs.ownership import SUMMARY
from sparkcf.io.outputs.replacement import OutputSummary, require_arrived
from sparkcf.io.table import TableOptions
from sparkcf.live.bundle import CONTENTS, LOWER_CASE_IDS, USERS, Bundle, BundledUsers
from sparkcf.live.paged_table import PAGES_SCHEMA, PageIndex, page_count, pages_of, write_pages
from sparkcf.live.recommender import Recommender
from sparkcf.live.spellings import ItemSpellings
from sparkcf.ranking.request import Request
from sparkcf.scoring.core.block import LATE_EVENTS, LATE_RATINGS, LATE_USERS, STORED, Block
from sparkcf.scoring.core.late_users import current_users
from sparkcf.scoring.core.request import within_search_budget
from sparkcf.scoring.ids import item_type
from sparkcf.scoring.job import ExecutorJob, Job
from sparkcf.scoring.output_gate import why_held_back
from sparkcf.scoring.recommend import sample_of_users
from sparkcf.scoring.rules import read_rules
from sparkcf.scoring.rules.columns import names_a_group
from sparkcf.scoring.rules.keys import combinations, users_columns
from sparkcf.scoring.rules.rule import DriverRules
from sparkcf.scoring.rules.variants import find_variants
from sparkcf.scoring.summary import ScoreCounter
from sparkcf.store.formats import user_rows
from sparkcf.store.manifest import time_trained
from sparkcf.store.version import BLOB_OPTIONS

log = logging.getLogger(__name__)

TOP_K = 10  # of the lists that a new bundle is tried with
_TRIED_USERS = 200
_FOLDED_IN = (LATE_RATINGS, LATE_EVENTS, LATE_USERS)
_PAGES_AT_A_TIME = 1000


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
            tables = _write_tables(job, rules, staged / "parts", file)
        bundle = Bundle(
            manifest=job.manifest,
            bundled=time_trained(),
            pipeline=job.pipeline,
            item_type=item_type(job.manifest, job.scorer.item_ids),
            item_spellings=ItemSpellings.of(job.scorer.item_ids),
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

        summary = _tried(local, bundle, _values_of_own_keys(rules))
        loss = None if force else why_held_back(output.summary(), summary, TOP_K)
        if loss:
            raise HeldBack(
                f"the new bundle was held back, and {output.target} is as it was. It was tried on the lists of some "
                f"users: {loss}. Check the rules. To replace it anyway, add --force (in Python, force=True)."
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


def _write_tables(job: Job, rules: DriverRules, scratch: Location, file: BinaryIO) -> dict[str, PageIndex]:
    """Appends the pages of every table that is by user. The executors make them, and the driver holds few at a time."""
    frames = dict(rules.frames)
    has_text_ids = job.manifest["data"]["narrowest_user_type"] == "string"
    if has_text_ids and not job.reader.options.get("users", TableOptions()).exact_ids:
        frames[LOWER_CASE_IDS] = job.known_ids.frame("user").dropna().select(F.lower("id").alias("lower"), "id")
    shards = job.shard(frames)
    count = page_count(job.manifest["data"]["users"], shards.count)
    blank_keys = None
    if job.late.keys() & _FOLDED_IN:
        blank_keys = packed_keys(pd.DataFrame("", [0], job.manifest["data"].get("key_columns", [])))[0]
    counter = ScoreCounter(job.backend)
    on_executors = replace(job.on_executors, counter=counter)
    pages = counter.reports.table(
        shards.to_table, partial(_pages_of_shard, on_executors, blank_keys, count), PAGES_SCHEMA
    )
    pages.write.options(**BLOB_OPTIONS).parquet(scratch.uri)
    require_arrived(scratch.parquet_rows(), counter.rows(), scratch)
    indexes = write_pages(_batches_in(scratch), count, file)
    scratch.delete()
    return indexes


def _pages_of_shard(
    job: ExecutorJob, blank_keys: bytes | None, count: int, shard: ShardTables
) -> Iterator[pa.RecordBatch]:
    """With `blank_keys`, the late rows are folded into the stored ones now, and not at every request."""
    tables = {name: table for name, table in shard.tables.items() if name not in _FOLDED_IN}
    if blank_keys is not None:
        tables[STORED] = _current_rows(job, shard.tables, blank_keys)
    pages = 0
    for name, table in tables.items():
        for batch in pages_of(name, table, count) if len(table) else ():
            pages += len(batch)
            yield batch
    if job.counter:
        job.counter.count(shard.index, pages)


def _current_rows(job: ExecutorJob, block: Block, blank_keys: bytes) -> pa.Table:
    scorer = job.model.scorer
    users = current_users(block, scorer, job.schemas, None)
    keys = np.array([blank_keys] * len(users), object)
    if STORED in block:
        rows = Vocabulary(users.ids).numbers(block[STORED]["user"].to_numpy())
        keys[rows] = block[STORED]["keys"].to_numpy()
    return pa.Table.from_batches([user_rows.to_rows(users, scorer.task, keys)])


def _batches_in(folder: Location) -> Iterator[pa.RecordBatch]:
    with tempfile.TemporaryDirectory(prefix="sparkcf-") as scratch:
        for number, part in enumerate(folder.data_files()):
            local = Path(scratch, str(number))
            part.download(local)
            with pq.ParquetFile(local) as reader:
                yield from reader.iter_batches(_PAGES_AT_A_TIME)
            local.unlink()


def _values_of_own_keys(rules: DriverRules) -> list[dict[str, str]]:
    """Returns attributes that requests might bring for the key columns that no user has."""
    own = [name for name, field in rules.key_fields.items() if rules.is_own_key(field.name)]
    tables = [replace(table, keys=table.keys.filter(own)) for table in rules.keyed]
    of_own_keys = replace(rules, keyed=[table for table in tables if len(table.keys.columns)])
    return combinations(of_own_keys).to_dict("records") or [{}]


def _tried(folder: Path, bundle: Bundle, attributes: list[dict[str, str]]) -> OutputSummary:
    """Returns the summary of some users' lists, as the bundle's files give them."""
    recommender = Recommender(folder)
    users = list(islice(BundledUsers(folder, bundle, own_copy=False), _TRIED_USERS))
    lists = [recommender.recommend(user, attributes=own, top_k=TOP_K) for user, own in zip(users, cycle(attributes))]
    rows = sum(map(len, lists))
    if not rows:
        log.warning("the rules leave no item for any of the users that the bundle was tried on.")
    return OutputSummary(
        model=bundle.manifest["model"], version=recommender.version, command="bundle", rows=rows, lists_asked=len(users)
    )
