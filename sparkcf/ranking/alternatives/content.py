"""How alike two items' descriptions are."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import scipy.sparse as sp

from sparkcf.core.arrays import Bools, Floats, Ints, Sparse
from sparkcf.core.caching import PicklesOnlyFields
from sparkcf.core.stored import stored
from sparkcf.core.users import Items
from sparkcf.dataset.dataset import Dataset
from sparkcf.ranking.signals.attributes import Attributes, unit_rows

# Attributes whose rows are shorter than this say little, as a lone flag does, and count for less beside a text.
_INFORMATIVE_LENGTH = 5.0
# Things of every sort cost or weigh the same, so all the numbers together only order items that are otherwise alike.
# Their share of the content's weight is larger where the other attributes say less.
_LEAST_SHARE_OF_NUMBERS = 0.03
_MOST_SHARE_OF_NUMBERS = 0.2
_LEAST_WEIGHT_OF_NUMBERS_ALONE = 0.1


@stored("content", "parts weights")
@dataclass(frozen=True)
class Content(PicklesOnlyFields):
    """The items' attributes and their text, whether or not the reranker of users' lists kept them."""

    parts: list[Attributes]
    weights: list[float]

    @classmethod
    def of(cls, dataset: Dataset) -> "Content | None":
        tags = dataset.items.tags
        encoding = dataset.tag_encoding
        no_counts = np.zeros(len(dataset.items))
        parts = [
            Attributes.of(tags, encoding.sorts, no_counts, np.flatnonzero(is_read))
            for is_read in (~encoding.is_word, encoding.is_word)
            if is_read.any()
        ]
        if not parts:
            return None
        weights = np.array([_informativeness(tags[:, part.tags], part.rarity) for part in parts])
        return cls(parts, (weights / weights.sum()).tolist())

    def with_items(self, items: Items) -> "Content":
        return replace(self, parts=[part.with_items(items) for part in self.parts])

    @cached_property
    def joined(self) -> Attributes:
        """Returns rows whose products are the weighted mean of the parts' cosines."""
        return _joined([part.rows for part in self.parts], self.weights)


@stored("alternatives.section", "part columns weight")
@dataclass(frozen=True)
class Section:
    """Some columns of one part of the content, whose cosine is taken apart from the others'."""

    part: int
    columns: Ints
    weight: float


@stored("alternatives", "content head_only sections")
@dataclass(frozen=True)
class Alternatives(PicklesOnlyFields):
    content: Content | None
    head_only: bool = False  # the models of formats 1 and 2 list only the head, and by behaviour alone
    sections: list[Section] | None = None  # without them, the content is weighed as it is for baskets

    @classmethod
    def of(cls, dataset: Dataset, content: Content | None) -> "Alternatives":
        return cls(content, sections=_sections(dataset, content) if content else None)

    @cached_property
    def likeness(self) -> Attributes | None:
        """Returns rows whose products say how alike two items' descriptions are, from -1 to 1."""
        if not self.content:
            return None
        if not self.sections:
            return self.content.joined
        blocks = [self.content.parts[section.part].rows[:, section.columns] for section in self.sections]
        blocks = [unit_rows(block, np.ones(block.shape[1], np.float32)) for block in blocks]
        return _joined(blocks, [section.weight for section in self.sections])

    def with_items(self, items: Items) -> "Alternatives":
        return replace(self, content=self.content.with_items(items)) if self.content else self


NEAREST_IN_HEAD = Alternatives(None, head_only=True)


def _sections(dataset: Dataset, content: Content) -> list[Section] | None:
    """Returns sections that set the numbers and dates apart, or None if the items have none."""
    attributes = dataset.tag_encoding.attributes
    is_number = np.array([each.kind in ("number", "date") for each in attributes for _ in each.units()], bool)
    if not is_number.any():
        return None
    (numbers,) = _sections_of(is_number, dataset.items.tags, content)
    others = _sections_of(~is_number, dataset.items.tags, content)
    if not others:
        # Squared, so that a lone price counts for less than who chose the items, and many measurements for more.
        return [replace(numbers, weight=max(numbers.weight**2, _LEAST_WEIGHT_OF_NUMBERS_ALONE))]

    total = sum(section.weight for section in others)
    has_vector = any(each.kind == "vector" for each in attributes)  # its rows are short, however much they say
    unexplained = 0 if has_vector else 1 - total
    share = max(_LEAST_SHARE_OF_NUMBERS, _MOST_SHARE_OF_NUMBERS * unexplained)
    others = [replace(section, weight=section.weight / total * (1 - share)) for section in others]
    return [*others, replace(numbers, weight=share)]


def _sections_of(is_wanted: Bools, tags: Sparse, content: Content) -> list[Section]:
    """Returns a section for each part of the content that has any of the wanted tags."""
    sections = []
    for number, part in enumerate(content.parts):
        columns = np.flatnonzero(is_wanted[part.tags])
        if len(columns):
            weight = _informativeness(tags[:, part.tags][:, columns], part.rarity[columns])
            sections.append(Section(number, columns, weight))
    return sections


def _informativeness(tags: Sparse, rarity: Floats) -> float:
    """Returns how much these tags say of an item that has any, from 0.01 to 1."""
    squares = tags.power(2) @ rarity**2
    mean_square = squares.sum() / max(np.count_nonzero(squares), 1)
    return float(np.clip(mean_square / _INFORMATIVE_LENGTH**2, 0.01, 1))


def _joined(blocks: list[Sparse], weights: list[float]) -> Attributes:
    rows = sp.hstack([block * weight**0.5 for block, weight in zip(blocks, weights)], "csr", np.float32)
    return Attributes(rows, np.ones(rows.shape[1], np.float32), np.ones(rows.shape[0], np.float32))
