"""A rule's rows that name no user, numbered on the executors and gathered on the driver in a few bits each."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyspark.sql import DataFrame

from sparkcf.backends.shard_tables import factorize, joined
from sparkcf.core.arrays import Sparse, Strings
from sparkcf.core.vocabulary import UNKNOWN
from sparkcf.features.keys import key_hashes
from sparkcf.scoring.job import ExecutorJob, Job
from sparkcf.scoring.rules.binding import VALUE_COLUMNS, UserTable, rule_matrix, rule_values

_ROWS_PER_PIECE, _UNKNOWN_EXAMPLES = 4_000_000, 1000


class Gathered(NamedTuple):
    keys: pd.DataFrame  # a row for each group
    matrix: Sparse
    unknown: Strings  # some of the items that the model lacks


def gather(job: Job, table: UserTable, rows: DataFrame, keys: list[str]) -> Gathered | None:
    """`rows` has the key columns, then item, and perhaps value. None if it is empty.

    A row with no item makes its group exist, and adds nothing to it.
    """
    numbered = partial(_pieces, replace(job.on_executors, counter=None), table, len(keys))
    if not (pieces := rows.mapInArrow(numbered, "groups string, unknown string, cells binary").collect()):
        return None
    spelt = [pd.DataFrame(json.loads(piece["groups"]), columns=keys, dtype=object) for piece in pieces]
    groups, width = pd.concat(spelt, ignore_index=True), len(job.scorer.catalogue)
    _, firsts, numbers = np.unique(np.c_[key_hashes(groups), np.zeros(len(groups), np.uint64)], True, True, axis=0)
    cells, values = [], []
    for piece, mine in zip(pieces, np.split(numbers.ravel(), np.cumsum(list(map(len, spelt))))):
        found = pq.read_table(pa.BufferReader(piece["cells"]))
        own_groups, items = np.divmod(found["cell"].to_numpy(), width)
        cells.append(mine[own_groups] * width + items)
        values += [found["value"].to_numpy()] if table.role in VALUE_COLUMNS else []
    matrix = rule_matrix(
        table, np.concatenate(cells), np.concatenate(values) if values else None, len(firsts), job.scorer.catalogue
    )
    unknown = np.array(sorted({item for piece in pieces for item in json.loads(piece["unknown"])}), object)
    return Gathered(groups.iloc[firsts].reset_index(drop=True), matrix, unknown)


def _pieces(
    job: ExecutorJob, table: UserTable, keys: int, batches: Iterable[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    catalogue = pa.array(job.pipeline.scorer.item_ids, pa.string())
    for rows in joined(batches, _ROWS_PER_PIECE):
        groups, spelt = np.zeros(len(rows), np.int64), [list[str]()]
        for codes, texts in map(factorize, rows.columns[:keys]):
            groups, pairs = pd.factorize(groups * len(texts) + codes)
            spelt = [[*spelt[pair // len(texts)], texts[pair % len(texts)]] for pair in pairs]
        ids = rows.column(keys).cast(pa.string())
        known = (items := pc.index_in(ids, catalogue).fill_null(UNKNOWN).to_numpy()) != UNKNOWN
        cells = (groups * len(catalogue) + items)[known]
        if table.role in VALUE_COLUMNS:
            order = np.argsort(cells)
            found = {"cell": cells[order], "value": rule_values(*table, rows.column(keys + 1))[known][order]}
        else:
            found = {"cell": np.sort(cells)}
        sink, unknown = pa.BufferOutputStream(), ids.filter(~known).drop_null().unique()[:_UNKNOWN_EXAMPLES].to_pylist()
        pq.write_table(pa.table(found), sink, use_dictionary=False, column_encoding={"cell": "DELTA_BINARY_PACKED"})
        yield pa.record_batch(
            [[json.dumps(spelt)], [json.dumps(unknown)], [sink.getvalue().to_pybytes()]], ["groups", "unknown", "cells"]
        )
