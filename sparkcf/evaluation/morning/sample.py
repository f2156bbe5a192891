"""Collecting the users of a morning report from both versions' files."""

from collections.abc import Iterable, Iterator
from functools import partial

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from sparkcf.dataset.dataset import row_count
from sparkcf.dataset.shop_features.snapshot import FeatureShards
from sparkcf.evaluation.morning.features import SampledFeatures
from sparkcf.evaluation.morning.measures import JUDGED_USERS, Sample, are_dated
from sparkcf.store.formats.user_rows import SCHEMA, has_time_after
from sparkcf.store.readback import users_of
from sparkcf.store.version import ModelVersion

_COMPARED_USERS = 200  # enough to know the share of the lists that changed within about three points
_SEARCHED_ROWS = 2_000_000  # users with new rows are looked for among those who hold about so many
# Some of the users with new rows have nothing to find, so more are collected than are judged.
_COLLECTED_USERS = _COMPARED_USERS + 2 * JUDGED_USERS
_DRAWS = 2**40


def collect_samples(
    previous: ModelVersion, new: ModelVersion, features: FeatureShards | None
) -> tuple[Sample, Sample, int]:
    """Returns each version's sample, and how many of the new one's first users were drawn whatever they did lately.

    The others have recent rows. Users are in the order of a hash, so any number of the first are a fair sample.
    """
    data = new.manifest["data"]
    compared_below = int(_DRAWS * min(1, _COMPARED_USERS / data["raters"]))
    searched_below = int(_DRAWS * min(1, _SEARCHED_ROWS / row_count(data, new.manifest["task"])))
    users = _with_draws(new.users).where(F.length("items") > 0)
    if are_dated(previous.scorer, new.scorer):
        searched = users.where(F.col("draw") < max(compared_below, searched_below))
        keep = partial(_compared_or_recent, compared_below, previous.scorer.clock.now)
        users = searched.mapInArrow(keep, f"{SCHEMA}, draw long")
    else:
        users = users.where(F.col("draw") < compared_below)
    new_rows = users.orderBy("draw").limit(_COLLECTED_USERS).collect()

    # One text, because `isin` calls the JVM for each value. The -1 matches no one, and keeps the list from being empty.
    draws = ", ".join(["-1", *(str(row.draw) for row in new_rows)])
    previous_rows = _with_draws(previous.users).where(f"draw in ({draws})").collect()
    new_users = users_of(new_rows, new.scorer)
    sampled = None if features is None else SampledFeatures.of(features, new_users)
    return (
        Sample(previous.pipeline, previous.manifest, users_of(previous_rows, previous.scorer), sampled),
        Sample(new.pipeline, new.manifest, new_users, sampled),
        sum(row.draw < compared_below for row in new_rows),
    )


def _with_draws(users: DataFrame) -> DataFrame:
    return users.withColumn("draw", F.pmod(F.xxhash64("user"), F.lit(_DRAWS)))


def _compared_or_recent(
    compared_below: int, since: float, batches: Iterable[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    for batch in batches:
        is_compared = batch["draw"].to_numpy() < compared_below
        yield batch.filter(pa.array(is_compared | has_time_after(batch, since)))
