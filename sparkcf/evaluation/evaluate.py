"""A model against a table of test ratings, computed on the executors."""

import logging
from dataclasses import replace
from functools import partial
from typing import Any

from sparkcf.data.inputs import rating_rows
from sparkcf.data.options import Table
from sparkcf.data.ratings import RatingRules, clean_ratings
from sparkcf.data.scale import Scale
from sparkcf.engine.parcels import Parcel
from sparkcf.errors import InputError
from sparkcf.evaluation.metrics import shard_sums, shown_counts
from sparkcf.scoring.job import Job, Reader
from sparkcf.scoring.ranking import Request

log = logging.getLogger(__name__)

# Fewer test ratings far outside the scale may be a long tail, or stray rows.
_ANOTHER_SCALE_SHARE = 0.05


def metric_sums(job: Job, test: Table, request: Request) -> dict[str, Any]:
    """Every test row counts, repeats too. The lists are measured at the request's k, and always at 10."""
    frame, rules = rating_rows(test, job.names, "keep")
    cutoffs = list(dict.fromkeys([request.top_k, 10]))
    sums = job.route({"test": frame}).total(
        partial(_sums, job.reader), rules, replace(request, top_k=max(cutoffs)), cutoffs
    )
    if "by_group" not in sums:
        raise InputError(f"{test.name} is empty: it has no test ratings. Check the job that writes it, or the split.")
    rows = int(sums["by_group"][0].sum())
    _require_same_scale(test, job.scorer.scale, rows, *sums["off_scale"])
    if sums["in_training"]:
        log.warning(
            f"{sums['in_training']:,} of the {rows:,} test rows were in the training data, which flatters the errors."
        )
    if sums["dropped"]:
        log.warning(f"{sums['dropped']:,} rows of {test.name} lack a user, an item or a rating, and were left out.")
    return sums


def _require_same_scale(test: Table, scale: Scale, rows: int, outside: int, far: int) -> None:
    finding = f"{outside:,} of the {rows:,} ratings in {test.name} lie outside the model's scale, {scale}"
    if far > _ANOTHER_SCALE_SHARE * rows:
        raise InputError(f"{finding}. Put the test ratings on that scale.")
    if far or outside > _ANOTHER_SCALE_SHARE * rows:
        log.warning(f"{finding}. Check that they are on the same one.")


def _sums(reader: Reader, parcel: Parcel, rules: RatingRules, request: Request, cutoffs: list[int]) -> dict[str, Any]:
    test, scorer = clean_ratings(parcel.tables.get("test"), rules), reader.scorer
    sums = {"shown": shown_counts(scorer, reader.users(parcel.tables), replace(request, top_k=cutoffs[0]))}
    if not len(test.values):
        return sums
    return sums | shard_sums(scorer, reader.users(parcel.tables, test.user_ids), test, request, cutoffs)
