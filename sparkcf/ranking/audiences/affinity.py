"""How well some items suit a history. Each signal counts as a multiple of what it gives the average history."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import scipy.sparse as sp

from sparkcf.core.arrays import Bools, Floats, Ints, Sparse
from sparkcf.core.interactions import Interactions
from sparkcf.core.numerics.batches import chunks
from sparkcf.core.numerics.sparse import row_numbers
from sparkcf.ranking.candidates import CANDIDATES, Candidates
from sparkcf.ranking.pipeline import Pipeline
from sparkcf.ranking.queries import Queries
from sparkcf.ranking.retrieval.pool import Pool
from sparkcf.ranking.signals.links import Links
from sparkcf.ranking.signals.repeats import REPEATS
from sparkcf.ranking.signals.signal import dense_scores
from sparkcf.ranking.signals.svd import LowRank
from sparkcf.ranking.top_k import ITEMS_PER_TILE, best_per_row

_LEAST_APPEAL = np.float32(0.05)


class Appeal:
    """About 1 for the average user. Items are named by their positions among `items`, which rise."""

    def __init__(self, pipeline: Pipeline, items: Ints) -> None:
        exposure, self._items, self._count = pipeline.exposure, items, len(pipeline.scorer.catalogue)
        personal = pipeline.signals.personal if pipeline.signals else {}
        signals = [signal for name, signal in personal.items() if name != REPEATS]
        self._exposure, self._vectors = exposure, LowRank(exposure.projection, exposure.item_factors).vectors
        self._dense = [each for each in signals if not isinstance(each, Links)]
        self._links = [each.matrix(self._count)[:, items].tocsc() for each in signals if isinstance(each, Links)]
        everyone, pool = _average_history(exposure.popularity * pipeline.scorer.was_seen), Pool(items, self._count)
        vector = self._vectors(everyone)[0]
        usual = [
            np.concatenate([exposure.factors_of(items[tile]) @ vector for tile in chunks(len(items), ITEMS_PER_TILE)])
        ]
        usual += [dense_scores(each, everyone, pool)[0] for each in self._dense]
        usual += [each.T @ everyone.overall for each in self._links]
        counted = (shares := np.array(usual) / everyone.overall.sum()) > 1e-12
        self._scales = (counted / np.maximum(shares, 1e-12) / np.maximum(counted.sum(0), 1)).astype(np.float32)

    def of_items(self, positions: Ints) -> Callable[[Queries], Floats]:
        """A function to (queries, positions)."""
        pool, links = Pool(self._items[positions], self._count), self._scaled_links(positions)
        factors, scales = self._exposure.factors_of(pool.items), self._scales[:, positions]

        def appeal(queries: Queries) -> Floats:
            total = np.maximum(self._vectors(queries := _all_latest(queries)) @ factors.T, 0) * scales[0]
            for signal, scale in zip(self._dense, scales[1:]):
                total += np.maximum(dense_scores(signal, queries, pool), 0) * scale
            if links:
                total += _votes(queries, links).toarray()
            return total / _weights(queries)[:, None] + _LEAST_APPEAL

        return appeal

    def of_linked(self, among: Bools) -> Callable[[Queries], tuple[Ints, Ints, Floats]]:
        """A function to the rows, positions and appeal of the items `among` these that each query links to most."""
        links = self._scaled_links(positions := np.flatnonzero(among))

        def appeal(queries: Queries) -> tuple[Ints, Ints, Floats]:
            votes = _votes(queries := _all_latest(queries), links) if links else sp.csr_matrix((1, 1), dtype=np.float32)
            best = best_per_row(row_numbers(votes.indptr), positions[votes.indices], votes.data, CANDIDATES)
            rows, items, scales = best.rows, self._items[best.items], self._scales[:, best.items]
            distinct, places = np.unique(items, return_inverse=True)
            exposures = np.einsum("ij,ij->i", self._vectors(queries)[rows], self._exposure.factors_of(distinct)[places])
            total = best.scores + np.maximum(exposures, 0) * scales[0]
            candidates = Candidates.of(best._replace(items=items), len(queries), self._count)
            slots = candidates.cells(rows, items) - rows * (candidates.items.shape[1] + 1)
            for signal, scale in zip(self._dense, scales[1:]):
                total += np.maximum(signal.retrieval_scores(queries, candidates)[rows, slots], 0) * scale
            return rows, best.items, total / _weights(queries)[rows] + _LEAST_APPEAL

        return appeal

    def _scaled_links(self, positions: Ints) -> list[Sparse]:
        scales = self._scales[1 + len(self._dense) :, positions]
        return [(links[:, positions] @ sp.diags(scale)).tocsr() for links, scale in zip(self._links, scales)]


def _votes(queries: Queries, links: list[Sparse]) -> Sparse:
    histories = queries.pairs.matrix(queries.overall)
    for votes in (by_signal := [histories @ each for each in links]):
        np.maximum(votes.data, 0, out=votes.data)
    return sum(by_signal[1:], by_signal[0])


def _weights(queries: Queries) -> Floats:
    return np.maximum(np.bincount(queries.rows, np.abs(queries.overall), len(queries)), 1e-9).astype(np.float32)


def _all_latest(queries: Queries) -> Queries:
    return replace(queries, is_latest=np.ones_like(queries.is_latest))


def _average_history(popularity: Floats) -> Queries:
    items, weights = np.arange(count := len(popularity), dtype=np.int32), popularity.astype(np.float32)[:, None]
    pairs = Interactions(np.array([0, count], np.int32), items, count, np.full(count, np.nan, np.float32))
    return Queries(pairs, weights, weights[:, :0], np.ones(count, bool))
