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

from sparkcf.backends.frames import batches_by_rows
from sparkcf.backends.shard_tables import factorize, joined
from sparkcf.core.arrays import Ints, Sparse, Strings
from sparkcf.core.vocabulary import UNKNOWN
from sparkcf.features.keys import key_hashes
from sparkcf.scoring.core.bound_rules import VALUE_COLUMNS, UserTable, rule_matrix, rule_values
from sparkcf.scoring.job import ExecutorJob, Job

_ROWS_PER_PIECE = 4_000_000  # bounds the memory of a task
_UNKNOWN_EXAMPLES = 1000  # from each piece, for messages


class Gathered(NamedTuple):
    keys: pd.DataFrame  # a row for each group
    matrix: Sparse
    unknown: Strings  # some of the items that the model lacks


def gather(job: Job, table: UserTable, rows: DataFrame, keys: list[str]) -> Gathered | None:
    """Returns the groups and their items, or None if there are no rows.

    `rows` has the key columns, then item, and perhaps value. A row with no item only makes its group exist.
    """
    numbered = partial(_pieces, replace(job.on_executors, counter=None), table, len(keys))
    with batches_by_rows(rows):
        pieces = rows.mapInArrow(numbered, "groups string, unknown string, cells binary").collect()
    if not pieces:
        return None
    # Each piece has numbered its own groups, so they are numbered again, among all.
    own_groups = [pd.DataFrame(json.loads(piece["groups"]), columns=keys, dtype=object) for piece in pieces]
    groups = pd.concat(own_groups, ignore_index=True)
    hashes = np.c_[key_hashes(groups), np.zeros(len(groups), np.uint64)]  # a column, even if there is no key
    _, firsts, numbers = np.unique(hashes, return_index=True, return_inverse=True, axis=0)
    numbers_by_piece = np.split(numbers.ravel(), np.cumsum([len(each) for each in own_groups]))

    width = len(job.scorer.catalogue)
    cells = []
    values = []
    for piece, group_numbers in zip(pieces, numbers_by_piece):
        found = pq.read_table(pa.BufferReader(piece["cells"]))
        own_numbers, items = np.divmod(found["cell"].to_numpy(), width)
        cells.append(group_numbers[own_numbers] * width + items)
        if table.role in VALUE_COLUMNS:
            values.append(found["value"].to_numpy())
    all_values = np.concatenate(values) if values else None
    matrix = rule_matrix(table, np.concatenate(cells), all_values, len(firsts), job.scorer.catalogue)
    unknown = np.array(sorted({item for piece in pieces for item in json.loads(piece["unknown"])}), object)
    return Gathered(groups.iloc[firsts].reset_index(drop=True), matrix, unknown)


def _pieces(
    job: ExecutorJob, table: UserTable, keys: int, batches: Iterable[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    """Yields one row for many of the rule's: their groups, some unknown items, and their cells as sorted parquet."""
    catalogue = pa.array(job.pipeline.scorer.item_ids, pa.string())
    for rows in joined(batches, _ROWS_PER_PIECE):
        groups, spelt = _numbered_groups(rows, keys)
        ids = rows.column(keys).cast(pa.string())
        items = pc.index_in(ids, catalogue).fill_null(UNKNOWN).to_numpy()
        is_known = items != UNKNOWN
        cells = (groups * len(catalogue) + items)[is_known]
        if table.role in VALUE_COLUMNS:
            order = np.argsort(cells)
            found = {"cell": cells[order], "value": rule_values(table, rows.column(keys + 1))[is_known][order]}
        else:
            found = {"cell": np.sort(cells)}
        sink = pa.BufferOutputStream()
        pq.write_table(pa.table(found), sink, use_dictionary=False, column_encoding={"cell": "DELTA_BINARY_PACKED"})
        unknown = ids.filter(~is_known).drop_null().unique()[:_UNKNOWN_EXAMPLES].to_pylist()
        yield pa.record_batch(
            [[json.dumps(spelt)], [json.dumps(unknown)], [sink.getvalue().to_pybytes()]], ["groups", "unknown", "cells"]
        )


def _numbered_groups(rows: pa.Table, keys: int) -> tuple[Ints, list[list[str]]]:
    """Returns the number of each row's group, and each group's values of the first `keys` columns."""
    groups = np.zeros(len(rows), np.int64)
    spelt: list[list[str]] = [[]]
    for column in rows.columns[:keys]:
        codes, texts = factorize(column)
        groups, pairs = pd.factorize(groups * len(texts) + codes)
        spelt = [[*spelt[pair // len(texts)], texts[pair % len(texts)]] for pair in pairs]
    return groups, spelt
