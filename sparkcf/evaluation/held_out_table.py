"""A table of test ratings or events, read as the model's training data was."""

from pyspark.sql import functions as F

from sparkcf.core.task import EVENTS
from sparkcf.dataset.columns.interactions import InteractionTable, as_events, as_ratings
from sparkcf.dataset.columns.unrated import rated_only
from sparkcf.errors import InputError
from sparkcf.io.roles import SIDES, Side
from sparkcf.io.table import Table
from sparkcf.scoring.id_formats import respelt_error
from sparkcf.scoring.job import Job
from sparkcf.scoring.late_rows import as_trained
from sparkcf.scoring.respellings import respellings

# A real log has a few ids that differ only by case or by zeros, and so few cannot move a figure.
_RESPELT_SHARE = 0.01


def shaped_test(job: Job, test: Table) -> InteractionTable:
    """Returns the table with its columns found, and its ids checked against the model's."""
    if isinstance(test, InteractionTable):  # it was split from the training data, or has been here before
        return test
    has_events = job.manifest["data"].get("events") is not None
    if job.scorer.task is EVENTS or (has_events and not job.names.find(test, "rating")):
        shaped = as_events(as_trained(test, "events", job.manifest), job.names)
    else:
        shaped = rated_only(as_ratings(as_trained(test, "ratings", job.manifest), job.names))
    _require_named_values(job, test, shaped)
    job.require_like_ids(shaped)
    for side in SIDES:
        types = dict(shaped.frame.dtypes)[side], job.manifest["columns"][side]["type"]
        if "string" in types and not shaped.options.exact_ids:
            _require_few_respelt(job, shaped, side)
    return shaped


def _require_named_values(job: Job, test: Table, shaped: InteractionTable) -> None:
    """Refuses a test without the values that this call asks for. It may lack those that only training had."""
    if not job.given_names.value or shaped.names.value:
        return
    if shaped.names.rating:
        raise InputError(f"--value-col names a column of events, but {test.name} holds ratings. Leave it out.")
    job.names.require(test, "value")


def _require_few_respelt(job: Job, test: InteractionTable, side: Side) -> None:
    named = test.frame.select(F.col(side).cast("string").alias("id")).dropna().distinct()
    known = job.known_ids.frame(side)
    unknown = named.join(known, "id", "left_anti")
    if unknown.isEmpty():
        return
    pairs = respellings(unknown, known)
    if pairs.select("id").distinct().count() > _RESPELT_SHARE * named.count():
        first = pairs.orderBy("id", "known_id").head(1)[0]
        raise respelt_error(test, side, first["id"], first["known_id"])
