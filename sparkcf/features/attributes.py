"""Checking an attribute table, and deciding from its values how each column is read."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from sparkcf.core.limits import MOST_LABEL_UNITS, MOST_TAGS, MOST_WORDS
from sparkcf.core.vocabulary import hash_ids
from sparkcf.errors import InputError, unknown_name
from sparkcf.features.encoding import Attribute, Encoding, members
from sparkcf.features.separators import BAR, lists_members, separator_of
from sparkcf.io import times, values
from sparkcf.io.values import canonical

KINDS = ("category", "flag", "set", "text", "number", "date", "vector", "skip")
SAMPLE_ROWS = 20_000
_BINS = 8


@dataclass(frozen=True)
class AttributeSchema:
    table: str
    role: str
    id_column: str = "id"
    shown: dict[str, str] = field(default_factory=dict)  # each column's name as the user spells it
    overrides: Mapping[str, Any] = field(default_factory=dict)
    day_first: bool | None = None
    arrays: frozenset[str] = frozenset()  # columns whose members came apart already
    id_was_named: bool = False


class Reading(NamedTuple):
    """How a column was read."""

    kind: str  # one of KINDS; or "prose", for text that only the ranker reads
    note: str


_PROSE = Reading("prose", "text for the ranker alone, which keeps it if it helps")


def clean_attributes(table: pa.Table | None, schema: AttributeSchema | None) -> pd.DataFrame:
    """One row per id, indexed by it."""
    if table is None or schema is None:
        return pd.DataFrame(index=pd.Index([], dtype=object))
    rows = table.to_pandas().dropna(subset=["id"]).fillna("").set_index("id")
    rows.columns = [name.removeprefix("attribute_") for name in rows.columns]
    if not rows.index.has_duplicates:
        return rows
    repeated, first = rows[rows.index.duplicated(keep=False)], rows[~rows.index.duplicated()].copy()
    varies = repeated.apply(values.tidy).groupby(level=0).nunique() > 1
    for name in varies.columns[varies.any()]:
        if (kind := schema.overrides.get(name)) not in ("set", "skip"):
            raise _listed_twice(varies[name].idxmax(), name, schema)
        cells = repeated[name][(values.tidy(repeated[name]) != "") & (kind == "set")]
        joined = cells.sort_values().groupby(level=0).agg(BAR.join)
        first.loc[varies.index, name] = joined.reindex(varies.index, fill_value="")
    return first


def _listed_twice(id_: str, name: str, schema: AttributeSchema) -> InputError:
    return InputError(
        f'{schema.table} lists id "{id_}" twice, with different values of "{schema.shown.get(name, name)}". Keep one '
        f"row per id; or, if it has a row for each value: --set {schema.role}.attributes.{name}=set (or skip). If "
        f'"{schema.id_column}" is not the id, name that with {schema.role}.id.'
    )


def sample(rows: pd.DataFrame) -> pd.DataFrame:
    """The rows that decide the encoding: the same ones however the table is ordered or split."""
    return rows.iloc[np.argsort(hash_ids(rows.index.to_numpy()))[:SAMPLE_ROWS]]


def fit_encoding(rows: pd.DataFrame, schema: AttributeSchema, most_choices: int) -> tuple[Encoding, dict[str, Reading]]:
    """The encoding, and how each column was read."""
    for name in schema.overrides:
        if name not in rows.columns:
            raise unknown_name(f"column of {schema.table}", name, rows.columns)
    attributes, readings = [], {}
    for name in sorted(rows.columns):
        text = values.tidy(rows[name])
        attribute, note = _read_column(name, text[text != ""].reset_index(drop=True), schema, most_choices)
        unread = _PROSE if not attribute and _is_prose(name, text, schema) else Reading("skip", note)
        readings[schema.shown.get(name, name)] = Reading(attribute.kind, note) if attribute else unread
        if attribute:
            attributes.append(attribute)
    encoding = Encoding(attributes)
    if len(encoding.names) > MOST_LABEL_UNITS:
        raise InputError(
            f"the columns of {schema.table} make {len(encoding.names):,} units, past the limit of "
            f"{MOST_LABEL_UNITS:,}. Lower max_categories, or skip columns: --set {schema.role}.attributes.NAME=skip."
        )
    return encoding, readings


def tag_encoding(encoding: Encoding, rows: pd.DataFrame, schema: AttributeSchema | None) -> Encoding:
    """With every value and word that two rows share, within limits. A rare brand says more than a common one."""
    known = {attribute.name for attribute in encoding.attributes}
    prose = [
        Attribute(name, "text")
        for name in sorted(set(rows.columns) - known)
        if schema and _is_prose(name, values.tidy(rows[name]), schema)
    ]
    attributes, texts = [], len(prose) + sum(each.kind == "text" for each in encoding.attributes)
    for attribute in (*encoding.attributes, *prose):
        if attribute.kind in ("category", "set", "text"):
            counts = _value_counts(attribute, values.tidy(rows[attribute.name]))
            most = MOST_WORDS // texts if attribute.kind == "text" else MOST_TAGS // len(known)
            attribute = replace(attribute, choices=sorted({*attribute.choices, *counts.index[counts > 1][:most]}))
        attributes.append(attribute)
    return Encoding(attributes)


def _is_prose(name: str, text: pd.Series, schema: AttributeSchema) -> bool:
    """Of a column that is no other kind: most of its cells have several words, and they share some."""
    text = text[text != ""][:2000]
    if schema.role != "items" or name in schema.overrides or text.nunique() < 2:
        return False
    has_words = text.str.contains(r"\S\s+\S|[\u3040-\u9fff]{2}").mean() > 0.5
    return bool(has_words and (_value_counts(Attribute(name, "text"), text) > 1).sum() >= 5)


def _read_column(
    name: str, text: pd.Series, schema: AttributeSchema, most_choices: int
) -> tuple[Attribute | None, str]:
    override, option = schema.overrides.get(name), f"{schema.role}.attributes.{name}"
    edges = override if isinstance(override, list) else None
    if edges is not None and not (edges and all(isinstance(edge, int | float) for edge in edges)):
        raise InputError(f"{option} is {edges!r}, but bin edges must be a list of numbers.")
    if edges is None and override is not None and override not in KINDS:
        raise unknown_name(f"kind for {option}", str(override), KINDS)
    if override == "skip" or text.empty:
        return None, "skipped, as asked" if override == "skip" else "skipped: empty, or of a nested type"
    if text.nunique() == 1 and canonical(text[:1])[0] not in values.FLAGS:
        return None, "skipped: constant"
    kind = "number" if edges else override or guess_kind(text, name in schema.arrays)
    if kind == "flag":
        if canonical(text).map(values.FLAGS).nunique() < 2:
            return None, "skipped: constant"
        return Attribute(name, kind, ["yes"]), "flag"
    if kind in ("category", "set", "text"):
        separator = separator_of(text) if kind == "set" and name not in schema.arrays else BAR
        return _choices(Attribute(name, kind, separator=separator), text, most_choices, forced=bool(override))
    if kind == "skip":
        return None, "skipped: a row number"
    if kind == "number" and not override and (example := values.doubtful_comma(text)):
        raise InputError(
            f'the comma of "{example}" in column "{schema.shown.get(name, name)}" of {schema.table} could mark '
            f"thousands or decimals. Export it without thousands separators; if it is decimal, --set {option}=number."
        )
    attribute = Attribute(name, kind)
    if kind == "vector":
        attribute = replace(attribute, centre=[0.0] * int(members(text).groupby(level=0).size().mode()[0]))
    if kind == "date":
        attribute = replace(attribute, day_first=_day_first(name, text, schema))
    return _reals(attribute, text, edges, option)


def guess_kind(text: pd.Series, is_array: bool = False) -> str:
    distinct = canonical(pd.Series(text.unique()))
    if distinct.isin(values.FLAGS).all():
        return "flag"
    if text.str.contains("|", regex=False).any() or text.str.match(r"\[.*\]$").all():
        parts = members(text[:200])
        numbers = values.numbers(parts)
        is_vector = parts.groupby(level=0).size().nunique() == 1 and np.isfinite(numbers).all() and (numbers % 1).any()
        return "vector" if is_vector else "set"
    numbers = values.numbers(text)
    has_bands = len(distinct) <= 2 * _BINS and text[np.isnan(numbers)].str.contains(r"\d").any()  # 1, 2, 3-4, 5+
    if np.isfinite(numbers).mean() >= 0.9 and not distinct.str.match(r"0\d").any() and not has_bands:
        counts_rows = len(text) >= 50 and len(distinct) == len(text) and np.ptp(numbers) == len(text) - 1
        return "skip" if counts_rows else "number"
    if np.isfinite(times.dates(text[:200], None)).mean() >= 0.9:
        return "date"
    return "set" if not is_array and lists_members(text) else "category"


def _day_first(name: str, text: pd.Series, schema: AttributeSchema) -> bool | None:
    try:
        return times.day_comes_first(text) if schema.day_first is None else schema.day_first
    except times.AmbiguousDates as example:
        raise InputError(
            f'the date "{example}" in column "{schema.shown.get(name, name)}" of {schema.table} could be day first or '
            f"month first. Say which: --set {schema.role}.day_first=true or false."
        ) from None


def _value_counts(attribute: Attribute, text: pd.Series) -> pd.Series:
    """The most frequent first."""
    parts = attribute.parts(text)
    if attribute.kind == "text":  # a cell counts once for a word
        parts = parts[~pd.MultiIndex.from_arrays([parts.index, parts]).duplicated()]
    return parts.value_counts().sort_index().sort_values(ascending=False, kind="stable")


def _choices(attribute: Attribute, text: pd.Series, most: int, forced: bool) -> tuple[Attribute | None, str]:
    counts = _value_counts(attribute, text)
    if not forced and (counts.empty or (len(counts) > counts.sum() / 2 and counts.sum() >= 20) or counts.max() == 1):
        return None, f"skipped: free text or near-unique ({len(counts):,} values)"
    noun = "terms" if attribute.kind == "text" else "values"
    kept = f", the {most} most frequent kept" if len(counts) > most else ""
    return replace(attribute, choices=sorted(counts.index[:most])), f"{attribute.kind} of {len(counts):,} {noun}{kept}"


def _reals(
    attribute: Attribute, text: pd.Series, edges: list[float] | None, option: str
) -> tuple[Attribute | None, str]:
    reals = attribute.reals(text)
    readable = np.isfinite(reals).all(1)
    if not readable.any():
        raise InputError(f'{option} is "{attribute.kind}", but the column holds values such as "{text[0][:40]}".')
    reals = reals[readable]
    if not np.ptp(reals, axis=0).any():
        return None, "skipped: constant"
    rest = "" if readable.all() else f'; values such as "{text[~readable].iloc[0][:40]}" count as missing'
    if attribute.kind == "vector":
        spread = float(np.sqrt(reals.var(0).sum()))
        return replace(attribute, centre=reals.mean(0).tolist(), spread=spread), f"vector of {reals.shape[1]}{rest}"
    if edges is None:
        distinct = np.unique(reals)
        quantiles = np.quantile(reals, np.arange(1, _BINS) / _BINS, method="higher")
        edges = np.setdiff1d(distinct if len(distinct) <= _BINS else np.r_[quantiles], distinct[:1]).tolist()
        edges = edges or [float(distinct[1])]
    edges = sorted({float(edge) for edge in edges})
    binned = replace(attribute, edges=edges, centre=[float(reals.mean())], spread=2 * float(reals.std()))
    return binned, f"{attribute.kind} in {len(edges) + 1} bins{rest}"
