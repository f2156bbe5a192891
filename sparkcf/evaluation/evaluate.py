"""A model against a table of test ratings, computed on the executors."""

import logging
from dataclasses import replace
from typing import Any

from sparkcf.data.inputs import rating_rows
from sparkcf.data.options import Table
from sparkcf.data.ratings import RatingRules, clean_ratings
from sparkcf.engine.parcels import Parcel
from sparkcf.errors import InputError
from sparkcf.evaluation.metrics import shard_sums
from sparkcf.scoring.job import Job, Reader
from sparkcf.scoring.ranking import Request

log = logging.getLogger(__name__)


def metric_sums(job: Job, test: Table, request: Request) -> dict[str, Any]:
    """Every test row counts, repeats too. The lists are measured at the request's k, and always at 10."""
    frame, rules = rating_rows(test, job.names, "keep")
    cutoffs = list(dict.fromkeys([request.top_k, 10]))
    sums = job.route({"test": frame}).total(_sums, job.reader, rules, replace(request, top_k=max(cutoffs)), cutoffs)
    if not sums:
        raise InputError(f"{test.name} is empty: it has no test ratings. Check the job that writes it, or the split.")
    rows = int(sums["by_group"][0].sum())
    if sums["in_training"]:
        log.warning(
            f"{sums['in_training']:,} of the {rows:,} test rows were in the training data, which flatters the errors."
        )
    if sums["dropped"]:
        log.warning(f"{sums['dropped']:,} rows of {test.name} lack a user, an item or a rating, and were left out.")
    return sums


def _sums(parcel: Parcel, reader: Reader, rules: RatingRules, request: Request, cutoffs: list[int]) -> dict[str, Any]:
    test = clean_ratings(parcel.tables.get("test"), rules)
    if not len(test.values):
        return {}
    return shard_sums(reader.scorer, reader.users(parcel.tables, test.user_ids), test, request, cutoffs)
