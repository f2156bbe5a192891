"""A table of lists from any system, as the metrics read it."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from sparkcf.backends.frames import collect
from sparkcf.backends.shard_tables import factorize
from sparkcf.core.users import Users
from sparkcf.core.vocabulary import UNKNOWN, Vocabulary
from sparkcf.dataset.columns.ids import id_values
from sparkcf.errors import InputError
from sparkcf.evaluation.metrics import Lister
from sparkcf.io.cells import parse_numbers
from sparkcf.io.expressions import column, number_column
from sparkcf.io.names import squeeze
from sparkcf.io.roles import SIDES, Side
from sparkcf.io.table import Table
from sparkcf.models.scorer import Scorer
from sparkcf.ranking.request import NO_LISTS, Lists, Request
from sparkcf.ranking.rules.rules import ItemSets
from sparkcf.ranking.top_k import ranks_within
from sparkcf.scoring.id_formats import warn_of_unknown_items
from sparkcf.scoring.job import Job

_COMPARED_ITEMS = 100_000
_ESCAPED = r"^'(?=\s*[=+\-@]|[\t\r])"


def list_rows(job: Job, table: Table) -> DataFrame:
    """Returns the columns user, item and rank."""
    rank = next((name for name in table.frame.columns if squeeze(name) in ("rank", "position")), None)
    if not rank:
        raise InputError(
            f'{table.name} (--lists) has no column "rank". Its columns are: {", ".join(table.frame.columns)}. '
            "Give a row for each user and item, with the best item at rank 1."
        )
    for side in SIDES:
        table = _without_apostrophes(job, table, side)
    job.require_like_ids(table)
    sides = [id_values(table, job.names, side).alias(side) for side in SIDES]
    rows = table.frame.select(*sides, number_column(table, rank).alias("rank")).dropna(subset=list(SIDES))
    items = collect(rows.select("item").distinct().limit(_COMPARED_ITEMS))
    if not items:
        raise InputError(f"{table.name} (--lists) is empty. Check the job that writes it.")
    warn_of_unknown_items(table.name, factorize(items["item"])[1], job.scorer.catalogue)
    return rows


def _without_apostrophes(job: Job, table: Table, side: Side) -> Table:
    """Removes the apostrophe that our CSV puts before a formula's sign, unless the history's id has it too."""
    name = job.names.require(table, side)
    ids = column(name)
    if dict(table.frame.dtypes)[name] != "string" or table.frame.where(ids.rlike(_ESCAPED)).isEmpty():
        return table
    known = job.known_ids.frame(side).where(F.col("id").rlike(_ESCAPED)).distinct().toDF("_known")
    plain = F.coalesce("_known", F.regexp_replace(ids, _ESCAPED, ""))
    frame = table.frame.join(known, ids == F.col("_known"), "left").withColumn(name, plain)
    return replace(table, frame=frame.drop("_known"))


def given_lister(scorer: Scorer, rows: pa.Table | None) -> Lister:
    """Returns a lister of the given rows, without an item's later places, or seen items unless repeats count."""
    if rows is None:
        return Lister(scorer, lambda users, request: NO_LISTS, scorer.item_ids)
    owners, user_ids = factorize(rows["user"])
    codes, named = factorize(rows["item"])
    item_ids = np.r_[scorer.item_ids, np.sort(named[scorer.catalogue.numbers(named) == UNKNOWN])]
    items = Vocabulary(item_ids).numbers(named)[codes]
    ranks = parse_numbers(rows["rank"], 'column "rank" of --lists')
    if np.isnan(ranks).any():
        raise InputError(
            f'a row of --lists for user "{user_ids[owners[np.isnan(ranks)][0]]}" has no rank. Give it one.'
        )

    def top_items(users: Users, request: Request) -> Lists:
        numbers = Vocabulary(users.ids).numbers(user_ids)[owners]
        lists = Lists(numbers, items, ranks, ranks).take(numbers != UNKNOWN)
        lists = lists.take(np.lexsort((lists.items, lists.ranks, lists.rows)))
        is_first = ~pd.Index(lists.rows * len(item_ids) + lists.items).duplicated()
        is_seen = ItemSets.per_query(users.history.pattern()).values(lists.rows, lists.items) != 0
        lists = lists.take(is_first & (request.include_seen | ~is_seen))
        lists = lists._replace(ranks=ranks_within(lists.rows))
        return lists.take(lists.ranks <= request.top_k)

    return Lister(scorer, top_items, item_ids)
