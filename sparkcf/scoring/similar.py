"""Lists that have no user: those of a product page, and an anonymous visitor's."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from sparkcf.backends.backend import Shared
from sparkcf.core.interactions import Interactions
from sparkcf.core.numerics.batches import chunks
from sparkcf.features.key_sets import value_hashes
from sparkcf.ranking.request import Request
from sparkcf.scoring import ids
from sparkcf.scoring.job import ExecutorJob, Job
from sparkcf.scoring.recommend import ROWS_PER_BATCH
from sparkcf.scoring.rules.binding import ExecutorRules
from sparkcf.scoring.rules.keys import combinations
from sparkcf.scoring.rules.rule import ListRules
from sparkcf.scoring.rules.variants import Variants, find_variants

RELATIONS = ("alike", "together")
_ANONYMOUS = "anonymous"


@dataclass(frozen=True)
class _Task:
    job: ExecutorJob
    request: Request
    rules: ExecutorRules
    keys: pd.DataFrame  # the values of the key columns, each row of which gets lists of its own
    relation: str
    variants: Shared[Variants] | None


def similar(job: Job, request: Request, rules: ListRules, relation: str) -> DataFrame:
    keys, rows = _table(job, request, rules, relation, len(job.scorer.item_ids))
    column, needed = job.manifest["columns"]["item"], ids.item_type(job.manifest, job.scorer.item_ids)
    other = ids.restored("similar", {**column, "name": "similar_item"}, needed)
    return rows.select(*keys, ids.restored("item", column, needed), other, "rank", "score")


def for_anonymous(job: Job, request: Request, rules: ListRules) -> DataFrame:
    keys, rows = _table(job, request, rules, _ANONYMOUS, 1)
    return rows.withColumn("item", F.col("similar")).select(*keys, ids.item_column(job), "rank", "score")


def _table(job: Job, request: Request, rules: ListRules, relation: str, items: int) -> tuple[list[Column], DataFrame]:
    keys, fields = combinations(rules)
    job.expect_lists(lambda: items * len(keys))
    variants = find_variants(job) if relation == "alike" else None
    shared_variants = job.backend.share(variants) if variants else None
    task = _Task(job.on_executors, request, rules.on_executors(job), keys, relation, shared_variants)
    schema = (
        "".join(f"key_{place} string, " for place in range(keys.shape[1]))
        + "item string, similar string, rank int, score double"
    )
    rows = job.table(job.stored.sparkSession.range(items * len(keys)).mapInArrow, partial(_lists, task), schema)
    return [ids.as_given(f"key_{place}", fields[name]) for place, name in enumerate(keys.columns)], rows


def _lists(task: _Task, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    pipeline, scorer, request = task.job.pipeline, task.job.pipeline.scorer, task.request
    nobody = scorer.with_states(scorer.blank_user())
    for batch in batches:
        for part in chunks(len(batch), max(1, ROWS_PER_BATCH // request.top_k)):
            items, groups = np.divmod(queries := batch.column(0).to_numpy()[part], len(task.keys))
            users = nobody[np.zeros(len(items), int)]
            values = {name: value_hashes(cells.iloc[groups]) for name, cells in task.keys.items()}
            rules = task.rules.of(users.ids, values, {}, scorer.catalogue)
            if task.relation != _ANONYMOUS:
                rules = replace(rules, page_items=items)
            if task.variants:
                rules = rules.denying(task.variants.value.of(items))
            if task.relation == _ANONYMOUS:
                lists = pipeline.top_items(users, request, rules)
            elif task.relation == "together":
                lists = pipeline.completions(users, Interactions.one_each(items, len(scorer.catalogue)), request, rules)
            else:
                lists = pipeline.alternatives_to(items, request, rules)
            if task.job.counter:
                task.job.counter.count(int(queries[0]), len(lists.rows))
            texts = [
                *task.keys.to_numpy(object)[groups[lists.rows]].T,
                scorer.item_ids[items[lists.rows]],
                scorer.item_ids[lists.items],
            ]
            names = [*(f"key_{place}" for place in range(task.keys.shape[1])), "item", "similar", "rank", "score"]
            columns = [
                *(pa.array(each, pa.string()) for each in texts),
                lists.ranks.astype(np.int32),
                lists.scores.astype(np.float64),
            ]
            yield pa.record_batch(columns, names)
