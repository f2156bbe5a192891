"""A prediction for each row of a table of pairs."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from sparkcf.backends.shard_tables import ShardTables, factorize
from sparkcf.core.arrays import Ints
from sparkcf.core.batches import chunks
from sparkcf.dataset.columns.ids import id_values
from sparkcf.errors import InputError
from sparkcf.io.expressions import column
from sparkcf.io.roles import SIDES
from sparkcf.io.table import Table
from sparkcf.models.scorer import BASES
from sparkcf.scoring.job import ExecutorJob, Job

_PAIRS_PER_BATCH = 500_000


def predict(job: Job, pairs: Table, probabilities: bool) -> DataFrame:
    if probabilities and not job.scorer.has_distribution():
        raise InputError(f"--probabilities needs an RBM, and this model is {job.manifest['model']}. Leave it out.")
    user, item = (F.coalesce(id_values(pairs, job.names, meaning).cast("string"), F.lit("")) for meaning in SIDES)
    job.require_like_ids(pairs)
    added = ["prediction", "basis", *(["probabilities"] if probabilities else [])]
    if taken := [name for name in pairs.frame.columns if name.lower() in added]:
        raise InputError(f'{pairs.name} already has a column "{taken[0]}", which the output needs. Rename it.')
    schema = "_sparkcf_user string, _sparkcf_item string, prediction double, basis string, probabilities array<double>"
    shards = job.shard({"pairs": pairs.frame.select(user.alias("user"), item.alias("item"))})
    scored = job.table(shards.to_table, partial(_predictions, job.on_executors, probabilities), schema)
    levels = F.array(*(F.lit(float(f"{level:.7g}")) for level in job.scorer.scale.levels))
    scored = scored.withColumn("probabilities", F.map_from_arrays(levels, "probabilities"))
    # A join, so that the pairs' other columns never pass through Python, whatever their types.
    joined = pairs.frame.join(scored, (user == F.col("_sparkcf_user")) & (item == F.col("_sparkcf_item")), "inner")
    return joined.select(*map(column, pairs.frame.columns), *added)


def basis_names(basis: Ints) -> pa.Array:
    return pa.array(BASES).take(pa.array(basis))


def _predictions(job: ExecutorJob, probabilities: bool, shard: ShardTables) -> Iterator[pa.RecordBatch]:
    if "pairs" not in shard.tables:
        return
    (rows, user_ids), (codes, item_ids) = map(factorize, shard.tables["pairs"].columns)
    pairs, repeats = np.unique(rows.astype(np.int64) * len(item_ids) + codes, return_counts=True)
    scorer, users = job.pipeline.scorer, job.users(shard.tables, user_ids)
    catalogued = scorer.catalogue.numbers(item_ids)
    for number, part in enumerate(chunks(len(pairs), _PAIRS_PER_BATCH)):
        rows, codes = np.divmod(pairs[part], len(item_ids))
        items = catalogued[codes]
        basis = scorer.basis(users, rows, items)
        distribution = scorer.distribution(users, rows, items) if probabilities else None
        spread = pa.nulls(len(rows), pa.list_(pa.float64()))
        if distribution is not None:
            offsets = np.arange(len(rows) + 1, dtype=np.int32) * distribution.shape[1]
            spread = pa.ListArray.from_arrays(offsets, distribution.astype(np.float64).ravel())
        if job.counter:
            key, count = (shard.index, number), len(scorer.catalogue)
            job.counter.report(key, user_ids[rows], item_ids[codes], items, count, basis, repeats[part])
        ids = [pa.array(each, pa.string()) for each in (user_ids[rows], item_ids[codes])]
        columns = [*ids, scorer.reported(scorer.predict(users, rows, items)), basis_names(basis), spread]
        yield pa.record_batch(columns, ["_sparkcf_user", "_sparkcf_item", "prediction", "basis", "probabilities"])
