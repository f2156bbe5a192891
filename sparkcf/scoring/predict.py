"""A prediction for each row of a table of pairs."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from sparkcf.backends.shard_tables import ShardTables, factorize
from sparkcf.core.arrays import Floats
from sparkcf.core.numerics.batches import chunks
from sparkcf.dataset.columns.ids import id_values
from sparkcf.errors import InputError
from sparkcf.io.cells import TableSchema, parse_times
from sparkcf.io.expressions import column, time_column
from sparkcf.io.table import Table
from sparkcf.models.drift import Drift
from sparkcf.scoring.core.user_lists import basis_names
from sparkcf.scoring.job import ExecutorJob, Job

_PAIRS_PER_BATCH = 500_000
_ADDED = "prediction double, basis string, probabilities array<double>"


def predict(job: Job, pairs: Table, probabilities: bool) -> DataFrame:
    """Returns every row and column of the pairs, with prediction, basis and perhaps probabilities."""
    if probabilities and not job.scorer.has_distribution():
        raise InputError(f"--probabilities needs an RBM, and this model is {job.manifest['model']}. Leave it out.")
    keys = {side: F.coalesce(id_values(pairs, job.names, side).cast("string"), F.lit("")) for side in ("user", "item")}
    job.require_like_ids(pairs)
    added = ["prediction", "basis"]
    if probabilities:
        added.append("probabilities")
    taken = [name for name in pairs.frame.columns if name.lower() in added]
    if taken:
        raise InputError(f'{pairs.name} already has a column "{taken[0]}", which the output needs. Rename it.')
    time = job.names.find(pairs, "time") if isinstance(job.scorer.predictor, Drift) else None
    if time:
        keys["time"] = F.coalesce(time_column(pairs, time).cast("string"), F.lit(""))
    day_first = pairs.options.day_first
    cells = TableSchema(pairs.name, pairs.role, job.scorer.clock.day_first if day_first is None else day_first)

    schema = ", ".join([*(f"_sparkcf_{key} string" for key in keys), _ADDED])
    shards = job.shard({"pairs": pairs.frame.select([each.alias(key) for key, each in keys.items()])})
    scored = job.table(shards.to_table, partial(_predictions, job.on_executors, probabilities, cells), schema)
    levels = F.array(*(F.lit(float(f"{level:.7g}")) for level in job.scorer.scale.levels))
    scored = scored.withColumn("probabilities", F.map_from_arrays(levels, "probabilities"))
    # A join, so that the pairs' other columns never pass through Python, whatever their types.
    joined = pairs.frame.join(scored, [each == F.col(f"_sparkcf_{key}") for key, each in keys.items()], "inner")
    return joined.select(*map(column, pairs.frame.columns), *added)


def _predictions(
    job: ExecutorJob, probabilities: bool, cells: TableSchema, shard: ShardTables
) -> Iterator[pa.RecordBatch]:
    """Yields a row for each distinct pair in the shard."""
    if "pairs" not in shard.tables:
        return
    keys = shard.tables["pairs"].column_names
    distinct = shard.tables["pairs"].group_by(keys, use_threads=False).aggregate([([], "count_all")]).sort_by("user")
    user_codes, user_ids = factorize(distinct["user"])
    item_codes, item_ids = factorize(distinct["item"])
    scorer = job.pipeline.scorer
    users = job.users(shard.tables, user_ids)
    item_numbers = scorer.catalogue.numbers(item_ids)
    all_times = None
    if "time" in keys:
        all_times, _ = parse_times(pc.if_else(pc.equal(distinct["time"], ""), None, distinct["time"]), cells)
    for number, part in enumerate(chunks(len(distinct), _PAIRS_PER_BATCH)):
        pairs = distinct[part]
        rows = user_codes[part]
        items = item_numbers[item_codes[part]]
        times = None if all_times is None else all_times[part]
        basis = scorer.basis(users, rows, items)
        distribution = scorer.distribution(users, rows, items, times) if probabilities else None
        if job.counter:
            job.counter.report(
                key=(shard.index, number),
                user_ids=user_ids[rows],
                item_ids=item_ids[item_codes[part]],
                items=items,
                catalogue=len(scorer.catalogue),
                basis=basis,
                rows=pairs["count_all"].to_numpy(),
            )
        columns = {f"_sparkcf_{key}": pairs[key].cast(pa.string()).combine_chunks() for key in keys}
        columns["prediction"] = scorer.reported(scorer.predict(users, rows, items, times))
        columns["basis"] = basis_names(basis)
        columns["probabilities"] = _as_lists(distribution, len(rows))
        yield pa.RecordBatch.from_pydict(columns)


def _as_lists(distribution: Floats | None, pairs: int) -> pa.Array:
    if distribution is None:
        return pa.nulls(pairs, pa.list_(pa.float64()))
    offsets = np.arange(pairs + 1, dtype=np.int32) * distribution.shape[1]
    return pa.ListArray.from_arrays(offsets, distribution.astype(np.float64).ravel())
