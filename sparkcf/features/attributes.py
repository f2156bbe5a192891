"""An attribute table as text, with one row for each id."""

import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import pyarrow as pa

from sparkcf.backends.shard_tables import as_filled_text
from sparkcf.core.vocabulary import hash_ids
from sparkcf.errors import InputError
from sparkcf.features.separators import BAR
from sparkcf.features.variants import are_product_rows
from sparkcf.io import values
from sparkcf.io.option_types import AttributeKind

SAMPLE_ROWS = 20_000  # enough to decide a column's kind, and few enough for the driver


@dataclass(frozen=True)
class AttributeSchema:
    table: str
    role: str
    id_column: str = "id"
    shown: dict[str, str] = field(default_factory=dict)  # each column's name as the user spells it
    overrides: Mapping[str, AttributeKind] = field(default_factory=dict)
    day_first: bool | None = None
    arrays: frozenset[str] = frozenset()  # columns whose members came apart already
    id_was_named: bool = False
    decimal: str | None = None

    def column_in_words(self, name: str) -> str:
        return f'column "{self.shown.get(name, name)}" of {self.table}'


def clean_attributes(table: pa.Table | None, schema: AttributeSchema | None) -> pd.DataFrame:
    """Returns one row per id, indexed by it."""
    if table is None or schema is None:
        return pd.DataFrame(index=pd.Index([], dtype=object))
    if table["id"].null_count:
        table = table.filter(table["id"].is_valid())
    names = [name for name in table.column_names if name != "id"]
    columns = {name.removeprefix("attribute_"): as_filled_text(table[name]).to_pandas().values for name in names}
    rows = pd.DataFrame(columns, pd.Index(table["id"].to_pandas(), name="id"), copy=False)
    if not rows.index.has_duplicates:
        return rows
    merged = _merged(rows[rows.index.duplicated(keep=False)], schema)
    rows = rows[~rows.index.duplicated()].copy()
    for name in merged.columns:
        rows.loc[merged.index, name] = merged[name]
    return rows


def _merged(rows: pd.DataFrame, schema: AttributeSchema) -> pd.DataFrame:
    """Returns one row for each repeated id. A blank disagrees with nothing, nor a variant's row with its product's."""
    tidied = rows.apply(values.tidy)
    is_product = pd.Series(are_product_rows(tidied, schema.id_column), rows.index)
    is_variant = (is_product.groupby(level=0).transform("any") & ~is_product).to_numpy()
    ids = rows.index.unique()
    merged = pd.DataFrame(index=ids)
    unlike = {}
    for name in rows.columns:
        kind = schema.overrides.get(name)
        is_filled = (tidied[name] != "").to_numpy()
        counts = is_filled if kind == "set" else is_filled & ~is_variant
        cells = rows[name][counts]
        varies = tidied[name][counts].groupby(level=0).nunique() > 1
        differing = cells[cells.index.isin(varies.index[varies])]
        merged[name] = cells.drop(differing.index.unique()).groupby(level=0).first()
        if kind == "set" and len(differing):
            merged[name] = merged[name].combine_first(differing.sort_values().groupby(level=0).agg(BAR.join))
        elif kind != "skip" and len(differing):
            unlike[name] = differing.index[0]
    if unlike:
        raise _listed_twice(unlike, schema)
    return merged.fillna("")


def _listed_twice(unlike: dict[str, str], schema: AttributeSchema) -> InputError:
    """Returns the error for ids whose rows disagree. `unlike` has an example of an id for each column."""
    name, id_ = next(iter(unlike.items()))
    as_sets = " ".join(f"--set {schema.role}.attributes.{each}=set" for each in unlike)
    only_some = shlex.quote(f"{schema.role}.where=CONDITION")
    return InputError(
        f'{schema.table} lists id "{id_}" twice, with different values of "{schema.shown.get(name, name)}". If it has '
        f"a row for each value: {as_sets} (or skip). If some rows are out of date, keep the current ones with a "
        f'condition in SQL: --set {only_some}. If "{schema.id_column}" is not the id, name that with {schema.role}.id.'
    )


def sample(rows: pd.DataFrame) -> pd.DataFrame:
    """Returns the rows that decide the encoding, which are the same however the table is ordered or split."""
    return rows.iloc[np.argsort(hash_ids(rows.index.to_numpy()))[:SAMPLE_ROWS]]
