"""Which columns of an attribute table are used, and the units that each one gets."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from sparkcf.core.arrays import Floats
from sparkcf.core.limits import MOST_LABEL_UNITS, MOST_TAGS, MOST_WORDS
from sparkcf.errors import InputError, unknown_name
from sparkcf.features.attributes import AttributeSchema
from sparkcf.features.column_types import column_type, declared_kind, guess_kind
from sparkcf.features.encoding import Attribute, Encoding
from sparkcf.features.words import SEVERAL_WORDS, plain_text
from sparkcf.io import values
from sparkcf.io.values import canonical

_BINS = 8  # of a number, so that its effect need not be linear
_FREE_TEXT = "free text or near-unique"


class Reading(NamedTuple):
    """How a column was read."""

    kind: str  # one of KINDS; or "prose", for text that only the ranker reads
    note: str


_PROSE = Reading("prose", "text for the ranker alone, which keeps it if it helps")


def fit_encoding(rows: pd.DataFrame, schema: AttributeSchema, most_choices: int) -> tuple[Encoding, dict[str, Reading]]:
    """Returns the encoding, and how each column was read."""
    for name in schema.overrides:
        if name not in rows.columns:
            raise unknown_name(f"column of {schema.table}", name, rows.columns)
    attributes = []
    readings = {}
    for name in sorted(rows.columns):
        text = plain_text(rows[name])
        attribute, note = _read_column(name, text[text != ""].reset_index(drop=True), schema, most_choices)
        shown = schema.shown.get(name, name)
        if attribute:
            attributes.append(attribute)
            readings[shown] = Reading(attribute.kind, note)
        elif _is_prose(name, text, schema):
            readings[shown] = _PROSE
        else:
            readings[shown] = Reading("skip", note)
    encoding = Encoding(attributes)
    if len(encoding.names) > MOST_LABEL_UNITS:
        raise InputError(
            f"the columns of {schema.table} make {len(encoding.names):,} units, past the limit of "
            f"{MOST_LABEL_UNITS:,}. Lower max_categories, or skip columns: --set {schema.role}.attributes.NAME=skip."
        )
    return encoding, readings


def tag_encoding(encoding: Encoding, rows: pd.DataFrame, schema: AttributeSchema | None) -> Encoding:
    """Returns the encoding with every value and word that two rows share, within limits, since rare ones say most."""
    known = {attribute.name for attribute in encoding.attributes}
    prose = [
        Attribute(name, "text")
        for name in sorted(set(rows.columns) - known)
        if schema and _is_prose(name, plain_text(rows[name]), schema)
    ]
    texts = len(prose) + sum(each.kind == "text" for each in encoding.attributes)
    attributes = []
    for attribute in (*encoding.attributes, *prose):
        if attribute.has_choices:
            counts = _value_counts(attribute, plain_text(rows[attribute.name]))
            most = MOST_WORDS // texts if attribute.kind == "text" else MOST_TAGS // len(known)
            attribute = replace(attribute, choices=sorted({*attribute.choices, *counts.index[counts > 1][:most]}))
        attributes.append(attribute)
    return Encoding(attributes)


def _is_prose(name: str, text: pd.Series, schema: AttributeSchema) -> bool:
    """Says whether a column of no other kind is prose: most of its cells have several words, and they share some."""
    text = text[text != ""][:2000]
    if schema.role != "items" or name in schema.overrides or text.nunique() < 2:
        return False
    if _why_unique(text) != _FREE_TEXT:
        return False
    has_words = text.str.contains(SEVERAL_WORDS).mean() > 0.5
    return bool(has_words and (_value_counts(Attribute(name, "text"), text) > 1).sum() >= 5)


def _read_column(
    name: str, text: pd.Series, schema: AttributeSchema, most_choices: int
) -> tuple[Attribute | None, str]:
    declared = declared_kind(name, schema)
    if declared == "skip":
        return None, "skipped, as asked"
    if text.empty:
        return None, "skipped: empty"
    if text.nunique() == 1 and canonical(text[:1])[0] not in values.FLAGS:
        return None, "skipped: constant"
    attribute = column_type(name, declared or guess_kind(text, name in schema.arrays), text, schema)
    if attribute.kind == "flag":
        if canonical(text).map(values.FLAGS).nunique() < 2:
            return None, "skipped: constant"
        return replace(attribute, choices=["yes"]), "flag"
    if attribute.has_choices:
        return _choices(attribute, text, most_choices, forced=bool(declared))
    if attribute.kind == "number" and not declared and _counts_rows(attribute.reals(text)):
        return None, "skipped: a row number"
    edges = schema.overrides.get(name)
    return _reals(attribute, text, edges if isinstance(edges, list) else None, f"{schema.role}.attributes.{name}")


def _counts_rows(numbers: Floats) -> bool:
    return len(numbers) >= 50 and len(np.unique(numbers)) == len(numbers) and np.ptp(numbers) == len(numbers) - 1


def _value_counts(attribute: Attribute, text: pd.Series) -> pd.Series:
    """Returns how often each value occurs, with the most frequent first."""
    parts = attribute.parts(text)
    if attribute.kind == "text":  # a cell counts once for a word
        parts = parts[~pd.MultiIndex.from_arrays([parts.index, parts]).duplicated()]
    return parts.value_counts().sort_index().sort_values(ascending=False, kind="stable")


def _choices(attribute: Attribute, text: pd.Series, most: int, forced: bool) -> tuple[Attribute | None, str]:
    counts = _value_counts(attribute, text)
    if not forced and (counts.empty or (len(counts) > counts.sum() / 2 and counts.sum() >= 20) or counts.max() == 1):
        return None, f"skipped: {_why_unique(text)} ({len(counts):,} values)"
    noun = "terms" if attribute.kind == "text" else "values"
    kept = f", the {most} most frequent kept" if len(counts) > most else ""
    return replace(attribute, choices=sorted(counts.index[:most])), f"{attribute.kind} of {len(counts):,} {noun}{kept}"


def _why_unique(text: pd.Series) -> str:
    if text.str.match(r"\W*\d[^a-df-z]* \.\.\.").mean() > 0.5:
        return "vectors that were cut short in printing"
    is_number = np.isfinite(values.amounts(text))
    if is_number.mean() > 0.5 and len(values.currencies(text[is_number])) > 1:
        return "prices in several currencies"
    if 0.5 < is_number.mean() < 1:
        return f'numbers beside text such as "{text[~is_number].iloc[0][:20]}"'
    return _FREE_TEXT


def _reals(
    attribute: Attribute, text: pd.Series, edges: list[float] | None, option: str
) -> tuple[Attribute | None, str]:
    reals = attribute.reals(text)
    readable = np.isfinite(reals).all(1)
    if not readable.any() and attribute.kind == "date" and np.isfinite(attribute.parsed(text)).any():
        return None, "skipped: open-ended dates"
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
