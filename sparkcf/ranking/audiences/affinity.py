"""How well some items suit a history. Each signal counts as a multiple of what it gives the average history."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import scipy.sparse as sp

from sparkcf.core.arrays import Bools, Floats, Ints, Sparse
from sparkcf.core.interactions import Interactions
from sparkcf.core.numerics.sparse import row_numbers
from sparkcf.ranking.candidates import CANDIDATES, Candidates
from sparkcf.ranking.pipeline import Pipeline
from sparkcf.ranking.queries import Queries
from sparkcf.ranking.rankers.ranker import item_tiles
from sparkcf.ranking.retrieval.pool import Pool
from sparkcf.ranking.signals.links import Links
from sparkcf.ranking.signals.repeats import REPEATS
from sparkcf.ranking.signals.svd import LowRank
from sparkcf.ranking.top_k import best_per_row

_LEAST_AFFINITY = np.float32(0.05)


class Affinity:
    """Scores that are about 1 for the average user. An item is named by its position among `items`, which rise."""

    def __init__(self, pipeline: Pipeline, items: Ints) -> None:
        self._items = items
        self._item_count = len(pipeline.scorer.catalogue)
        self._exposure = pipeline.exposure
        self._vectors = LowRank(pipeline.exposure.projection, pipeline.exposure.item_factors).vectors
        personal = pipeline.signals.personal if pipeline.signals else {}
        signals = [signal for name, signal in personal.items() if name != REPEATS]
        self._dense = [each for each in signals if not isinstance(each, Links)]
        self._links = [each.matrix(self._item_count)[:, items].tocsc() for each in signals if isinstance(each, Links)]
        self._scales = self._scales_from(_average_history(pipeline.exposure.popularity * pipeline.scorer.was_seen))

    def of_items(self, positions: Ints) -> Callable[[Queries], Floats]:
        """Returns a function that gives (queries, positions)."""
        pool = Pool(self._items[positions], self._item_count)
        links = self._scaled_links(positions)
        scales = self._scales[:, positions]
        factors = self._exposure.factors_of(pool.items) * scales[0, :, None]

        def affinities(queries: Queries) -> Floats:
            total = self._vectors(queries) @ factors.T
            np.maximum(total, 0, out=total)
            for signal, scale in zip(self._dense, scales[1:]):
                scores = signal.retrieve(queries, pool)
                np.maximum(scores, 0, out=scores)
                scores *= scale
                total += scores
            if links:
                votes = _votes(queries, links)
                total[row_numbers(votes.indptr), votes.indices] += votes.data
            total /= _weights(queries)[:, None]
            total += _LEAST_AFFINITY
            return total

        return affinities

    def of_linked(self, among: Bools) -> Callable[[Queries], tuple[Ints, Ints, Floats]]:
        """Returns a function that gives the rows, positions and affinities of each query's most linked items."""
        positions = np.flatnonzero(among)
        links = self._scaled_links(positions)

        def affinities(queries: Queries) -> tuple[Ints, Ints, Floats]:
            votes = _votes(queries, links) if links else sp.csr_matrix((1, 1), dtype=np.float32)
            best = best_per_row(row_numbers(votes.indptr), positions[votes.indices], votes.data, CANDIDATES)
            items = self._items[best.items]
            scales = self._scales[:, best.items]

            distinct, places = np.unique(items, return_inverse=True)
            factors = self._exposure.factors_of(distinct)[places]
            exposures = np.einsum("ij,ij->i", self._vectors(queries)[best.rows], factors)
            total = best.scores + np.maximum(exposures, 0) * scales[0]
            candidates = Candidates.of(best._replace(items=items), len(queries), self._item_count)
            slots = candidates.slots_of(best.rows, items)
            for signal, scale in zip(self._dense, scales[1:]):
                total += np.maximum(signal.retrieval_scores(queries, candidates)[best.rows, slots], 0) * scale
            return best.rows, best.items, total / _weights(queries)[best.rows] + _LEAST_AFFINITY

        return affinities

    def _scales_from(self, average: Queries) -> Floats:
        """Returns (signals, positions), by which the average history's scores add up to 1 for each item.

        The exposure comes first, then the dense signals, and then the links.
        """
        items = self._items
        vector = self._vectors(average)[0]
        usual = [np.concatenate([self._exposure.factors_of(items[tile]) @ vector for tile in item_tiles(len(items))])]
        usual += [signal.retrieve(average, Pool(items, self._item_count))[0] for signal in self._dense]
        usual += [links.T @ average.overall for links in self._links]
        shares = np.array(usual) / average.overall.sum()
        is_counted = shares > 1e-12
        return (is_counted / np.maximum(shares, 1e-12) / np.maximum(is_counted.sum(0), 1)).astype(np.float32)

    def _scaled_links(self, positions: Ints) -> list[Sparse]:
        scales = self._scales[1 + len(self._dense) :, positions]
        return [(links[:, positions] @ sp.diags(scale)).tocsr() for links, scale in zip(self._links, scales)]


def _votes(queries: Queries, links: list[Sparse]) -> Sparse:
    histories = queries.pairs.matrix(queries.overall)
    by_signal = [histories @ table for table in links]
    for votes in by_signal:
        np.maximum(votes.data, 0, out=votes.data)
    return sum(by_signal[1:], by_signal[0])


def _weights(queries: Queries) -> Floats:
    return np.maximum(np.bincount(queries.rows, np.abs(queries.overall), len(queries)), 1e-9).astype(np.float32)


def _average_history(popularity: Floats) -> Queries:
    count = len(popularity)
    pairs = Interactions.events(np.array([0, count], np.int32), np.arange(count), count)
    return replace(Queries.of_items(pairs), views=popularity.astype(np.float32)[:, None])
