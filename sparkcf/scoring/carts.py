"""What to add to each of some baskets, as a table."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from sparkcf.backends.frames import collect
from sparkcf.backends.shard_tables import ShardTables, factorize, joined
from sparkcf.core.interactions import Interactions
from sparkcf.core.numerics.batches import chunks
from sparkcf.core.vocabulary import UNKNOWN
from sparkcf.dataset.columns.ids import id_values
from sparkcf.errors import InputError
from sparkcf.features.key_sets import value_hashes
from sparkcf.features.keys import NO_VALUE
from sparkcf.io.column_names import squeeze
from sparkcf.io.expressions import as_text
from sparkcf.io.table import Table
from sparkcf.ranking.request import Request
from sparkcf.scoring import ids
from sparkcf.scoring.id_formats import in_known_case, warn_of_unknown_items
from sparkcf.scoring.job import ExecutorJob, Job
from sparkcf.scoring.recommend import ROWS_PER_BATCH
from sparkcf.scoring.rules import read_rules
from sparkcf.scoring.rules.binding import ExecutorRules
from sparkcf.scoring.rules.columns import names_a_group
from sparkcf.scoring.rules.keyed_table import replaced
from sparkcf.scoring.rules.keys import users_columns
from sparkcf.scoring.rules.rule import ListRules

_SCHEMA = "basket string, item string, rank int, score double"
_COMPARED_ITEMS = 100_000


@dataclass(frozen=True)
class _Task:
    job: ExecutorJob
    request: Request
    rules: ExecutorRules


def complete(job: Job, table: Table, request: Request, rule_values: Mapping[str, Any]) -> DataFrame:
    """A key column of the baskets' own, such as a guest's store, goes before the user's."""
    table = in_known_case(table, job.names.require(table, "item"), job.scorer.item_ids)
    job.require_like_ids(table)
    basket, user = table.frame.schema[job.names.require(table, "basket")], job.names.find(table, "user")
    fields, known = {squeeze(each.name): each for each in table.frame.schema}, users_columns(job)
    users, items = id_values(table, job.names, "user") if user else F.lit(None), id_values(table, job.names, "item")
    if named := collect(table.frame.select(items.alias("item")).dropna().distinct().limit(_COMPARED_ITEMS)):
        warn_of_unknown_items(table.name, factorize(named["item"])[1], job.scorer.catalogue)
    rules = ListRules(
        lambda name: squeeze(name) in fields and (squeeze(name) in known or names_a_group(name)),
        bool(user),
        table.frame,
    )
    read_rules(job, rule_values, None, rules)
    lacking = [name for name in rules.key_columns if name not in fields]
    if lacking and not user and not table.frame.isEmpty():
        raise InputError(
            f'a rule is keyed by "{lacking[0]}", so {table.name} needs that column, or each basket\'s user.'
        )
    keys = [F.max(as_text(fields[name])).alias(f"key_{name}") for name in rules.key_columns if name in fields]
    baskets = table.frame.groupBy(as_text(basket).alias("basket")).agg(
        F.max(users.cast("string")).alias("user"), F.collect_set(items.cast("string")).alias("items"), *keys
    )
    baskets = baskets.where("basket != ''").select(F.coalesce("user", "basket").alias("shard_key"), "*")
    job.expect_lists(baskets.count)
    task = _Task(job.on_executors, request, rules.on_executors(job))
    if user:
        rows = job.table(job.shard({**rules.frames, "baskets": baskets}).to_table, partial(_of_shard, task), _SCHEMA)
    else:
        rows = job.table(baskets.mapInArrow, partial(_of_guests, task), _SCHEMA)
    return rows.select(ids.as_given("basket", basket), ids.item_column(job), "rank", "score")


def _of_shard(task: _Task, shard: ShardTables) -> Iterator[pa.RecordBatch]:
    return _lists(task, shard.tables) if "baskets" in shard.tables else iter(())


def _of_guests(task: _Task, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    for table in joined(batches, 50_000):
        yield from _lists(task, {"baskets": table})


def _lists(task: _Task, tables: dict[str, pa.Table]) -> Iterator[pa.RecordBatch]:
    pipeline, table, catalogue = task.job.pipeline, tables["baskets"], task.job.pipeline.scorer.catalogue
    (owners, user_ids), (codes, named) = factorize(table["user"]), factorize(pc.list_flatten(table["items"]))
    rows = np.repeat(np.arange(len(table)), pc.list_value_length(table["items"]).to_numpy())
    known = (items := catalogue.numbers(named)[codes]) != UNKNOWN
    unrated = {"ratings": np.full(known.sum(), np.nan, np.float32)}
    baskets = Interactions.ordered(rows[known], items[known], (len(table), len(catalogue)), unrated)
    values = task.rules.user_values(user_ids[owners], tables)
    for name in (name for name in values if f"key_{name}" in table.column_names):
        own = value_hashes(table[f"key_{name}"].to_pandas())
        is_blank = own.to_numpy()[: len(table)] == NO_VALUE
        values[name] = replaced(values[name], own, np.where(is_blank, UNKNOWN, np.arange(len(table))))
    rules, users = task.rules.of(user_ids[owners], values, tables, catalogue), task.job.users(tables, user_ids)
    for part in chunks(len(table), max(1, ROWS_PER_BATCH // task.request.top_k)):
        lists = pipeline.completions(users[owners[part]], baskets[part], task.request, rules[part])
        if task.job.counter:
            task.job.counter.count(table["basket"][part.start].as_py(), len(lists.rows))
        texts = (
            table["basket"].take(lists.rows + part.start).combine_chunks(),
            pa.array(catalogue.ids[lists.items], pa.string()),
        )
        yield pa.record_batch([*texts, lists.ranks.astype(np.int32), lists.scores], ["basket", "item", "rank", "score"])
