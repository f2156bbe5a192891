"""The Spark job that says what to add to each of some baskets."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from sparkcf.backends.shard_tables import ShardTables, joined
from sparkcf.dataset.columns.ids import id_values
from sparkcf.errors import InputError
from sparkcf.io.expressions import as_text
from sparkcf.io.names import squeeze
from sparkcf.io.table import Table
from sparkcf.ranking.request import Request
from sparkcf.scoring import ids
from sparkcf.scoring.core.block import BASKETS, Block
from sparkcf.scoring.core.cart_lists import cart_lists
from sparkcf.scoring.id_formats import distinct_ids, in_known_case, warn_of_unknown_items
from sparkcf.scoring.job import QUERIES_PER_BLOCK, ExecutorJob, Job
from sparkcf.scoring.rules import read_rules
from sparkcf.scoring.rules.columns import names_a_group
from sparkcf.scoring.rules.keys import users_columns
from sparkcf.scoring.rules.reserve import count_unmet
from sparkcf.scoring.rules.rule import DriverRules, ExecutorRules

_SCHEMA = "basket string, item string, rank int, score double"
_COMPARED_ITEMS = 100_000  # enough to show that most are unknown


@dataclass(frozen=True)
class _Task:
    job: ExecutorJob
    request: Request
    rules: ExecutorRules
    explain: bool


def complete(
    job: Job, table: Table, request: Request, rule_values: Mapping[str, Any], explain: bool = False
) -> DataFrame:
    """Returns basket, item, rank, score and perhaps because, for the baskets in the table."""
    table = in_known_case(table, job.names.require(table, "item"), job.scorer.item_ids)
    job.require_like_ids(table)
    basket_field = table.frame.schema[job.names.require(table, "basket")]
    has_users = bool(job.names.find(table, "user"))
    item_ids = distinct_ids(table.frame.select(id_values(table, job.names, "item")), _COMPARED_ITEMS)
    warn_of_unknown_items(table.name, item_ids, job.scorer.catalogue)
    rules = _read_rules(job, table, rule_values, has_users)
    baskets = _row_per_basket(job, table, rules.key_columns, has_users)
    job.expect_lists(baskets.count)

    task = _Task(job.on_executors, request, rules.on_executors(job), explain)
    schema = f"{_SCHEMA}, because string" if explain else _SCHEMA
    if has_users:
        shards = job.shard({**rules.frames, BASKETS: baskets})
        rows = job.table(shards.to_table, partial(_of_shard, task), schema)
    else:
        rows = job.table(baskets.mapInArrow, partial(_of_guests, task), schema)
    columns = [ids.as_given("basket", basket_field), ids.item_column(job), rows["rank"], rows["score"]]
    if explain:
        columns.append(rows["because"].cast(ids.item_type(job.manifest, job.scorer.item_ids)))
    return rows.select(*columns)


def _read_rules(job: Job, table: Table, values: Mapping[str, Any], has_users: bool) -> DriverRules:
    """Returns the rules, which may be keyed by a column of the baskets' own, such as a guest's store."""
    own_columns = {squeeze(name) for name in table.frame.columns}
    of_users = users_columns(job)

    def is_own_key(name: str) -> bool:
        return squeeze(name) in own_columns and (squeeze(name) in of_users or names_a_group(name))

    rules = read_rules(job, values, None, DriverRules(is_own_key, has_users, table.frame))
    lacking = [name for name in rules.key_columns if name not in own_columns]
    if lacking and not has_users and not table.frame.isEmpty():
        raise InputError(
            f'a rule is keyed by "{lacking[0]}", so {table.name} needs that column, or each basket\'s user.'
        )
    return rules


def _row_per_basket(job: Job, table: Table, key_columns: list[str], has_users: bool) -> DataFrame:
    """Returns the baskets as a block holds them, after a first column that sends each to its user's shard."""
    basket = as_text(table.frame.schema[job.names.require(table, "basket")])
    user = id_values(table, job.names, "user") if has_users else F.lit(None)
    item = id_values(table, job.names, "item")
    fields = {squeeze(field.name): field for field in table.frame.schema}
    keys = [F.max(as_text(fields[name])).alias(f"key_{name}") for name in key_columns if name in fields]
    baskets = table.frame.groupBy(basket.alias("basket")).agg(
        F.max(user.cast("string")).alias("user"), F.collect_set(item.cast("string")).alias("items"), *keys
    )
    return baskets.where("basket != ''").select(F.coalesce("user", "basket").alias("shard_key"), "*")


def _of_shard(task: _Task, shard: ShardTables) -> Iterator[pa.RecordBatch]:
    return _counted_lists(task, shard.tables)


def _of_guests(task: _Task, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    for table in joined(batches, QUERIES_PER_BLOCK):
        yield from _counted_lists(task, {BASKETS: table})


def _counted_lists(task: _Task, block: Block) -> Iterator[pa.RecordBatch]:
    for batch in cart_lists(task.job.model, block, task.request, task.rules.value, task.explain):
        if task.job.counter and len(batch):
            first_basket = batch["basket"][0].as_py()
            task.job.counter.count(first_basket, len(batch))
            count_unmet(task.job, task.rules, first_basket, batch["item"], batch["rank"])
        yield batch
