"""What a shopper would take instead of an item: by attributes and text first, and then by who else chose both."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import scipy.sparse as sp

from sparkcf.core.arrays import Bools, Floats, Ints, Sparse
from sparkcf.core.interactions import Interactions
from sparkcf.core.numerics.sparse import kept_entries, row_numbers
from sparkcf.core.stored import stored
from sparkcf.core.users import Items
from sparkcf.dataset.dataset import Dataset
from sparkcf.models.predictor import extended
from sparkcf.models.scorer import Scorer
from sparkcf.ranking.candidates import CANDIDATES, Candidates
from sparkcf.ranking.queries import Queries
from sparkcf.ranking.rankers.exposure import ExposureRanker
from sparkcf.ranking.retrieval.pool import Pool
from sparkcf.ranking.retrieval.retriever import query_blocks
from sparkcf.ranking.retrieval.search import Search
from sparkcf.ranking.retrieval.shortlist import Shortlist
from sparkcf.ranking.rules.rules import Order
from sparkcf.ranking.signals.attributes import Attributes, unit_rows
from sparkcf.ranking.signals.links import Links
from sparkcf.ranking.signals.neighbours import TAIL
from sparkcf.ranking.signals.signal_set import Signals
from sparkcf.ranking.top_k import best_per_row, ranks_within

_BEHAVIOUR, _POPULARITY = 0.4, 0.02  # the content's weight is 1
_HALF_TRUSTED_USERS = 10
# Attributes whose rows are shorter than this say little, as a lone flag does, and count for less beside a text.
_TELLING_LENGTH = 5.0
# Things of every sort cost or weigh the same, so all the numbers together only order items that are otherwise alike.
# Their share of the content's weight is larger where the other attributes say less.
_LEAST_SHARE_OF_NUMBERS, _MOST_SHARE_OF_NUMBERS = 0.03, 0.2
_LEAST_WEIGHT_OF_NUMBERS_ALONE = 0.1
_ITEMS_PER_TAG = 100


@stored("content", "parts weights")
@dataclass(frozen=True)
class Content:
    """The items' attributes and text, whether or not the home page's ranker kept them."""

    parts: list[Attributes]
    weights: list[float]

    @classmethod
    def of(cls, dataset: Dataset) -> "Content | None":
        tags, encoding, plain = dataset.items.tags, dataset.tag_encoding, np.zeros(len(dataset.items))
        reads = [np.flatnonzero(each) for each in (~encoding.is_word, encoding.is_word) if each.any()]
        parts = [Attributes.of(tags, encoding.sorts, plain, read) for read in reads]
        weights = np.array([_telling(tags[:, each.tags], each.rarity) for each in parts])
        return cls(parts, (weights / weights.sum()).tolist()) if parts else None

    def with_items(self, items: Items) -> "Content":
        return replace(self, parts=[each.with_items(items) for each in self.parts])

    @cached_property
    def joined(self) -> Attributes:
        """Whose products are the weighted mean of the parts' cosines."""
        return _joined([each.rows for each in self.parts], self.weights)


@stored("alternatives.section", "part columns weight")
@dataclass(frozen=True)
class Section:
    """Some columns of one part of the content, whose cosine is taken apart from the others'."""

    part: int
    columns: Ints
    weight: float


def _sections(dataset: Dataset, content: Content) -> list[Section] | None:
    """Returns sections that set the numbers and dates apart, or None if the items have none."""
    attributes = dataset.tag_encoding.attributes
    is_number: Bools = np.array([each.kind in ("number", "date") for each in attributes for _ in each.units()], bool)
    if not is_number.any():
        return None
    numbers, others = list[Section](), list[Section]()
    for place, part in enumerate(content.parts):
        tags = dataset.items.tags[:, part.tags]
        for found, is_wanted in ((numbers, is_number[part.tags]), (others, ~is_number[part.tags])):
            if len(columns := np.flatnonzero(is_wanted)):
                found.append(Section(place, columns, _telling(tags[:, columns], part.rarity[columns])))
    (measures,) = numbers
    if not others:
        # Squared, so that a lone price counts for less than who chose the items, and many measurements for more.
        return [replace(measures, weight=max(measures.weight**2, _LEAST_WEIGHT_OF_NUMBERS_ALONE))]
    total = sum(each.weight for each in others)
    has_vector = any(each.kind == "vector" for each in attributes)  # its rows are short, however much they say
    untold = 0 if has_vector else 1 - total
    share = max(_LEAST_SHARE_OF_NUMBERS, _MOST_SHARE_OF_NUMBERS * untold)
    others = [replace(each, weight=each.weight / total * (1 - share)) for each in others]
    return [*others, replace(measures, weight=share)]


def _telling(tags: Sparse, rarity: Floats) -> float:
    """Returns how much these tags say of an item that has any, from 0.01 to 1."""
    squares = tags.power(2) @ rarity**2
    mean_square = squares.sum() / max(np.count_nonzero(squares), 1)
    return float(np.clip(mean_square / _TELLING_LENGTH**2, 0.01, 1))


def _joined(blocks: list[Sparse], weights: list[float]) -> Attributes:
    rows = sp.hstack([block * weight**0.5 for block, weight in zip(blocks, weights)], "csr", np.float32)
    return Attributes(rows, np.ones(rows.shape[1], np.float32), np.ones(rows.shape[0], np.float32))


@stored("alternatives", "content head_only sections")
@dataclass(frozen=True)
class Alternatives:
    content: Content | None
    head_only: bool = False  # and by behaviour alone, as the models of formats 1 and 2 list them
    sections: list[Section] | None = None  # without them, the content is weighed as it is for baskets

    @classmethod
    def of(cls, dataset: Dataset, content: Content | None) -> "Alternatives":
        return cls(content, sections=_sections(dataset, content) if content else None)

    @cached_property
    def likeness(self) -> Attributes | None:
        """Returns rows whose products say how alike two items' descriptions are, from -1 to 1."""
        if not (self.content and self.sections):
            return self.content.joined if self.content else None
        blocks = [self.content.parts[each.part].rows[:, each.columns] for each in self.sections]
        blocks = [unit_rows(block, np.ones(block.shape[1], np.float32)) for block in blocks]
        return _joined(blocks, [each.weight for each in self.sections])

    def with_items(self, items: Items) -> "Alternatives":
        return replace(self, content=self.content and self.content.with_items(items))


NEAREST_IN_HEAD = Alternatives(None, head_only=True)


class Similarity:
    def __init__(self, how: Alternatives, scorer: Scorer, exposure: ExposureRanker, signals: Signals | None) -> None:
        self._how, self._exposure, self._tail = how, exposure, signals.personal.get(TAIL) if signals else None
        self._of_head, counts = head_directions(scorer, exposure), np.maximum(scorer.item_counts, scorer.was_seen)
        self._trust = np.sqrt(_BEHAVIOUR * counts / (counts + _HALF_TRUSTED_USERS), dtype=np.float32)
        self._prior = (_POPULARITY * np.log(counts + 2) / np.log(counts.max() + 2)).astype(np.float32)
        self._pools: dict[bool, Pool] = {}  # by whether the search is exact

    def orders(self, items: Ints, exact: bool) -> Iterator[tuple[slice, Order]]:
        search = self._search(exact)
        for part in query_blocks(len(items), search.pool):
            yield part, self._order(items[part], search)

    def _search(self, exact: bool) -> Search:
        """A search remembers what its rules admit, so each call gets a new one. Only the pool is used again."""
        if self._how.head_only:
            return Search.only(Pool(slice(0, len(self._of_head)), len(self._prior)))
        search = Search(self._prior, exact)
        search.pool = self._pools.setdefault(exact, search.pool)
        return search

    def _order(self, items: Ints, search: Search) -> Order:
        queries, directions = Queries.of_items(Interactions.one_each(items, len(self._prior))), self._directions(items)
        content = self._how.likeness

        def in_pool(rows: Ints, pool: Pool) -> Floats:
            if self._how.head_only:
                return directions[rows] @ self._of_head.T
            cosines = directions[rows] @ pool.prepared(self, lambda _: self._head_rows(pool.at(np.arange(len(pool))))).T
            shared = content.retrieve(queries, pool)[rows] if content else 0
            return self._scores(items[rows], pool.items, cosines, shared)

        matches, scores = Candidates.none(len(items), len(self._prior)), np.zeros((len(items), 0))
        if content and search.goes_further:
            matches = self._sharing_tags(content, items, search.pool)
            cosines = np.einsum("qd,qsd->qs", directions, self._head_rows(matches.items))
            scores = self._scores(items, matches.items, cosines, content.score(queries, matches)[:, 0])
            scores = np.where(matches.filled, scores, -np.inf)
        return Shortlist(matches.items, scores, np.full(len(items), np.inf), search, in_pool)

    def _scores(self, items: Ints, others: Ints | slice, cosines: Floats, shared: Floats | int) -> Floats:
        """From 0 to 1. Behaviour counts as far as both items have enough users."""
        scores = np.maximum(cosines, 0) * self._trust[items, None] * self._trust[others] + np.maximum(shared, 0)
        return (scores + self._prior[others]) / np.float32(bool(self._how.content) + _BEHAVIOUR + _POPULARITY)

    def _sharing_tags(self, content: Attributes, items: Ints, pool: Pool) -> Candidates:
        """Outside the pool, by the most popular items of each tag."""

        def postings(_: object) -> Sparse:
            outside = np.flatnonzero(pool.columns(np.arange(pool.item_count)) < 0)
            outside = outside[np.argsort(-self._prior[outside], kind="stable")]
            by_tag = sp.csr_matrix(content.rows[outside].T)
            by_tag = kept_entries(by_tag, ranks_within(row_numbers(by_tag.indptr)) <= _ITEMS_PER_TAG)
            return sp.csr_matrix((by_tag.data, outside[by_tag.indices], by_tag.indptr), content.rows.shape[::-1])

        votes = sp.coo_matrix(content.rows[items] @ pool.prepared(content.rows, postings))
        return Candidates.of(best_per_row(votes.row, votes.col, votes.data, CANDIDATES), len(items), pool.item_count)

    def _head_rows(self, items: Ints) -> Floats:
        return self._of_head.take(items, 0, mode="clip") * (items < len(self._of_head))[..., None]

    def _directions(self, items: Ints) -> Floats:
        """A tail item points as its neighbours in the head do, or with none, as its attributes suggest."""
        head, rows = len(self._of_head), self._head_rows(items)
        tail, places = np.unique(items[items >= head], return_inverse=True)
        mine, item_factors = np.zeros((len(tail), rows.shape[1]), np.float32), self._exposure.factors_of(tail)
        if isinstance(links := self._tail, Links):
            linked = tail[tail < head + len(links.targets)] - head
            mine[: len(linked)] = np.einsum("il,ild->id", links.weights[linked], self._head_rows(links.targets[linked]))
        unlinked = ~mine.any(1)
        mine[unlinked, : item_factors.shape[1]] = item_factors[unlinked]
        rows[items >= head] = _unit_rows(mine)[places]
        return rows


def head_directions(scorer: Scorer, exposure: ExposureRanker) -> Floats:
    """Their products are the mean of two cosines: being chosen by the same people, and rated alike."""
    item_factors, vectors = exposure.item_factors, scorer.predictor.item_vectors()
    parts, count = [item_factors], len(item_factors)
    parts += [] if vectors is None else [extended(vectors[:count], max(count - len(vectors), 0))]
    return (np.hstack(list(map(_unit_rows, parts))) / np.sqrt(len(parts))).astype(np.float32)


def _unit_rows(rows: Floats) -> Floats:
    return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-12)
