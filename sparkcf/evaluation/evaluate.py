"""A model against a table of test ratings or events, computed on the executors."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeAlias, TypeVar

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame

from sparkcf.backends.shard_tables import ShardTables, factorize
from sparkcf.core.arrays import Floats, Strings
from sparkcf.core.metrics import NDCG
from sparkcf.core.progress import is_quiet
from sparkcf.core.scale import Scale
from sparkcf.core.users import Users
from sparkcf.dataset.cleaning.events import clean_events
from sparkcf.dataset.cleaning.ratings import clean_ratings
from sparkcf.dataset.cleaning.rows import CleanRows
from sparkcf.dataset.columns.interactions import InteractionTable
from sparkcf.dataset.inputs import later_event_rows, rating_rows
from sparkcf.errors import InputError
from sparkcf.evaluation.event_metrics import event_figures, event_outcomes
from sparkcf.evaluation.figures import Figures
from sparkcf.evaluation.given_lists import given_lister
from sparkcf.evaluation.held_out_table import shaped_test
from sparkcf.evaluation.metrics import Lister, figures, outcomes
from sparkcf.evaluation.shown import Shown
from sparkcf.io.table import Table
from sparkcf.ranking.request import Request
from sparkcf.scoring.job import ExecutorJob, Job

log = logging.getLogger(__name__)

# Fewer test ratings far outside the scale may be a long tail, or stray rows.
_ANOTHER_SCALE_SHARE = 0.05

T = TypeVar("T")
_Clean: TypeAlias = Callable[[pa.Table | None], CleanRows]
_Measure: TypeAlias = Callable[[Lister, Users, CleanRows, Request, list[int]], T]


@dataclass(frozen=True)
class Evaluation:
    by_group: dict[str, Floats]  # for each metric's key, its sums per group of users
    figures: Figures
    shown: Shown


def evaluate(
    job: Job, test: Table, request: Request, lists: DataFrame | None = None, among: DataFrame | None = None
) -> Evaluation:
    """Measures a model on every test row, repeats too. The lists are measured at the request's k, and at 10.

    They are the model's own, unless `lists` gives user, item and rank. `among` has the only users whose lists count.
    """
    test = shaped_test(job, test)
    given = {name: frame for name, frame in (("lists", lists), ("among", among)) if frame is not None}
    if not test.names.rating:
        return _on_events(job, test, request, given)
    frame, schema = rating_rows(test, "keep")
    if schema.day_first is None:
        schema = replace(schema, day_first=job.scorer.clock.day_first)
    sums, shown = _summed(job, test, frame, partial(clean_ratings, schema=schema), outcomes, request, given)
    metrics = figures(sums, shown.counts, job.scorer)
    rows = metrics.rows
    _require_same_scale(test, job.scorer.scale, rows, sums.outside_scale, sums.far_from_scale)
    if sums.in_training:
        _warn(f"{sums.in_training:,} of the {rows:,} test rows were in the training data, which flatters the errors.")
    if sums.dropped:
        _warn(f"{sums.dropped:,} rows of {test.name} lack a user, an item or a rating, and were left out.")
    return Evaluation(sums.by_group, metrics, shown)


def _on_events(job: Job, test: InteractionTable, request: Request, given: dict[str, DataFrame]) -> Evaluation:
    frame, schema = later_event_rows(test, job.manifest)
    schema = replace(schema, adds_copies_values=True)
    if schema.day_first is None:
        schema = replace(schema, day_first=job.scorer.clock.day_first)
    sums, shown = _summed(job, test, frame, partial(clean_events, schema=schema), event_outcomes, request, given)
    if sums.in_training:
        _warn(
            f"{sums.in_training:,} of the {sums.rows:,} test events were in the training data, so the figures do not "
            "show how the model does on what people do next."
        )
    if sums.judged is sums.newcomers:
        _warn(f"no user with a history has anything to find in {test.name}, so only newcomers are judged.")
    return Evaluation({NDCG.key: sums.judged.by_group}, event_figures(sums, shown.counts, job.scorer), shown)


def _summed(
    job: Job,
    test: Table,
    frame: DataFrame,
    clean: _Clean,
    measure: _Measure[T],
    request: Request,
    given: dict[str, DataFrame],
) -> tuple[T, Shown]:
    shards = job.shard({"test": frame} | given)
    sums, shown = shards.aggregate(partial(_sums, job.on_executors, clean, measure, set(given)), request)
    if sums is None:
        raise InputError(
            f"{test.name} is empty: it has no test {job.scorer.task.name}. Check the job that writes it, or the split."
        )
    return sums, shown


def _require_same_scale(test: Table, scale: Scale, rows: int, outside: int, far: int) -> None:
    """Refuses ratings on another scale. Only one with no levels can have a long tail of far ratings."""
    finding = f"{outside:,} of the {rows:,} ratings in {test.name} lie outside the model's scale, {scale}"
    if far > (0 if scale.discrete else _ANOTHER_SCALE_SHARE * rows):
        raise InputError(f"{finding}. Put the test ratings on that scale, or drop those rows.")
    if outside > _ANOTHER_SCALE_SHARE * rows:
        _warn(f"{finding}. Check that they are on the same one.")


def _sums(
    job: ExecutorJob, clean: _Clean, measure: _Measure[T], given: set[str], shard: ShardTables, request: Request
) -> tuple[T | None, Shown]:
    """Returns one shard's sums, and what its lists show. `given` names the frames that came beside the test."""
    test = clean(shard.tables.get("test"))
    pipeline = job.pipeline
    if test.time_fault and pipeline.scorer.clock.ordered:
        raise InputError(test.time_fault)
    if "lists" in given:
        lister = given_lister(pipeline.scorer, shard.tables.get("lists"))
        everyone = job.users(shard.tables, _user_ids(shard.tables.get("lists")))
    else:
        lister = Lister(pipeline.scorer, pipeline.top_items, pipeline.scorer.item_ids)
        everyone = job.users(shard.tables)
    if "among" in given:
        lister = lister._replace(judged_ids=_user_ids(shard.tables.get("among")))
    lists = lister.top_items(everyone, request)
    shown = Shown.of(lists, pipeline)
    if not len(test.user_ids):
        return None, shown
    users = job.users(shard.tables, test.user_ids)
    cutoffs = list(dict.fromkeys([request.top_k, 10]))
    if request.top_k == max(cutoffs):
        lister = lister.remembering(everyone, lists)
    return measure(lister, users, test, replace(request, top_k=max(cutoffs)), cutoffs), shown


def _user_ids(rows: pa.Table | None) -> Strings:
    return factorize(rows["user"])[1] if rows else np.array([], object)


def _warn(message: str) -> None:
    """Warns only once, when several sets of lists meet the same test."""
    if not is_quiet():
        log.warning(message)
