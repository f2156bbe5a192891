"""The best users for given items, as a table."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
from pyspark.sql import DataFrame

from sparkcf.backends.backend import Shards
from sparkcf.backends.frames import collect
from sparkcf.backends.shard_tables import ShardTables, factorize
from sparkcf.core.arrays import Floats, Ints
from sparkcf.core.limits import MOST_AUDIENCE_ROWS, MOST_ITEMS
from sparkcf.core.users import Users
from sparkcf.core.vocabulary import UNKNOWN
from sparkcf.dataset.columns.ids import id_values
from sparkcf.errors import InputError
from sparkcf.io.table import Table
from sparkcf.ranking.audiences.allotment import UserLimits, allot
from sparkcf.ranking.audiences.best_users import active_users, activities, best_users
from sparkcf.ranking.request import Request
from sparkcf.ranking.rules.rules import ItemSets
from sparkcf.scoring import ids
from sparkcf.scoring.job import ExecutorJob, Job
from sparkcf.scoring.predict import basis_names
from sparkcf.scoring.rules.binding import ExecutorRules
from sparkcf.scoring.rules.rule import ListRules

_SCHEMA = "item string, user string, rank int, score double, prediction double, basis string"
_COLUMNS = _SCHEMA.replace(",", "").split()[::2]


@dataclass(frozen=True)
class _Task:
    job: ExecutorJob
    items: Ints
    request: Request
    rules: ExecutorRules
    for_users: bool
    blocks: int
    is_exact: bool  # whether every user is scored for every item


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


def audience(job: Job, items: Ints, request: Request, rules: ListRules, max_per_user: int | None = None) -> DataFrame:
    """Each shard sends its best users for each item to that item's block."""
    shards, limits = job.shard(rules.frames), UserLimits(max_per_user, rules.caps, rules.max_repeats)
    is_exact = bool(request.exact or rules.keyed or rules.per_user)  # such rules might bar all the active users
    is_exact = is_exact or len(items) <= job.pipeline.searched_items
    for_users = "for_users" in rules.frames
    job.expect_lists(lambda: len(items))
    task = _Task(job.on_executors, items, request, rules.on_executors(job), for_users, shards.count, is_exact)
    if all(each is None for each in limits) or not len(items):
        rows = job.table(_best(shards, task).to_table, partial(_audiences, task), _SCHEMA)
    else:
        pairs = job.reader.read(_allotted(shards, task, limits, job.manifest["data"]["users"]), "pairs").frame
        rows = job.table(pairs.mapInArrow, partial(_of_allotted, task), _SCHEMA)
    return rows.select(ids.item_column(job), ids.user_column(job, rules.frames.get("for_users")), *rows.columns[2:])


def _best(shards: Shards[ShardTables], task: _Task) -> Shards[pd.DataFrame]:
    active_from, count = 0.0, active_users(task.request.top_k)
    if not task.is_exact:
        highest = shards.reduce(partial(_highest, count), partial(_highest_activities, task, count))
        active_from = float(highest[0]) if len(highest) == count else 0.0
    return shards.map(partial(_candidates, task, active_from)).shuffle(partial(_leading, task.request.top_k))


def _users(task: _Task, shard: ShardTables) -> Users | None:
    if task.for_users and "for_users" not in shard.tables:
        return None
    return task.job.users(shard.tables, factorize(shard.tables["for_users"]["user"])[1] if task.for_users else None)


def _highest(count: int, *values: Floats) -> Floats:
    return np.sort(np.concatenate(values))[-count:]


def _highest_activities(task: _Task, count: int, shard: ShardTables) -> Floats:
    return _highest(
        count, activities(users, task.job.pipeline.scorer) if (users := _users(task, shard)) else np.zeros(0)
    )


def _candidates(task: _Task, active_from: float, shard: ShardTables) -> Iterable[tuple[int, pd.DataFrame]]:
    if not (users := _users(task, shard)) or not len(task.items):
        return
    pipeline, scorer = task.job.pipeline, task.job.pipeline.scorer
    users = users[np.argsort(users.ids)]  # so that ties go to the same users in every shard count
    rules, had = (
        task.rules.of_users(users.ids, shard.tables, scorer.catalogue),
        ItemSets.per_query(users.history.pattern()),
    )
    for positions, rows, _, scores in best_users(pipeline, users, task.items, task.request, rules, active_from):
        items = task.items[positions]
        predictions, basis = scorer.reported(scorer.predict(users, rows, items)), pipeline.basis(users, rows, items)
        columns = {"item": items, "user": users.ids[rows], "score": scores, "prediction": predictions, "basis": basis}
        pairs = pd.DataFrame(columns | {"is_repeat": had.values(rows, items) != 0})
        yield from ((int(block), piece) for block, piece in pairs.groupby(items % task.blocks))


def _leading(top_k: int, _: int, pieces: list[pd.DataFrame]) -> pd.DataFrame:
    if not pieces:
        return pd.DataFrame()
    return _ranked(pd.concat(pieces, ignore_index=True)).query(f"rank <= {top_k}").sort_values(["item", "rank"])


def _ranked(pairs: pd.DataFrame) -> pd.DataFrame:
    pairs = pairs.sort_values(["score", "item", "user"], ascending=[False, True, True])
    return pairs.assign(rank=pairs.groupby("item").cumcount() + 1)


def _allotted(shards: Shards[ShardTables], task: _Task, limits: UserLimits, users: int) -> pd.DataFrame:
    """An item whose candidates ran out before its audience was full gets more of them, and the pass starts again."""
    top_k, found, depth = task.request.top_k, pd.DataFrame(columns=[*_COLUMNS, "is_repeat"]), 4 * task.request.top_k
    depths = pd.Series(0, task.items)
    with shards.cached() as kept:
        while len(task.items):
            if len(found) + len(task.items) * min(depth, users) > MOST_AUDIENCE_ROWS:
                raise InputError(
                    f"sharing the users among these audiences takes over {MOST_AUDIENCE_ROWS:,} candidates, which is "
                    "the limit. Give fewer items, a lower --top-k, or a higher --max-per-user."
                )
            deeper = _best(kept, replace(task, request=replace(task.request, top_k=depth))).aggregate(_as_list)
            parts = [each for each in (found[~found["item"].isin(task.items)], *deeper) if len(each)]
            found = _ranked(pd.concat(parts, ignore_index=True)) if parts else found
            taken = found[allot(found, limits, top_k)]
            sizes, searched = taken["item"].value_counts(), found["item"].value_counts()
            depths[task.items] = depth
            short = (searched.reindex(depths.index) == depths) & (sizes.reindex(depths.index, fill_value=0) < top_k)
            task, depth = replace(task, items=depths.index[short].to_numpy()), 4 * depth
    return _ranked(taken)[_COLUMNS].astype(
        {"item": int, "user": "string", "score": float, "prediction": float, "basis": int}
    )


def _as_list(pairs: pd.DataFrame) -> list[pd.DataFrame]:
    return [pairs]


def _of_allotted(task: _Task, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    for batch in batches:
        yield from _audiences(task, batch.to_pandas())


def _audiences(task: _Task, pairs: pd.DataFrame) -> Iterator[pa.RecordBatch]:
    if pairs.empty:
        return
    item, user, rank, score, prediction, basis = (pairs[name].to_numpy() for name in _COLUMNS)
    if task.job.counter:
        task.job.counter.count((int(item[0]), user[0]), len(item))
    texts = [pa.array(each, pa.string()) for each in (task.job.pipeline.scorer.item_ids[item], user)]
    yield pa.record_batch([*texts, rank.astype(np.int32), score, prediction, basis_names(basis)], _COLUMNS)
