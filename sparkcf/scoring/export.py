"""A vector for each user and each item, as two tables."""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame

from sparkcf.backends.shard_tables import ShardTables
from sparkcf.core.arrays import Floats, Strings
from sparkcf.core.numerics.batches import chunks
from sparkcf.ranking.request import Request
from sparkcf.ranking.vectors import vectors_of
from sparkcf.scoring import ids
from sparkcf.scoring.job import ExecutorJob, Job

_USERS_PER_BATCH = 20_000


class Exported(NamedTuple):
    """Two tables, each of which has the id and `vector`."""

    users: DataFrame
    items: DataFrame


def export(job: Job, request: Request) -> Exported:
    of_users = partial(_of_users, job.on_executors, request)
    users = job.table(job.shard({}).to_table, of_users, "user string, vector array<float>")
    numbers = job.stored.sparkSession.range(len(job.scorer.catalogue))
    of_items = partial(_of_items, job.on_executors, request)
    items = job.table(numbers.mapInArrow, of_items, "item string, vector array<float>")
    return Exported(users.select(ids.user_column(job), "vector"), items.select(ids.item_column(job), "vector"))


def _of_users(job: ExecutorJob, request: Request, shard: ShardTables) -> Iterator[pa.RecordBatch]:
    users = job.users(shard.tables)
    vectors = vectors_of(job.pipeline, request)
    if job.counter:
        job.counter.count(shard.index, len(users), "users")
    for part in chunks(len(users), _USERS_PER_BATCH):
        yield _batch("user", users.ids[part], vectors.of_users(users[part]))


def _of_items(job: ExecutorJob, request: Request, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    vectors = vectors_of(job.pipeline, request)
    for numbers in (batch.column(0).to_numpy() for batch in batches if len(batch)):
        items = slice(numbers[0], numbers[-1] + 1)
        if job.counter:
            job.counter.count(int(numbers[0]), len(numbers), "items")
        yield _batch("item", job.pipeline.scorer.item_ids[items], vectors.of_items(items))


def _batch(name: str, texts: Strings, vectors: Floats) -> pa.RecordBatch:
    lists = pa.ListArray.from_arrays(np.arange(len(vectors) + 1, dtype=np.int32) * vectors.shape[1], vectors.ravel())
    return pa.record_batch([pa.array(texts, pa.string()), lists], [name, "vector"])
