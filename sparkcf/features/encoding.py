"""Attribute values as numbers. The encoding is stored with the model, so that newcomers are encoded alike."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd
import scipy.sparse as sp

from sparkcf.core.arrays import Bools, Floats, Ints, Sparse
from sparkcf.core.stored import stored
from sparkcf.features.few_texts import Texts, cached_for_few_texts, distinct_texts
from sparkcf.features.separators import BAR, ancestors, components, members
from sparkcf.features.words import plain_text, terms, without_markup
from sparkcf.io import times, values
from sparkcf.io.values import canonical

# What a unit is: whether the attribute has a value at all, one of exclusive choices, on or off, or a real number.
PRESENT, CHOICE, SWITCH, REAL = range(4)
# About the years 1700 and 2200, in seconds. A date outside them, such as 9999-12-31, stands for "none".
_EARLIEST_DATE = -8.5e9
_LATEST_DATE = 7.2e9


@stored("attribute", "name kind choices edges centre spread day_first separator thousands")
@dataclass(frozen=True)
class Attribute:
    name: str
    kind: str  # category, flag, set, path, text, number, date or vector
    choices: list[str] = field(default_factory=list, hash=False)
    edges: list[float] = field(default_factory=list, hash=False)  # between the bins of a number or a date
    centre: list[float] = field(default_factory=list, hash=False)
    spread: float = 1.0
    day_first: bool | None = None
    separator: str = BAR  # between the members of a set, or the steps of a path
    thousands: str = ""  # the sign that groups a number's digits

    @property
    def has_choices(self) -> bool:
        return self.kind in ("category", "set", "path", "text")

    def units(self) -> list[tuple[str, int]]:
        """Returns each unit's name and sort."""
        reals = [(f"#{number}", REAL) for number in range(len(self.centre))]
        bins = [(f"bin {number}", CHOICE) for number in range(len(self.edges) + 1)] if self.edges else []
        named = [(choice, CHOICE if self.kind == "category" else SWITCH) for choice in self.choices]
        return [(f"{self.name}={unit}", sort) for unit, sort in [("", PRESENT), *named, *bins, *reals]]

    def parts(self, text: pd.Series) -> pd.Series:
        """Returns each cell's value, members or words, indexed by its row."""
        if self.kind == "text":
            return terms(text)
        if self.kind == "path":
            return ancestors(text, self.separator)
        return canonical(members(text, self.separator) if self.kind == "set" else text[text != ""])

    def encode(self, text: pd.Series) -> Sparse:
        """Returns (rows, units) from tidied text with a plain index. A value that training never saw is missing."""
        if self.has_choices:
            return self._encode_choices(text)
        if self.kind == "flag":
            return self._encode_flags(text)
        return self._encode_reals(text)

    def parsed(self, text: pd.Series) -> Floats:
        """Returns each cell's number, or its date in seconds, and NaN if it has none."""
        if self.kind == "date":
            return times.dates(text, self.day_first)
        text = values.without_currency(text)
        return values.bounds(values.ungrouped(text, self.thousands) if self.thousands else text)

    def reals(self, text: pd.Series) -> Floats:
        if self.kind == "number":
            return self.parsed(text)[:, None]
        if self.kind == "date":
            seconds = self.parsed(text)
            return np.where((seconds > _EARLIEST_DATE) & (seconds < _LATEST_DATE), seconds, np.nan)[:, None]
        parts = components(text)
        vectors = np.full((len(text), len(self.centre)), np.nan)
        whole = np.bincount(parts.index.to_numpy(int), minlength=len(text)) == len(self.centre)
        vectors[whole] = values.numbers(parts[whole[parts.index]]).reshape(-1, len(self.centre))
        return vectors

    def _encode_choices(self, text: pd.Series) -> Sparse:
        parts = self.parts(text)
        # Stored choices may have markup and no-break spaces.
        spelt = without_markup(pd.Series(self.choices, dtype=object).str.replace(values.NO_BREAK_SPACE, " "))
        known = {choice: place for place, choice in enumerate(spelt)}
        places = np.array([*known.values(), -1])[pd.Index(list(known)).get_indexer(parts)]
        is_known = places >= 0
        rows = parts.index.to_numpy()[is_known]
        return self._matrix(len(text), np.unique(rows), rows, places[is_known] + 1)

    def _encode_flags(self, text: pd.Series) -> Sparse:
        flags = canonical(text).map(values.FLAGS).to_numpy(float)
        rows = np.flatnonzero(flags == 1)
        return self._matrix(len(text), np.flatnonzero(~np.isnan(flags)), rows, np.ones_like(rows))

    def _encode_reals(self, text: pd.Series) -> Sparse:
        reals = self.reals(text)
        rows = np.flatnonzero(np.isfinite(reals).all(1))
        standard = np.zeros_like(reals)
        standard[rows] = np.clip((reals[rows] - self.centre) / self.spread, -1.5, 1.5)
        binned = rows if self.edges else rows[:0]
        bins = np.digitize(reals[binned, 0], self.edges or [0])
        labels = self._matrix(len(text), rows, binned, bins + 1)
        return sp.hstack([labels[:, : labels.shape[1] - len(self.centre)], sp.csr_matrix(standard)], "csr")

    def _matrix(self, count: int, present: Ints, rows: Ints, units: Ints) -> Sparse:
        """Returns (count, units), with a 1 at each (row, unit), and in unit 0 of the rows that are `present`."""
        rows = np.r_[present, rows].astype(int)
        units = np.r_[np.zeros_like(present), units].astype(int)
        return sp.csr_matrix((np.ones(len(rows)), (rows, units)), (count, len(self.units()))).minimum(1)


@stored("encoding", "attributes")
@dataclass(frozen=True)
class Encoding:
    attributes: list[Attribute] = field(default_factory=list)

    @property
    def names(self) -> list[str]:
        return [name for attribute in self.attributes for name, _ in attribute.units()]

    @cached_property
    def widths(self) -> list[int]:
        """Returns the number of each attribute's units."""
        return [len(attribute.units()) for attribute in self.attributes]

    @property
    def width(self) -> int:
        return sum(self.widths)

    @property
    def sorts(self) -> Ints:
        return np.array([sort for attribute in self.attributes for _, sort in attribute.units()], int)

    @property
    def is_word(self) -> Bools:
        """Says whether each unit is a word of some text."""
        return np.array([attribute.kind == "text" for attribute in self.attributes for _ in attribute.units()], bool)

    def encode(self, table: pd.DataFrame) -> Sparse:
        """Returns (rows, units) in float32. Each distinct value is parsed once."""
        if not self.attributes:
            return sp.csr_matrix((len(table), 0), dtype=np.float32)
        blocks = []
        codes = []
        for attribute in self.attributes:
            if attribute.name in table.columns:
                own_codes, texts = distinct_texts(table[attribute.name])
            else:
                own_codes, texts = np.zeros(len(table), int), ("",)
            blocks.append(_encoded(texts, attribute))
            codes.append(own_codes)
        return _side_by_side(blocks, codes)


@cached_for_few_texts
def _encoded(texts: Texts, attribute: Attribute) -> Sparse:
    return attribute.encode(plain_text(pd.Series(texts, dtype=object)))


def _side_by_side(blocks: list[Sparse], rows: list[Ints]) -> Sparse:
    """Returns the chosen rows of each block, side by side. It indexes once, since SciPy's calls cost much each."""
    first_rows, first_units = np.cumsum([(0, 0), *(block.shape for block in blocks)], axis=0).T.tolist()
    first_entries = np.cumsum([0, *(block.nnz for block in blocks)]).tolist()
    data = np.concatenate([block.data for block in blocks], dtype=np.float32)
    units = np.concatenate([block.indices + first for block, first in zip(blocks, first_units)])
    indptr = np.concatenate([[0], *(block.indptr[1:] + first for block, first in zip(blocks, first_entries))])
    diagonal = sp.csr_matrix((data, units, indptr), (first_rows[-1], first_units[-1]))

    # Each row of the result is a run of these, with one from each block.
    parts = diagonal[(np.column_stack(rows) + first_rows[:-1]).ravel()]
    row_starts = parts.indptr[:: len(blocks)].copy()
    return sp.csr_matrix((parts.data, parts.indices, row_starts), (len(rows[0]), first_units[-1]))


def has_labels(labels: Sparse) -> Bools:
    return np.diff(labels.indptr) > 0
