"""The nearest items to each item."""

from collections.abc import Iterable, Iterator
from functools import partial

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame

from sparkcf.core.arrays import Floats
from sparkcf.core.batches import chunks
from sparkcf.ranking.pipeline import Pipeline
from sparkcf.ranking.signals.links import Links
from sparkcf.ranking.signals.neighbours import TAIL
from sparkcf.ranking.top_k import CELLS_PER_BLOCK, best_per_row, leading_cells
from sparkcf.scoring import ids
from sparkcf.scoring.job import ExecutorJob, Job


def item_directions(pipeline: Pipeline) -> Floats:
    """Of the head. Their products are the mean of two cosines: being rated by the same people, and rated alike."""
    item_factors, vectors = pipeline.exposure.item_factors, pipeline.scorer.predictor.item_vectors()
    parts = [item_factors] if vectors is None else [item_factors, vectors[: len(item_factors)]]
    return (np.hstack(list(map(_unit_rows, parts))) / np.sqrt(len(parts))).astype(np.float32)


def directions_of(pipeline: Pipeline, of_head: Floats, items: slice) -> Floats:
    """A tail item points as its neighbours in the head do, or with none, as its attributes suggest."""
    head, rows = len(of_head), np.zeros((items.stop - items.start, of_head.shape[1]), np.float32)
    rows[: len(of_head[items])] = of_head[items]
    if items.stop <= head:
        return rows
    tail = slice(max(items.start, head), items.stop)
    mine, item_factors = rows[tail.start - items.start :], pipeline.exposure.factors_of(tail)
    if pipeline.signals and isinstance(links := pipeline.signals.personal.get(TAIL), Links):
        targets, weights = (each[tail.start - head : tail.stop - head] for each in (links.targets, links.weights))
        mine[: len(targets)] = np.einsum(
            "il,ild->id", weights * (targets < head), of_head.take(targets, 0, mode="clip")
        )
    unlinked = ~mine.any(1)
    mine[unlinked, : item_factors.shape[1]] = item_factors[unlinked]
    mine[:] = _unit_rows(mine)
    return rows


def _unit_rows(rows: Floats) -> Floats:
    return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-12)


def similar(job: Job, top_k: int) -> DataFrame:
    scorer, spark = job.scorer, job.stored.sparkSession
    schema = "item string, similar string, rank int, score double"
    rows = job.table(
        spark.range(len(scorer.item_ids)).mapInArrow, partial(_neighbours, job.on_executors, top_k), schema
    )
    column, needed = job.manifest["columns"]["item"], ids.item_type(job.manifest, scorer.item_ids)
    other = ids.restored("similar", {**column, "name": "similar_item"}, needed)
    return rows.select(ids.restored("item", column, needed), other, "rank", "score")


def _neighbours(job: ExecutorJob, top_k: int, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    directions, item_ids = item_directions(job.pipeline), job.pipeline.scorer.item_ids
    for batch in batches:
        for part in chunks(len(batch), max(1, CELLS_PER_BLOCK // len(directions))):
            items = batch.column(0).to_numpy()[part]
            cosines = directions_of(job.pipeline, directions, slice(items[0], items[-1] + 1)) @ directions.T
            in_head = np.flatnonzero(items < len(directions))
            cosines[in_head, items[in_head]] = -np.inf
            cells = leading_cells(cosines, top_k)
            rows, others, ranks, scores = best_per_row(*cells, cosines[cells].astype(np.float64), top_k)
            if job.counter:
                job.counter.count(int(items[0]), len(rows))
            texts = [pa.array(item_ids[each], pa.string()) for each in (items[rows], others)]
            yield pa.record_batch([*texts, ranks.astype(np.int32), scores], ["item", "similar", "rank", "score"])
