"""Judging lists from any system."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from sparkcf.api.training import checked_settings, reader_for, train_version
from sparkcf.backends.failures import step
from sparkcf.dataset.inputs import TRAINING_ROLES
from sparkcf.errors import InputError
from sparkcf.evaluation.list_comparison import compare_lists
from sparkcf.io.column_names import USUAL_NAMES, ColumnNames
from sparkcf.io.reader import TableLike, TableReader
from sparkcf.scoring.core.request import require_top_k
from sparkcf.scoring.job import Job


def evaluate_lists(
    lists: TableLike,
    test: TableLike,
    top_k: int = 10,
    *,
    ratings: TableLike | None = None,
    events: TableLike | None = None,
    users: TableLike | None = None,
    items: TableLike | None = None,
    tables: Mapping[str, Mapping[str, Any]] | None = None,
    **settings: Any,
) -> dict[str, Any]:
    """Returns what `sparkcf evaluate --lists` writes to metrics.json.

    `lists` is a table of user, item and rank, or several.
    `ratings` or `events` is the history. It takes the column names and the settings of `sparkcf.train`.
    """
    history = {"ratings": ratings, "events": events, "users": users, "items": items}
    names = ColumnNames(*(settings.pop(f"{meaning}_col", None) for meaning in USUAL_NAMES))
    return judge_lists(reader_for({**history, "test": test}, names, tables), lists, test, top_k, history, settings)


def judge_lists(
    reader: TableReader,
    lists: TableLike,
    test: TableLike,
    top_k: int,
    history: Mapping[str, TableLike | None],
    settings: Mapping[str, Any],
) -> dict[str, Any]:
    """Returns the lists' figures. It trains `trending` on the history, since a model holds all that metrics need."""
    require_top_k(top_k)
    if history["ratings"] is None and history["events"] is None:
        raise InputError("--lists needs the history that they were made from. Give it as --events or --ratings.")
    sources = dict.fromkeys(TRAINING_ROLES) | dict(history)
    grouped = checked_settings("trending", sources, {"validation": 0, **settings})
    of_history = replace(reader, names=replace(reader.names, value=None))  # only the test needs values
    with train_version("trending", of_history, sources, grouped) as version, step(reader.spark, "evaluate"):
        job = Job(version, reader)
        return compare_lists(
            job, job.reader.several(lists, "lists"), job.reader.read(test, "test"), job.request(top_k, None, {})
        )
