"""Ratings that mean "seen, but not rated", whose rows are events."""

from dataclasses import replace

import numpy as np
import pandas as pd
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from sparkcf.dataset.columns.interactions import InteractionTable
from sparkcf.dataset.columns.roles import Roles
from sparkcf.io import values
from sparkcf.io.roles import TableRole
from sparkcf.io.table import TableOptions


def rated_only(ratings: InteractionTable) -> InteractionTable:
    return ratings.where(~_is_marked(ratings)) if ratings.options.unrated else ratings


def set_apart(
    ratings: InteractionTable, events: InteractionTable | None
) -> tuple[InteractionTable, InteractionTable | None]:
    """Returns the ratings without their marked rows, and the events with them."""
    if not ratings.options.unrated:
        return ratings, events
    seen = ratings.frame.where(_is_marked(ratings)).drop("rating")
    if seen.isEmpty():
        return ratings, events
    if events is None:
        options = TableOptions(day_first=ratings.options.day_first, missing_ids=[], whole_ids=False, item_separator="")
        events = replace(ratings, frame=seen, role=TableRole.EVENTS, options=options, how="its unrated rows")
        events = replace(events, roles=Roles(replace(ratings.names, rating=None)), options_role=ratings.role)
    else:
        names = replace(events.names, time=events.names.time or ratings.names.time)
        events = replace(events, frame=_united([events.frame, seen]), roles=replace(events.roles, names=names))
    return rated_only(ratings), events


def _united(frames: list[DataFrame]) -> DataFrame:
    """Returns the rows of both frames, as text in the columns where their types differ."""
    left = dict(frames[0].dtypes)
    right = dict(frames[1].dtypes)
    for name in left:
        if right.get(name, left[name]) != left[name]:
            frames = [each.withColumn(name, F.col(name).cast("string")) for each in frames]
    return frames[0].unionByName(frames[1], allowMissingColumns=True)


def _is_marked(ratings: InteractionTable) -> Column:
    markers = pd.Series(ratings.options.unrated).str.lower()
    text = F.coalesce(F.lower(F.trim(F.col("rating").cast("string"))), F.lit(""))
    spelt = F.translate(text, ",\u2212", ".-")
    number = F.when(spelt.rlike(r"^[-+]?\d+(\.\d*)?(e[-+]?\d+)?$"), spelt.cast("double"))
    numbers = [float(each) for each in values.numbers(markers) if np.isfinite(each)]
    return text.isin(*markers) | F.coalesce(number.isin(numbers), F.lit(False))
