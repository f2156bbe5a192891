"""The best users for given items, as a table."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
from pyspark.sql import DataFrame

from sparkcf.backends.backend import Shards
from sparkcf.backends.shard_tables import ShardTables
from sparkcf.core.arrays import Floats, Ints
from sparkcf.core.limits import MOST_AUDIENCE_ROWS, MOST_ITEMS
from sparkcf.core.users import Users, stacked
from sparkcf.core.vocabulary import UNKNOWN
from sparkcf.dataset.columns.ids import id_values
from sparkcf.errors import InputError
from sparkcf.io.table import Table
from sparkcf.ranking.audiences.allotment import UserLimits, allot
from sparkcf.ranking.audiences.best_users import active_users, activities, best_users, score_floors
from sparkcf.ranking.request import Request
from sparkcf.ranking.rules.rules import ItemSets
from sparkcf.scoring import ids
from sparkcf.scoring.core.block import FOR_USERS, wanted_users
from sparkcf.scoring.core.user_lists import basis_names
from sparkcf.scoring.id_formats import distinct_ids
from sparkcf.scoring.job import ExecutorJob, Job
from sparkcf.scoring.rules.rule import DriverRules, ExecutorRules

_SCHEMA = "item string, user string, rank int, score double, prediction double, basis string"
_COLUMNS = ["item", "user", "rank", "score", "prediction", "basis"]
_ACTIVE_PER_LEADER = 10  # of the active users, the leading tenth sets the scores that the others must beat
_DEPTH_FACTOR = 4  # how many times more candidates an audience gets than it needs, or than it had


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
    """Returns the sorted numbers of the items that the table names."""
    frame = table.frame.select(id_values(table, job.names, "item"))
    job.require_like_ids(table)
    texts = np.sort(distinct_ids(frame, MOST_ITEMS + 1))
    numbers = job.scorer.catalogue.numbers(texts)
    unknown = texts[numbers == UNKNOWN]
    if not len(texts) and not skip_unknown:
        raise InputError(f"{table.name} (--for-items) is empty. Check the job that writes it.")
    if len(unknown) and not skip_unknown:
        raise InputError(
            f'{table.name} names {len(unknown):,} items that the model does not know, such as "{unknown[0]}" (its own '
            f'look like "{job.scorer.item_ids[0]}"). Describe new items with --items, or take them out.'
        )
    return np.sort(numbers[numbers != UNKNOWN])


def audience(job: Job, items: Ints, request: Request, rules: DriverRules, max_per_user: int | None = None) -> DataFrame:
    """Returns item, user, rank, score, prediction and basis, for the best users of each item."""
    shards = job.shard(rules.frames)
    limits = UserLimits(max_per_user, rules.caps, rules.max_repeats)
    may_bar_active_users = bool(rules.keyed or rules.per_user)
    is_exact = request.exact or may_bar_active_users or len(items) <= job.pipeline.searched_items
    for_users = FOR_USERS in rules.frames
    job.expect_lists(lambda: len(items))
    task = _Task(job.on_executors, items, request, rules.on_executors(job), for_users, shards.count, is_exact)
    if all(each is None for each in limits) or not len(items):
        rows = job.table(_best(shards, task).to_table, partial(_audiences, task), _SCHEMA)
    else:
        pairs = job.reader.read(_allotted(shards, task, limits, job.manifest["data"]["users"]), "pairs").frame
        rows = job.table(pairs.mapInArrow, partial(_of_allotted, task), _SCHEMA)
    return rows.select(ids.item_column(job), ids.user_column(job, rules.frames.get(FOR_USERS)), *rows.columns[2:])


def _best(shards: Shards[ShardTables], task: _Task) -> Shards[pd.DataFrame]:
    """Returns blocks of items with their best users. Each shard sends its own best to the item's block."""
    active_from = 0.0
    floors = None
    if not task.is_exact:
        count = active_users(task.request.top_k)
        highest = shards.reduce(partial(_highest, count), partial(_highest_activities, task, count))
        if len(highest) == count:
            active_from = float(highest[0])
            floors = _floors(shards, task, float(highest[-count // _ACTIVE_PER_LEADER]))
    return shards.map(partial(_candidates, task, active_from), floors).shuffle(partial(_leading, task.request.top_k))


def _floors(shards: Shards[ShardTables], task: _Task, leading_from: float) -> Floats:
    """Returns the scores that the most active users alone would fill the audiences with. Few others beat those."""
    leaders = stacked(shards.aggregate(partial(_leaders, task, leading_from)))
    floors = np.empty(len(task.items), np.float32)
    for block, of_block in shards.aggregate(partial(_floors_of_block, task), leaders).items():
        floors[block :: task.blocks] = of_block
    return floors


def _leaders(task: _Task, leading_from: float, shard: ShardTables) -> list[Users]:
    users = _users(task, shard)
    if not users:
        return []
    leading = np.flatnonzero(activities(users, task.job.pipeline.scorer) >= leading_from)
    return [users[leading[: active_users(task.request.top_k) // _ACTIVE_PER_LEADER]]]  # any number may be tied


def _floors_of_block(task: _Task, shard: ShardTables, leaders: Users) -> dict[int, Floats]:
    items = task.items[shard.index :: task.blocks]
    if not len(items):
        return {}
    pipeline = task.job.pipeline
    rules = task.rules.value.of_users(leaders.ids, {}, pipeline.scorer.catalogue)  # none of them is by user or group
    return {shard.index: score_floors(pipeline, leaders, items, task.request, rules)}


def _users(task: _Task, shard: ShardTables) -> Users | None:
    if task.for_users and FOR_USERS not in shard.tables:
        return None
    return task.job.users(shard.tables, wanted_users(shard.tables))


def _highest(count: int, *values: Floats) -> Floats:
    return np.sort(np.concatenate(values))[-count:]


def _highest_activities(task: _Task, count: int, shard: ShardTables) -> Floats:
    users = _users(task, shard)
    if not users:
        return np.zeros(0)
    return _highest(count, activities(users, task.job.pipeline.scorer))


def _candidates(
    task: _Task, active_from: float, shard: ShardTables, floors: Floats | None
) -> Iterable[tuple[int, pd.DataFrame]]:
    """Yields the shard's best users for each item, with the number of the item's block."""
    users = _users(task, shard)
    if not users or not len(task.items):
        return
    pipeline = task.job.pipeline
    scorer = pipeline.scorer
    users = users[np.argsort(users.ids)]  # so that ties go to the same users in every shard count
    rules = task.rules.value.of_users(users.ids, shard.tables, scorer.catalogue)
    had = ItemSets.per_query(users.history.pattern())
    for positions, rows, _, scores in best_users(pipeline, users, task.items, task.request, rules, active_from, floors):
        items = task.items[positions]
        predictions = scorer.reported(scorer.predict(users, rows, items))
        basis = pipeline.basis(users, rows, items)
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
    """Returns the audiences that keep to each user's limits.

    An item whose candidates ran out before its audience was full gets more of them, and the pass starts again.
    """
    top_k = task.request.top_k
    found = pd.DataFrame(columns=[*_COLUMNS, "is_repeat"])
    depth = _DEPTH_FACTOR * top_k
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
            depths[task.items] = depth
            may_have_more = found["item"].value_counts().reindex(depths.index) == depths
            is_short = taken["item"].value_counts().reindex(depths.index, fill_value=0) < top_k
            task = replace(task, items=depths.index[may_have_more & is_short].to_numpy())
            depth *= _DEPTH_FACTOR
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
    items = pairs["item"].to_numpy()
    users = pairs["user"].to_numpy()
    if task.job.counter:
        task.job.counter.count((int(items[0]), users[0]), len(items))
    columns = {
        "item": pa.array(task.job.pipeline.scorer.item_ids[items], pa.string()),
        "user": pa.array(users, pa.string()),
        "rank": pairs["rank"].to_numpy(np.int32),
        "score": pairs["score"].to_numpy(),
        "prediction": pairs["prediction"].to_numpy(),
        "basis": basis_names(pairs["basis"].to_numpy()),
    }
    yield pa.RecordBatch.from_pydict(columns)
