"""A rule's key values beside those that the users and the items have."""

import shlex
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import scipy.sparse as sp
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from sparkcf.backends.frames import collect
from sparkcf.core.arrays import Bools, Ints
from sparkcf.errors import InputError
from sparkcf.features.key_sets import HASH_BYTES, CellHashes, member_texts, unpacked_values, value_hashes
from sparkcf.features.keys import NO_VALUE, key_hashes, key_texts
from sparkcf.io.expressions import as_text
from sparkcf.io.names import squeeze
from sparkcf.io.roles import TableRole
from sparkcf.io.table import Table
from sparkcf.scoring.core.keyed_table import KeyedTable
from sparkcf.scoring.job import Job
from sparkcf.scoring.rules.columns import ignoring, names_a_group
from sparkcf.scoring.rules.item_values import ItemValues
from sparkcf.scoring.rules.keys import late_keys
from sparkcf.scoring.rules.rule import DriverRules

_COMPARED_VALUES = 1_000_000
_LONGEST_CODE = 20
_BETWEEN_WORDS = r"\b[-.\s]+\b|_+"


def matched_to_users(
    job: Job, table: Table, keyed: KeyedTable, fields: dict[str, T.StructField], rules: DriverRules
) -> KeyedTable:
    """Returns the rule with a row of keys for each member of a set. Refuses it if it might hold for the wrong users."""
    keys = keyed.keys
    for name, field in fields.items():
        if not key_texts(keyed.keys[name]).any():
            continue
        _require_not_of_items(job, table, keyed, field.name)
        stored = _stored_values(job, name)
        if not (rules.is_own_key(field.name) or late_keys(job, [name]) or _is_stored(job, name, stored)):
            raise InputError(
                f'{table.name} is a rule for each "{field.name}", whose values this model does not store. Give the '
                f"users' table with --users. {ignoring(table, field.name)}"
            )
        cells = [*stored, *_late_values(job, name, rules)]
        had = np.array([each for cell in cells for each in cell], np.uint64)
        whole = np.array([cell[0] for cell in cells], np.uint64)
        keys = _with_a_row_per_member(keys, name, whole if table.role is TableRole.DENY else whole[:0])
        named = keys[name][key_texts(keys[name]) != ""].drop_duplicates()
        if not table.options.exact_ids:
            _require_same_spelling(table, field.name, named, had)
        # A rule that fits no user is misspelt, or shares a column's name with the users' table by chance.
        if not rules.is_own_key(field.name) and not _are_among(named, had).any():
            raise InputError(
                f'{table.name} is a rule for each "{field.name}", but no user has any of its values, such as '
                f'"{named.iloc[0]}". Spell them as the users\' table does. {ignoring(table, field.name)}'
            )
    return replace(keyed, keys=keys)


def _require_not_of_items(job: Job, table: Table, keyed: KeyedTable, spelt: str) -> None:
    """Refuses a key column that may describe the items, as gender does in rows that were copied from the catalogue."""
    name = squeeze(spelt)
    if name in map(squeeze, table.options.keys or ()) or not keyed.matrix.nnz:
        return
    own = ItemValues(job).columns([name]).get(name)
    if own is not None:
        is_unclear = _may_describe_items(keyed, name, own.reindex(job.scorer.item_ids))
    else:
        is_attribute = name in map(squeeze, job.manifest["data"]["item_attributes"])
        is_unclear = is_attribute or _has_catalogue_rows(table, keyed, spelt)
    if not is_unclear:
        return
    raise InputError(
        f'column "{spelt}" of {table.name} could describe its items, or say which users each row is for. '
        f"{ignoring(table, spelt)} (if it is by user: --set {shlex.quote(f'{table.role}.keys={spelt}')})."
    )


def _has_catalogue_rows(table: Table, keyed: KeyedTable, spelt: str) -> bool:
    """Returns whether a deny table has one row for each item, with columns that a rule has no use for."""
    if table.role is not TableRole.DENY or names_a_group(spelt):
        return False
    used = 1 + len(keyed.keys.columns) + len(table.options.ignore or ())
    return len(table.frame.columns) > used and bool(keyed.matrix.getnnz(0).max() == 1)


def _may_describe_items(keyed: KeyedTable, name: str, own: pd.Series) -> bool:
    """Returns whether the rule gives each item its own value; or one value each, which is only partly out of date."""
    cells = sp.coo_matrix(keyed.matrix)
    given = pd.DataFrame({"item": cells.col, "hash": key_hashes(keyed.keys[[name]])[cells.row, 0]})
    given = given[given["hash"] != NO_VALUE].drop_duplicates()
    hashes = value_hashes(own)
    agrees = [each in hashes[item] for item, each in zip(given["item"].tolist(), given["hash"].tolist())]
    return any(agrees) and (all(agrees) or given["item"].is_unique)


def _is_stored(job: Job, name: str, stored: list[CellHashes]) -> bool:
    """Returns whether the model has the users' values. Older ones hashed only whole cells, and not a set's members."""
    if name not in job.manifest["data"].get("key_columns", []):
        return False
    for attribute in job.scorer.user_encoding.attributes:
        if attribute.name == name and attribute.kind == "set" and all(len(cell) == 1 for cell in stored):
            single_values = {each for cell in value_hashes(pd.Series(["", *attribute.choices])) for each in cell}
            return all(cell[0] in single_values for cell in stored)
    return True


def _with_a_row_per_member(keys: pd.DataFrame, name: str, users_cells: Ints) -> pd.DataFrame:
    """Returns the keys with a row for each member of a cell in that column.

    Bars and brackets always part members. Commas do if some part is one of `users_cells`: "Paris, Texas" is one.
    """
    cells = keys[name].fillna("").reset_index(drop=True)
    parts = member_texts(cells)
    if not _are_among(parts, users_cells).any():
        parts = parts[cells.str.contains(r"\||^\[.*\]$").to_numpy()[parts.index]]
    is_whole = ~cells.index.isin(parts.index)
    return pd.concat([keys[is_whole], keys.iloc[parts.index].assign(**{name: parts.to_numpy()})])


def _require_same_spelling(table: Table, column: str, named: pd.Series, had: Ints) -> None:
    """Refuses a value with other zeros or signs than a user's. Only hashes are stored, so each spelling is tried."""
    texts = pd.Series(key_texts(named), named.to_numpy(), dtype=object)
    numbers = texts[texts.str.fullmatch(r"\d+")].str.lstrip("0")
    with_zeros = [numbers.str.zfill(width) for width in range(1, _LONGEST_CODE + 1)]
    with_signs = [texts.str.replace(_BETWEEN_WORDS, sign, regex=True) for sign in ("", " ", "_", "-")]
    others = pd.concat([*with_zeros, *with_signs])
    twins = others[_are_among(others, had) & ~others.isin(texts)]
    rounded = texts[texts.str.fullmatch(r"\d([.,]\d+)?e\+\d+") & ~_are_among(texts, had)]
    if len(twins):
        finding = f'"{twins.index[0]}" where a user or a basket has "{twins.iloc[0]}"'
    elif len(rounded):
        finding = f'"{rounded.index[0]}", which has lost its last digits'
    else:
        return
    raise InputError(
        f'column "{column}" of {table.name} holds {finding}. Make the two formats agree. '
        f"If the value is right as it is: --set {table.role}.exact_ids=true"
    )


def _are_among(cells: pd.Series, hashes: Ints) -> Bools:
    return np.isin(key_hashes(cells.to_frame())[:, 0], hashes)


def _late_values(job: Job, name: str, rules: DriverRules) -> list[CellHashes]:
    """Returns the `value_hashes` of the distinct cells of --users, and of the queries' own table."""
    found = []
    late = late_keys(job, [name])
    if late is not None:
        found += _distinct_values(late.select(name))
    queries = rules.queries
    if queries is not None:
        for field in queries.schema:
            if squeeze(field.name) == name:
                found += _distinct_values(queries.select(as_text(field)))
    return found


def _stored_values(job: Job, name: str) -> list[CellHashes]:
    """Returns the `value_hashes` of the distinct cells of the model's users."""
    stored = job.manifest["data"].get("key_columns", [])
    if name not in stored:
        return []
    place = stored.index(name)
    cell = F.substring("keys", HASH_BYTES * place + 1, HASH_BYTES).alias("cell")
    rows = job.stored.select("keys", cell).dropDuplicates(["cell"]).head(_COMPARED_VALUES)
    return unpacked_values(pa.chunked_array([[bytes(row[0]) for row in rows]], pa.binary()), place, len(stored))


def _distinct_values(cells: DataFrame) -> list[CellHashes]:
    rows = collect(cells.toDF("cell").distinct().limit(_COMPARED_VALUES))
    return value_hashes(rows["cell"].to_pandas()) if rows else []
