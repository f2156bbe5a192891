"""A prediction for each row of a table of pairs."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from sparkcf.backends.shard_tables import ShardTables, factorize
from sparkcf.core.arrays import Ints
from sparkcf.core.numerics.batches import chunks
from sparkcf.dataset.columns.ids import id_values
from sparkcf.errors import InputError
from sparkcf.io.cells import TableSchema, parse_times
from sparkcf.io.expressions import column, time_column
from sparkcf.io.roles import SIDES
from sparkcf.io.table import Table
from sparkcf.models.drift import Drift
from sparkcf.models.scorer import BASES
from sparkcf.scoring.job import ExecutorJob, Job

_PAIRS_PER_BATCH = 500_000
_ADDED = "prediction double, basis string, probabilities array<double>"


def predict(job: Job, pairs: Table, probabilities: bool) -> DataFrame:
    if probabilities and not job.scorer.has_distribution():
        raise InputError(f"--probabilities needs an RBM, and this model is {job.manifest['model']}. Leave it out.")
    user, item = (F.coalesce(id_values(pairs, job.names, meaning).cast("string"), F.lit("")) for meaning in SIDES)
    job.require_like_ids(pairs)
    added = ["prediction", "basis", *(["probabilities"] if probabilities else [])]
    if taken := [name for name in pairs.frame.columns if name.lower() in added]:
        raise InputError(f'{pairs.name} already has a column "{taken[0]}", which the output needs. Rename it.')
    keys, day_first = {"user": user, "item": item}, pairs.options.day_first
    if isinstance(job.scorer.predictor, Drift) and (name := job.names.find(pairs, "time")):
        keys["time"] = F.coalesce(time_column(pairs, name).cast("string"), F.lit(""))
    cells = TableSchema(pairs.name, pairs.role, job.scorer.clock.day_first if day_first is None else day_first)
    schema = ", ".join([*(f"_sparkcf_{key} string" for key in keys), _ADDED])
    shards = job.shard({"pairs": pairs.frame.select([each.alias(key) for key, each in keys.items()])})
    scored = job.table(shards.to_table, partial(_predictions, job.on_executors, probabilities, cells), schema)
    levels = F.array(*(F.lit(float(f"{level:.7g}")) for level in job.scorer.scale.levels))
    scored = scored.withColumn("probabilities", F.map_from_arrays(levels, "probabilities"))
    # A join, so that the pairs' other columns never pass through Python, whatever their types.
    joined = pairs.frame.join(scored, [each == F.col(f"_sparkcf_{key}") for key, each in keys.items()], "inner")
    return joined.select(*map(column, pairs.frame.columns), *added)


def basis_names(basis: Ints) -> pa.Array:
    return pa.array(BASES).take(pa.array(basis))


def _predictions(
    job: ExecutorJob, probabilities: bool, cells: TableSchema, shard: ShardTables
) -> Iterator[pa.RecordBatch]:
    if "pairs" not in shard.tables:
        return
    keys = shard.tables["pairs"].column_names
    distinct = shard.tables["pairs"].group_by(keys, use_threads=False).aggregate([([], "count_all")]).sort_by("user")
    (all_rows, user_ids), (all_codes, item_ids) = (factorize(distinct[side]) for side in SIDES)
    scorer, users = job.pipeline.scorer, job.users(shard.tables, user_ids)
    catalogued, all_times = scorer.catalogue.numbers(item_ids), None
    if "time" in keys:
        all_times = parse_times(pc.if_else(pc.equal(distinct["time"], ""), None, distinct["time"]), cells)[0]
    for number, part in enumerate(chunks(len(distinct), _PAIRS_PER_BATCH)):
        rows, codes, times = all_rows[part], all_codes[part], None if all_times is None else all_times[part]
        items, some = catalogued[codes], distinct[part]
        basis = scorer.basis(users, rows, items)
        distribution = scorer.distribution(users, rows, items, times) if probabilities else None
        spread = pa.nulls(len(rows), pa.list_(pa.float64()))
        if distribution is not None:
            offsets = np.arange(len(rows) + 1, dtype=np.int32) * distribution.shape[1]
            spread = pa.ListArray.from_arrays(offsets, distribution.astype(np.float64).ravel())
        if job.counter:
            key, count, repeats = (shard.index, number), len(scorer.catalogue), some["count_all"].to_numpy()
            job.counter.report(key, user_ids[rows], item_ids[codes], items, count, basis, repeats)
        columns = [some[key].cast(pa.string()).combine_chunks() for key in keys]
        columns += [scorer.reported(scorer.predict(users, rows, items, times)), basis_names(basis), spread]
        yield pa.record_batch(columns, [*(f"_sparkcf_{key}" for key in keys), "prediction", "basis", "probabilities"])
