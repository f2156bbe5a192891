"""The best users for given items, as a table."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
from pyspark.sql import DataFrame

from sparkcf.backends.frames import collect
from sparkcf.backends.shard_tables import ShardTables, factorize
from sparkcf.core.arrays import Ints
from sparkcf.core.batches import chunks
from sparkcf.core.limits import MOST_ITEMS
from sparkcf.core.vocabulary import UNKNOWN
from sparkcf.dataset.columns.ids import id_values
from sparkcf.errors import InputError
from sparkcf.io.reader import TableLike
from sparkcf.io.table import Table
from sparkcf.ranking.audience import best_users
from sparkcf.ranking.request import Request
from sparkcf.scoring import ids
from sparkcf.scoring.job import ExecutorJob, Job
from sparkcf.scoring.predict import basis_names
from sparkcf.scoring.rules import read_rules

_SCHEMA = "item string, user string, rank int, score double, prediction double, basis string"
_COLUMNS = _SCHEMA.replace(",", "").split()[::2]
_ROWS_PER_PIECE = 500_000


@dataclass(frozen=True)
class _Task:
    job: ExecutorJob
    items: Ints
    request: Request
    for_users: bool
    blocks: int


def wanted_items(job: Job, table: Table, skip_unknown: bool = False) -> Ints:
    frame = table.frame.select(id_values(table, job.names, "item").alias("item")).dropna().distinct()
    job.require_like_ids(table)
    named = collect(frame.limit(MOST_ITEMS + 1))
    texts = np.sort(factorize(named["item"])[1]) if named else np.zeros(0, object)
    unknown = texts[(numbers := job.scorer.catalogue.numbers(texts)) == UNKNOWN]
    if not len(texts) and not skip_unknown:
        raise InputError(f"{table.name} (--for-items) is empty. Check the job that writes it.")
    if len(unknown) and not skip_unknown:
        raise InputError(
            f'{table.name} names {len(unknown):,} items that the model does not know, such as "{unknown[0]}" (its own '
            f'look like "{job.scorer.item_ids[0]}"). Describe new items with --items, or take them out.'
        )
    return np.sort(numbers[numbers != UNKNOWN])


def audience(job: Job, items: Ints, request: Request, for_users: TableLike | None = None) -> DataFrame:
    """Each shard sends its best users for each item to that item's block."""
    frames = read_rules(job, for_users, {}).frames
    shards = job.shard(frames)
    task = _Task(job.on_executors, items, request, bool(frames), shards.count)
    rows = job.table(
        shards.map(partial(_candidates, task)).shuffle(_gathered).to_table, partial(_audiences, task), _SCHEMA
    )
    return rows.select(ids.item_column(job), ids.user_column(job, frames.get("for_users")), *rows.columns[2:])


def _candidates(task: _Task, shard: ShardTables) -> Iterable[tuple[int, pd.DataFrame]]:
    if task.for_users and "for_users" not in shard.tables:
        return
    pipeline, scorer = task.job.pipeline, task.job.pipeline.scorer
    users = task.job.users(shard.tables, factorize(shard.tables["for_users"]["user"])[1] if task.for_users else None)
    users = users[np.argsort(users.ids)]  # so that ties go to the same users in every shard count
    for part in chunks(len(task.items) * bool(len(users)), _ROWS_PER_PIECE // task.request.top_k):
        positions, rows, _, scores = best_users(pipeline, users, task.items[part], task.request)
        items = task.items[part][positions]
        predictions, basis = scorer.reported(scorer.predict(users, rows, items)), pipeline.basis(users, rows, items)
        columns = {"item": items, "user": users.ids[rows], "score": scores, "prediction": predictions, "basis": basis}
        yield from ((int(block), piece) for block, piece in pd.DataFrame(columns).groupby(items % task.blocks))


def _gathered(_: int, pieces: list[pd.DataFrame]) -> list[pd.DataFrame]:
    return pieces


def _audiences(task: _Task, pieces: list[pd.DataFrame]) -> Iterator[pa.RecordBatch]:
    if not pieces:
        return
    rows = pd.concat(pieces, ignore_index=True).sort_values(["item", "score", "user"], ascending=[True, False, True])
    rows = rows.assign(rank=rows.groupby("item").cumcount() + 1).groupby("item").head(task.request.top_k)
    item, user, rank, score, prediction, basis = (rows[name].to_numpy() for name in _COLUMNS)
    if task.job.counter:
        task.job.counter.count(int(item[0]), len(item))
    texts = [pa.array(each, pa.string()) for each in (task.job.pipeline.scorer.item_ids[item], user)]
    columns = [*texts, rank.astype(np.int32), score, prediction, basis_names(basis)]
    yield pa.record_batch(columns, _COLUMNS)
