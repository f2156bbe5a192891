"""The Spark job that makes every user's list."""

from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from sparkcf.backends.frames import partition_number
from sparkcf.backends.shard_tables import ShardTables, joined
from sparkcf.core.users import Users
from sparkcf.ranking.request import Request
from sparkcf.scoring import ids
from sparkcf.scoring.core.block import FOR_USERS, STORED, Block
from sparkcf.scoring.core.request import within_search_budget
from sparkcf.scoring.core.user_lists import user_lists
from sparkcf.scoring.job import QUERIES_PER_BLOCK, ExecutorJob, Job
from sparkcf.scoring.rules.reserve import count_unmet
from sparkcf.scoring.rules.rule import DriverRules, ExecutorRules
from sparkcf.store.readback import users_of

_SCHEMA = "user string, item string, rank int, score double, prediction double, basis string, because string"
_SAMPLED_USERS = 64  # enough to show which items anyone rates highly


@dataclass(frozen=True)
class _Arguments:
    """What each executor needs to make lists."""

    job: ExecutorJob
    request: Request
    rules: ExecutorRules
    for_users: bool  # whether only some users were asked for
    explain: bool


def recommend(job: Job, request: Request, rules: DriverRules, explain: bool = False) -> DataFrame:
    """Returns user, item, rank, score, prediction and basis; and with `explain`, because."""
    request = within_search_budget(request, job.manifest, job.pipeline, partial(sample_of_users, job))
    arguments = _Arguments(job.on_executors, request, rules.on_executors(job), FOR_USERS in rules.frames, explain)
    if rules.frames or job.late:
        shards = job.shard(rules.frames)
        rows = job.table(shards.to_table, partial(_lists_of_shard, arguments), _SCHEMA)
    else:  # each stored row is all that its list needs, so nothing is shuffled
        rows = job.table(job.stored.mapInArrow, partial(_lists_of_stored, arguments), _SCHEMA)

    user = ids.user_column(job, rules.frames.get(FOR_USERS))
    columns = [user, ids.item_column(job), rows["rank"], rows["score"], rows["prediction"], rows["basis"]]
    if explain:
        columns.append(rows["because"].cast(ids.item_type(job.manifest, job.scorer.item_ids)))
    return rows.select(columns)


def sample_of_users(job: Job) -> Users:
    sample = job.stored.where("length(items) > 0").orderBy(F.xxhash64("user")).limit(_SAMPLED_USERS)
    return users_of(sample.collect(), job.scorer)


def _lists_of_stored(arguments: _Arguments, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    for number, table in enumerate(joined(batches, QUERIES_PER_BLOCK)):
        yield from _counted_lists(arguments, {STORED: table}, (partition_number(), number))


def _lists_of_shard(arguments: _Arguments, shard: ShardTables) -> Iterator[pa.RecordBatch]:
    if arguments.for_users and FOR_USERS not in shard.tables:
        return
    yield from _counted_lists(arguments, shard.tables, shard.index)


def _counted_lists(arguments: _Arguments, block: Block, block_key: Hashable) -> Iterator[pa.RecordBatch]:
    """Yields the core's lists, and reports them to the counter under a key that a retried task repeats."""
    model = arguments.job.model
    counter = arguments.job.counter
    batches = user_lists(model, block, arguments.request, arguments.rules.value, arguments.explain)
    for number, batch in enumerate(batches):
        if counter:
            counter.report(
                key=(block_key, number),
                user_ids=batch.user_ids,
                item_ids=batch.item_ids,
                items=batch.lists.items,
                catalogue=len(model.scorer.catalogue),
                basis=batch.basis,
                left_out=batch.users_without_list,
            )
        rows = batch.to_arrow()
        count_unmet(arguments.job, arguments.rules, (block_key, number), rows["item"], rows["rank"])
        yield rows
