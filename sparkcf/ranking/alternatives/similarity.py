"""Ordering an item's alternatives by a weighted sum of content, shared users and popularity."""

from collections.abc import Iterator

import numpy as np
import scipy.sparse as sp

from sparkcf.core.arrays import Floats, Ints, Sparse
from sparkcf.core.caching import LruCache
from sparkcf.core.interactions import Interactions
from sparkcf.core.numerics.sparse import kept_entries, row_numbers
from sparkcf.models.predictor import with_zero_row
from sparkcf.models.scorer import Scorer
from sparkcf.ranking.alternatives.content import Alternatives
from sparkcf.ranking.candidates import CANDIDATES, Candidates
from sparkcf.ranking.queries import Queries
from sparkcf.ranking.rankers.exposure import ExposureRanker
from sparkcf.ranking.retrieval.lazy_ranking import LazyRanking
from sparkcf.ranking.retrieval.pool import Pool
from sparkcf.ranking.retrieval.retriever import query_blocks
from sparkcf.ranking.retrieval.search import Search
from sparkcf.ranking.rules.rules import Ranking
from sparkcf.ranking.signals.attributes import Attributes
from sparkcf.ranking.signals.links import Links
from sparkcf.ranking.signals.neighbours import TAIL
from sparkcf.ranking.signals.signal_set import Signals
from sparkcf.ranking.top_k import best_per_row, ranks_within

# The weights in the sum, where the content's is 1.
# They are fixed, since a log does not say what was taken instead of what.
_BEHAVIOUR_WEIGHT = 0.4
_POPULARITY_WEIGHT = 0.02  # only to break ties
_HALF_TRUSTED_USERS = 10  # an item with this many gets half the behaviour's weight
_ITEMS_PER_TAG = 100  # outside the pool, only a tag's most popular items are found by it


class Similarity:
    def __init__(
        self, alternatives: Alternatives, scorer: Scorer, exposure: ExposureRanker, signals: Signals | None
    ) -> None:
        self._alternatives = alternatives
        self._exposure = exposure
        self._tail_links = signals.personal.get(TAIL) if signals else None
        self._item_vectors = scorer.predictor.item_vectors()
        self._head = len(exposure.item_factors)
        counts = np.maximum(scorer.item_counts, scorer.was_seen)
        self._trust = np.sqrt(_BEHAVIOUR_WEIGHT * counts / (counts + _HALF_TRUSTED_USERS), dtype=np.float32)
        self._prior = (_POPULARITY_WEIGHT * np.log(counts + 2) / np.log(counts.max() + 2)).astype(np.float32)
        self._searches: LruCache[Search] = LruCache()  # by width

    def rankings(self, items: Ints, width: int) -> Iterator[tuple[slice, Ranking]]:
        """Yields each block of the items, with its order of the catalogue."""
        prior = self._prior
        if self._alternatives.head_only:
            prior = prior[: self._head]
            width = self._head
        search = self._searches.get(width, lambda: Search(prior, width)).afresh()
        for part in query_blocks(len(items), search.pool):
            yield part, self._order(items[part], search)

    def _order(self, items: Ints, search: Search) -> Ranking:
        item_count = len(self._prior)
        queries = Queries.of_items(Interactions.one_each(items, item_count))
        directions = self._directions(items)
        content = self._alternatives.likeness

        def score_pool(rows: Ints, pool: Pool) -> Floats:
            cosines = directions[rows] @ pool.prepared(self, lambda _: self._head_rows(pool.numbers)).T
            if self._alternatives.head_only:
                return cosines
            likeness = content.retrieve(queries, pool)[rows] if content else 0
            return self._scores(items[rows], pool.items, cosines, likeness)

        matches = Candidates.none(len(items), item_count)
        scores = np.zeros((len(items), 0))
        if content and not search.pool.is_whole:
            matches = self._sharing_tags(content, items, search.pool)
            cosines = np.einsum("qd,qsd->qs", directions, self._head_rows(matches.items))
            scores = self._scores(items, matches.items, cosines, content.score(queries, matches)[:, 0])
            scores = np.where(matches.filled, scores, -np.inf)
        return LazyRanking(matches.items, scores, np.full(len(items), np.inf), search, score_pool)

    def _scores(self, items: Ints, others: Ints | slice, cosines: Floats, likeness: Floats | int) -> Floats:
        """Returns scores from 0 to 1. Behaviour counts as far as both items have enough users."""
        behaviour = np.maximum(cosines, 0) * self._trust[items, None] * self._trust[others]
        content_weight = 1 if self._alternatives.content else 0
        most = np.float32(content_weight + _BEHAVIOUR_WEIGHT + _POPULARITY_WEIGHT)
        return (behaviour + np.maximum(likeness, 0) + self._prior[others]) / most

    def _sharing_tags(self, content: Attributes, items: Ints, pool: Pool) -> Candidates:
        """Returns the items outside the pool that share the most with each item, by an inverted index of the tags."""

        def inverted_index(_: object) -> Sparse:
            outside = np.flatnonzero(pool.every_column < 0)
            outside = outside[np.argsort(-self._prior[outside], kind="stable")]
            by_tag = sp.csr_matrix(content.rows[outside].T)
            by_tag = kept_entries(by_tag, ranks_within(row_numbers(by_tag.indptr)) <= _ITEMS_PER_TAG)
            return sp.csr_matrix((by_tag.data, outside[by_tag.indices], by_tag.indptr), content.rows.shape[::-1])

        votes = sp.coo_matrix(content.rows[items] @ pool.prepared(content.rows, inverted_index))
        return Candidates.of(best_per_row(votes.row, votes.col, votes.data, CANDIDATES), len(items), pool.item_count)

    def _head_rows(self, items: Ints) -> Floats:
        """Returns the items' directions, with zeros for those of the tail."""
        distinct, places = np.unique(np.minimum(items, self._head), return_inverse=True)
        of_head = head_directions(self._exposure, self._item_vectors, distinct[distinct < self._head])
        return with_zero_row(of_head).take(places.reshape(items.shape), 0)

    def _directions(self, items: Ints) -> Floats:
        """Returns the items' directions. A tail item has its neighbours', or with none, its attributes'."""
        head = self._head
        directions = self._head_rows(items)
        if (items < head).all():
            return directions
        tail, places = np.unique(items[items >= head], return_inverse=True)
        of_tail = np.zeros((len(tail), directions.shape[1]), np.float32)
        links = self._tail_links
        if isinstance(links, Links):
            rows = tail[tail < head + len(links.targets)] - head
            of_tail[: len(rows)] = np.einsum("il,ild->id", links.weights[rows], self._head_rows(links.targets[rows]))
        is_unlinked = ~of_tail.any(1)
        from_attributes = self._exposure.factors_of(tail)
        of_tail[is_unlinked, : from_attributes.shape[1]] = from_attributes[is_unlinked]
        directions[items >= head] = _unit_rows(of_tail)[places]
        return directions


def head_directions(exposure: ExposureRanker, vectors: Floats | None, items: Ints) -> Floats:
    """Returns rows whose products are the mean of two cosines: being chosen by the same people, and rated alike."""
    parts = [_unit_rows(exposure.item_factors[items])]
    if vectors is not None:
        parts.append(_unit_rows(vectors.take(items, 0, mode="clip")) * (items < len(vectors))[:, None])
    return (np.hstack(parts) / np.sqrt(len(parts))).astype(np.float32)


def _unit_rows(rows: Floats) -> Floats:
    return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-12)
