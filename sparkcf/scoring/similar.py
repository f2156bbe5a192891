"""The Spark jobs whose lists have no user: those of product pages, and an anonymous visitor's."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from sparkcf.backends.backend import Shared
from sparkcf.core.arrays import Ints
from sparkcf.ranking.request import Request
from sparkcf.scoring import ids
from sparkcf.scoring.core.item_lists import ALIKE, ANONYMOUS, TOGETHER, Variants, item_lists
from sparkcf.scoring.core.request import query_batches
from sparkcf.scoring.job import ExecutorJob, Job
from sparkcf.scoring.rules.keys import combinations
from sparkcf.scoring.rules.reserve import count_unmet
from sparkcf.scoring.rules.rule import DriverRules, ExecutorRules
from sparkcf.scoring.rules.variants import find_variants

RELATIONS = (ALIKE, TOGETHER)


@dataclass(frozen=True)
class _Task:
    job: ExecutorJob
    request: Request
    rules: ExecutorRules
    keys: pd.DataFrame  # the values of the key columns, each row of which gets lists of its own
    relation: str
    items: Shared[Ints] | None  # whose pages are wanted, if not all
    variants: Shared[Variants] | None


def similar(job: Job, request: Request, rules: DriverRules, relation: str, items: Ints | None = None) -> DataFrame:
    """Returns the rules' key columns, item, similar_item, rank and score, for the pages of these items or of all."""
    keys, rows = _lists(job, request, rules, relation, items)
    column = job.manifest["columns"]["item"]
    id_type = ids.item_type(job.manifest, job.scorer.item_ids)
    other = ids.restored("similar", {**column, "name": "similar_item"}, id_type)
    return rows.select(*keys, ids.restored("item", column, id_type), other, "rank", "score")


def for_anonymous(job: Job, request: Request, rules: DriverRules) -> DataFrame:
    """Returns the rules' key columns, item, rank and score, for a visitor of whom nothing else is known."""
    keys, rows = _lists(job, request, rules, ANONYMOUS, np.zeros(1, int))
    return rows.withColumn("item", F.col("similar")).select(*keys, ids.item_column(job), "rank", "score")


def _lists(
    job: Job, request: Request, rules: DriverRules, relation: str, items: Ints | None
) -> tuple[list[Column], DataFrame]:
    """Returns the key columns to select, and a list for each page with each combination of key values."""
    keys = combinations(rules)
    queries = len(job.scorer.item_ids if items is None else items) * len(keys)
    shared_items = None if items is None else job.backend.share(items)
    job.expect_lists(lambda: queries)
    variants = find_variants(job) if relation == ALIKE else None
    shared_variants = job.backend.share(variants) if variants else None
    task = _Task(job.on_executors, request, rules.on_executors(job), keys, relation, shared_items, shared_variants)

    key_schema = "".join(f"key_{place} string, " for place in range(len(keys.columns)))
    schema = key_schema + "item string, similar string, rank int, score double"
    rows = job.table(job.stored.sparkSession.range(queries).mapInArrow, partial(_of_queries, task), schema)
    key_columns = [ids.as_given(f"key_{place}", rules.key_fields[name]) for place, name in enumerate(keys.columns)]
    return key_columns, rows


def _of_queries(task: _Task, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Yields the lists for batches of numbers, each of which stands for an item and a row of the keys."""
    rules = task.rules.value
    variants = task.variants.value if task.variants else None
    for batch in batches:
        numbers = batch.column(0).to_numpy()
        for part in query_batches(len(numbers), task.request):
            pages, key_rows = np.divmod(numbers[part], len(task.keys))
            items = task.items.value[pages] if task.items else pages
            keys = task.keys.iloc[key_rows]
            lists = item_lists(task.job.model, items, keys, task.relation, task.request, rules, variants)
            if task.job.counter:
                task.job.counter.count(int(numbers[part.start]), len(lists))
            count_unmet(task.job, task.rules, int(numbers[part.start]), lists["similar"], lists["rank"])
            yield lists
