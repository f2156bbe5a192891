"""The type of an attribute's column, from its values. Training and the rules all ask here."""

from dataclasses import replace

import numpy as np
import pandas as pd

from sparkcf.errors import InputError, unknown_name
from sparkcf.features.attributes import AttributeSchema
from sparkcf.features.encoding import Attribute
from sparkcf.features.separators import BAR, BRACKETED, components, lists_members, path_sign, separator_of
from sparkcf.io import times, values

KINDS = ("category", "flag", "set", "path", "text", "number", "date", "vector", "skip")
_MOST = 0.9  # of a column's cells must fit its kind. The others count as missing
_MOST_BANDS = 16
_JUDGED_CELLS = 200  # where a look at each cell is slow


def declared_kind(name: str, schema: AttributeSchema) -> str | None:
    declared = schema.overrides.get(name)
    option = f"{schema.role}.attributes.{name}"
    if isinstance(declared, list):
        if not (declared and all(isinstance(edge, int | float) for edge in declared)):
            raise InputError(f"{option} is {declared!r}, but bin edges must be a list of numbers.")
        return "number"
    if declared is not None and declared not in KINDS:
        raise unknown_name(f"kind for {option}", str(declared), KINDS)
    return declared


def guess_kind(text: pd.Series, is_array: bool = False) -> str:
    """Returns the kind that a column's values show. `text` is tidied, and has no blanks."""
    text = text[~text.isin(values.SPREADSHEET_ERRORS)].reset_index(drop=True)
    if text.empty:
        return "category"
    if values.canonical(pd.Series(text.unique())).isin(values.FLAGS).all():
        return "flag"
    is_listed = text.str.contains(BAR, regex=False).any() or text.str.match(BRACKETED).mean() >= _MOST
    if not is_listed and _holds_numbers(text):
        return "number"
    if not is_listed and np.isfinite(times.dates(text[:_JUDGED_CELLS], None)).mean() >= _MOST:
        return "date"
    if _holds_vectors(text[:_JUDGED_CELLS], 2 if is_listed else 3):
        return "vector"
    if path_sign(text):
        return "path"
    return "set" if is_listed or (not is_array and lists_members(text)) else "category"


def column_type(
    name: str, kind: str, text: pd.Series, schema: AttributeSchema, trained: Attribute | None = None
) -> Attribute:
    """Returns how to parse the column as that kind. `trained` settles what these values leave open."""
    attribute = Attribute(name, kind)
    if kind == "set" and name not in schema.arrays:
        return replace(attribute, separator=separator_of(text))
    if kind == "path":
        return replace(attribute, separator=path_sign(text) or ">")
    if kind == "vector":
        lengths = components(text).groupby(level=0).size()
        return replace(attribute, centre=[0.0] * int(lengths.mode().max() if len(lengths) else 1))
    if kind == "number":
        return replace(attribute, thousands=_thousands(name, text, schema, trained.thousands if trained else ""))
    if kind == "date":
        return replace(attribute, day_first=_day_first(name, text, schema, trained.day_first if trained else None))
    return attribute


def _holds_numbers(text: pd.Series) -> bool:
    """Says whether the cells are numbers. Codes such as 007, bands such as 3-4 and mixed currencies are not."""
    is_number = np.isfinite(values.amounts(text))
    if is_number.mean() < _MOST:
        return False
    has_bands = text.nunique() <= _MOST_BANDS and text[~is_number].str.contains(r"\d").any()
    return not (has_bands or text.str.match(r"0\d").any() or len(values.currencies(text[is_number])) > 1)


def _holds_vectors(text: pd.Series, least_length: int) -> bool:
    parts = components(text)
    lengths = parts.groupby(level=0).size()
    numbers = values.numbers(parts)
    is_even = lengths.nunique() == 1 and lengths.iloc[0] >= least_length
    return bool(is_even and np.isfinite(numbers).all() and (numbers % 1).any())


def _thousands(name: str, text: pd.Series, schema: AttributeSchema, trained: str) -> str:
    """Returns the sign that groups digits, or the empty text if the column has neither sign."""
    numbers = values.without_currency(text)
    numbers = numbers[np.isfinite(values.numbers(numbers))]
    marked = numbers[numbers.str.contains("[.,]")]
    known = {"point": ",", "comma": ".", None: trained}[schema.decimal]
    if known and marked.str.fullmatch(r"[-+]?[1-9]\d{0,2}[.,]\d{3}").all():
        return known
    try:
        signs = values.thousands_signs(numbers)
    except values.AmbiguousNumbers as example:
        raise InputError(example.in_words(schema.column_in_words(name), schema.role)) from None
    return signs if len(signs) == 1 else "".join(sign for sign in signs if marked.str.contains(sign, regex=False).any())


def _day_first(name: str, text: pd.Series, schema: AttributeSchema, trained: bool | None) -> bool | None:
    if schema.day_first is not None:
        return schema.day_first
    try:
        return times.day_comes_first(text)
    except times.AmbiguousDates as example:
        if trained is not None:
            return trained
        raise InputError(
            f'the date "{example}" in {schema.column_in_words(name)} could be day first or month first. '
            f"Say which: --set {schema.role}.day_first=true or false."
        ) from None
