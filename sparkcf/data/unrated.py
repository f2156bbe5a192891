"""Ratings that mean "met, but not rated", whose rows are events."""

from dataclasses import replace
from functools import reduce

import numpy as np
import pandas as pd
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from sparkcf.data import values
from sparkcf.data.columns import ColumnNames, column, select_events, select_ratings
from sparkcf.data.options import Table, TableOptions


def with_markers(table: Table, as_trained: list[str] | None) -> Table:
    """A table at scoring time has the training's markers, unless it names its own."""
    return (
        replace(table, options=replace(table.options, unrated=as_trained)) if table.options.unrated is None else table
    )


def rated_only(ratings: Table, names: ColumnNames) -> Table:
    return (
        replace(ratings, frame=ratings.frame.where(~_is_marked(ratings, names))) if ratings.options.unrated else ratings
    )


def set_apart(
    ratings: Table, events: Table | None, names: ColumnNames, event_names: ColumnNames
) -> tuple[Table, Table | None]:
    """The ratings without their marked rows, and the events with them."""
    if not ratings.options.unrated:
        return ratings, events
    marked, found = select_ratings(replace(ratings, frame=ratings.frame.where(_is_marked(ratings, names))), names)
    if marked.isEmpty():
        return ratings, events
    met = marked.drop("rating")
    if events is None:
        options = TableOptions(day_first=ratings.options.day_first, missing_ids=[], whole_ids=False)
        events = Table(met, "events", ratings.name, options, "its unrated rows", options_role=ratings.role)
    else:
        logged, own = select_events(events, event_names)
        met, found = _united([logged, met]), replace(own, time=own.time or found.time)
    spelt = {"kind" if meaning == "event" else meaning: name for meaning, name in found.named().items()}
    return rated_only(ratings, names), replace(events, frame=met.toDF(*(spelt[name] for name in met.columns)))


def _united(frames: list[DataFrame]) -> DataFrame:
    """As text where the two tables' types differ."""
    left, right = (dict(frame.dtypes) for frame in frames)
    texts = {name: F.col(name).cast("string") for name in left if right.get(name, left[name]) != left[name]}
    return reduce(lambda a, b: a.unionByName(b, allowMissingColumns=True), (each.withColumns(texts) for each in frames))


def _is_marked(ratings: Table, names: ColumnNames) -> Column:
    markers = pd.Series(ratings.options.unrated).str.lower()
    text = F.coalesce(F.lower(F.trim(column(names.require(ratings, "rating")).cast("string"))), F.lit(""))
    spelt = F.translate(text, ",\u2212", ".-")
    number = F.when(spelt.rlike(r"^[-+]?\d+(\.\d*)?(e[-+]?\d+)?$"), spelt.cast("double"))
    numbers = [float(each) for each in values.numbers(markers) if np.isfinite(each)]
    return text.isin(*markers) | F.coalesce(number.isin(numbers), F.lit(False))
