"""Every user's top items, as a table."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from sparkcf.backends.frames import partition_number
from sparkcf.backends.shard_tables import ShardTables, factorize, joined
from sparkcf.core.limits import MOST_TOP_K
from sparkcf.core.numerics.batches import chunks
from sparkcf.core.numerics.compiled import compiling
from sparkcf.core.rank_by import RankBy
from sparkcf.core.vocabulary import UNKNOWN
from sparkcf.errors import InputError
from sparkcf.models.registry import entry
from sparkcf.ranking.rankers.rating import best_rated_items
from sparkcf.ranking.reasons import reasons
from sparkcf.ranking.request import Request
from sparkcf.scoring import ids
from sparkcf.scoring.job import ExecutorJob, Job
from sparkcf.scoring.predict import basis_names
from sparkcf.scoring.rules.binding import ExecutorRules
from sparkcf.scoring.rules.rule import ListRules
from sparkcf.store.readback import users_of

_COLUMNS = {
    "user": "string",
    "item": "string",
    "rank": "int",
    "score": "double",
    "prediction": "double",
    "basis": "string",
    "because": "string",
}
_SCHEMA = ", ".join(map(" ".join, _COLUMNS.items()))
ROWS_PER_BATCH = 200_000
_SAMPLED_USERS = 64


@dataclass(frozen=True)
class _Task:
    job: ExecutorJob
    request: Request
    rules: ExecutorRules
    for_users: bool
    explain: bool


def require_top_k(top_k: int) -> None:
    if not isinstance(top_k, int | np.integer) or not 1 <= top_k <= MOST_TOP_K:
        raise InputError(f"--top-k is {top_k!r}, but must be a whole number from 1 to {MOST_TOP_K:,}.")


def recommend(job: Job, request: Request, rules: ListRules, explain: bool = False) -> DataFrame:
    frames, has_factors = rules.frames, entry(job.manifest["model"]).needs_evidence  # the baselines stay exact
    is_large = len(job.scorer.catalogue) > job.pipeline.searched_items
    if request.rank_by is RankBy.RATING and is_large and has_factors and not request.exact:
        sample = job.stored.where("length(items) > 0").orderBy(F.xxhash64("user")).limit(_SAMPLED_USERS)
        request = replace(
            request,
            searched=best_rated_items(job.scorer, users_of(sample.collect(), job.scorer), job.pipeline.searched_items),
        )
    task = _Task(job.on_executors, request, rules.on_executors(job), "for_users" in frames, explain)
    if frames or job.late:
        rows = job.table(job.shard(frames).to_table, partial(_lists_of_shard, task), _SCHEMA)
    else:  # each stored row is all that its list needs, so nothing is shuffled
        rows = job.table(job.stored.mapInArrow, partial(_lists_of_stored, task), _SCHEMA)
    user = ids.user_column(job, frames.get("for_users"))
    columns = [user, ids.item_column(job), *map(F.col, ("rank", "score", "prediction", "basis"))]
    if explain:
        columns.append(rows["because"].cast(ids.item_type(job.manifest, job.scorer.item_ids)))
    return rows.select(columns)


def _lists_of_stored(task: _Task, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    for number, table in enumerate(joined(batches, 50_000)):
        yield from _lists({"stored": table}, (partition_number(), number), task)


def _lists_of_shard(task: _Task, shard: ShardTables) -> Iterator[pa.RecordBatch]:
    return _lists(shard.tables, (shard.index,), task)


def _lists(tables: dict[str, pa.Table], key: tuple[int, ...], task: _Task) -> Iterator[pa.RecordBatch]:
    if task.for_users and "for_users" not in tables:
        return
    pipeline, scorer = task.job.pipeline, task.job.pipeline.scorer
    everyone = task.job.users(tables, factorize(tables["for_users"]["user"])[1] if "for_users" in tables else None)
    rules = task.rules.of_users(everyone.ids, tables, scorer.catalogue)
    for part in chunks(len(everyone), max(1, ROWS_PER_BATCH // task.request.top_k)):
        users = everyone[part]
        lists = pipeline.top_items(users, task.request, rules[part])
        user_ids, item_ids = users.ids[lists.rows], scorer.item_ids[lists.items]
        basis, left_out = pipeline.basis(users, lists.rows, lists.items), len(users) - int((lists.ranks == 1).sum())
        if counter := task.job.counter:
            counter.report(
                (*key, part.start), user_ids, item_ids, lists.items, len(scorer.catalogue), basis, None, left_out
            )
        with compiling(len(users) >= task.request.compiled_from):
            predictions = scorer.reported(scorer.predict(users, lists.rows, lists.items))
        texts, because = (
            [pa.array(each, pa.string()) for each in (user_ids, item_ids)],
            pa.nulls(len(predictions), pa.string()),
        )
        if task.explain:
            causes = reasons(pipeline, users, lists, task.request, rules[part])
            because = pa.array(scorer.item_ids[causes], pa.string(), mask=causes == UNKNOWN)
        yield pa.record_batch(
            [*texts, lists.ranks.astype(np.int32), lists.scores, predictions, basis_names(basis), because],
            list(_COLUMNS),
        )
