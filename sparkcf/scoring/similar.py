"""The nearest items to each item."""

from collections.abc import Iterable, Iterator
from functools import partial

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame

from sparkcf.core.arrays import Floats
from sparkcf.core.batches import chunks
from sparkcf.ranking.recommender import Recommender
from sparkcf.ranking.top_k import CELLS_PER_BLOCK, best_per_row, leading_cells
from sparkcf.scoring import ids
from sparkcf.scoring.job import ExecutorJob, Job


def item_directions(recommender: Recommender) -> Floats:
    """Their products are the mean of two cosines: being rated by the same people, and being rated alike."""
    parts = [
        each for each in (recommender.exposure.reach, recommender.scorer.predictor.item_vectors()) if each is not None
    ]
    units = [part / np.maximum(np.linalg.norm(part, axis=1, keepdims=True), 1e-12) for part in parts]
    return (np.hstack(units) / np.sqrt(len(units))).astype(np.float32)


def similar(job: Job, top_k: int) -> DataFrame:
    scorer, spark = job.scorer, job.stored.sparkSession
    schema = "item string, similar string, rank int, score double"
    rows = spark.range(len(scorer.item_ids)).mapInArrow(partial(_neighbours, job.on_executors, top_k), schema)
    column, needed = job.manifest["columns"]["item"], ids.item_type(job.manifest, scorer.item_ids)
    other = ids.restored("similar", {**column, "name": "similar_item"}, needed)
    return rows.select(ids.restored("item", column, needed), other, "rank", "score")


def _neighbours(job: ExecutorJob, top_k: int, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    directions, item_ids = item_directions(job.recommender), job.recommender.scorer.item_ids
    for batch in batches:
        for part in chunks(len(batch), max(1, CELLS_PER_BLOCK // len(item_ids))):
            items = batch.column(0).to_numpy()[part]
            cosines = directions[items] @ directions.T
            cosines[np.arange(len(items)), items] = -np.inf
            cells = leading_cells(cosines, top_k)
            rows, others, ranks, scores = best_per_row(*cells, cosines[cells].astype(np.float64), top_k)
            texts = [pa.array(item_ids[each], pa.string()) for each in (items[rows], others)]
            yield pa.record_batch([*texts, ranks.astype(np.int32), scores], ["item", "similar", "rank", "score"])
