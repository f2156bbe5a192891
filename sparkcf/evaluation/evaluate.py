"""A model against a table of test ratings, computed on the executors."""

import logging
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from sparkcf.core.arrays import Ints
from sparkcf.core.scale import Scale
from sparkcf.data.inputs import rating_rows
from sparkcf.data.options import Table
from sparkcf.data.ratings import RatingSchema, clean_ratings
from sparkcf.engine.shard_tables import ShardTables
from sparkcf.errors import InputError
from sparkcf.evaluation.metrics import Outcomes, figures, outcomes
from sparkcf.ranking.request import Request
from sparkcf.scoring.job import ExecutorJob, Job

log = logging.getLogger(__name__)

# Fewer test ratings far outside the scale may be a long tail, or stray rows.
_ANOTHER_SCALE_SHARE = 0.05


@dataclass(frozen=True)
class Evaluation:
    sums: Outcomes
    figures: dict[str, Any]  # what metrics.json holds


def evaluate(job: Job, test: Table, request: Request) -> Evaluation:
    """Every test row counts, repeats too. The lists are measured at the request's k, and always at 10."""
    frame, schema = rating_rows(test, job.names, "keep")
    cutoffs = list(dict.fromkeys([request.top_k, 10]))
    sums, shown = job.shard({"test": frame}).aggregate(partial(_sums, job.on_executors), schema, request, cutoffs)
    if sums is None:
        raise InputError(f"{test.name} is empty: it has no test ratings. Check the job that writes it, or the split.")
    metrics = figures(sums, shown, job.scorer)
    rows = metrics["rows"]
    _require_same_scale(test, job.scorer.scale, rows, sums.outside_scale, sums.far_from_scale)
    if sums.in_training:
        log.warning(
            f"{sums.in_training:,} of the {rows:,} test rows were in the training data, which flatters the errors."
        )
    if sums.dropped:
        log.warning(f"{sums.dropped:,} rows of {test.name} lack a user, an item or a rating, and were left out.")
    return Evaluation(sums, metrics)


def _require_same_scale(test: Table, scale: Scale, rows: int, outside: int, far: int) -> None:
    finding = f"{outside:,} of the {rows:,} ratings in {test.name} lie outside the model's scale, {scale}"
    if far > _ANOTHER_SCALE_SHARE * rows:
        raise InputError(f"{finding}. Put the test ratings on that scale.")
    if far or outside > _ANOTHER_SCALE_SHARE * rows:
        log.warning(f"{finding}. Check that they are on the same one.")


def _sums(
    job: ExecutorJob, shard: ShardTables, schema: RatingSchema, request: Request, cutoffs: list[int]
) -> tuple[Outcomes | None, Ints]:
    """The second is how many of everyone's lists hold each item."""
    test, recommender = clean_ratings(shard.tables.get("test"), schema), job.recommender
    listed = recommender.top_items(job.users(shard.tables), request).items
    shown = np.bincount(listed, minlength=len(recommender.scorer.catalogue))
    if not len(test.user_ids):
        return None, shown
    users = job.users(shard.tables, test.user_ids)
    return outcomes(recommender, users, test, replace(request, top_k=max(cutoffs)), cutoffs), shown
