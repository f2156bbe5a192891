"""The rough order on a large catalogue, over only the likeliest items and those that a user's links point to."""

import numpy as np
import scipy.sparse as sp

from sparkcf.core.arrays import Bools, Floats, Ints, Sparse
from sparkcf.core.users import Users
from sparkcf.models.trends import EVER
from sparkcf.ranking.histories import Histories
from sparkcf.ranking.places import PLACES, Shortlist
from sparkcf.ranking.request import Lists, Request, UserRules
from sparkcf.ranking.shortlist import Shortlister
from sparkcf.ranking.signals import DenseSignal, SparseSignal
from sparkcf.ranking.top_k import best_per_row, leading_cells

EXACT_UP_TO_ITEMS = 50_000
COMMON_ITEMS, _NEW_ITEMS = 24_576, 2048


class Candidates:
    """For one request. A user's list does not depend on who else is in the block."""

    def __init__(self, shortlister: Shortlister, request: Request) -> None:
        gain, factor = shortlister.signals.rough_terms
        self._gain, self._factor = gain, factor * shortlister.exposure.long_tail_factors(slice(None), request.long_tail)
        self._eligible = np.ones(len(gain), bool) if request.eligible is None else request.eligible
        self._top_k, self.common = request.top_k, _common_items(shortlister, self._factor, self._eligible)
        self._columns = np.full(len(gain), -1, np.int32)
        self._columns[self.common] = np.arange(len(self.common))
        voters = shortlister.voters
        self._sparse = [(each, weight) for each, weight in voters if isinstance(each, SparseSignal)]
        self._dense = [
            (each, each.among(self.common), weight) for each, weight in voters if isinstance(each, DenseSignal)
        ]

    def may_run_short(self, users: Users, rules: UserRules) -> Bools:
        """Of users who have seen or are denied so many items that the whole catalogue must be searched."""
        barred = users.history.counts + (0 if rules.denied is None else rules.denied.getnnz(1))
        return barred + max(PLACES, self._top_k) > COMMON_ITEMS

    def rough_lists(self, users: Users, histories: Histories, request: Request, rules: UserRules) -> Lists:
        seen = histories.pairs.pattern()[: len(users) * (not request.include_seen)]
        seen.resize(histories.pairs.shape)
        total = np.tile(self._gain[self.common].astype(np.float32), (len(users), 1))
        linked, linked_total = self._with_votes(total, histories, seen, rules.denied)
        seen_cells = self._cells(seen)
        for signal, rough, weight in self._dense:
            scores = rough(histories)
            scores[seen_cells] = 0
            scale = weight / np.maximum(scores.max(1, keepdims=True), np.float32(1e-9))
            total += np.multiply(scores, scale, out=scores)
            linked_total += scale * signal.rough_at(histories, linked)
        total *= self._factor[self.common]
        total[seen_cells] = total[:, ~self._eligible[self.common]] = -np.inf
        if rules.denied is not None:
            total[self._cells(rules.denied)] = -np.inf
        rows, columns = leading_cells(total, count := max(PLACES, request.top_k))
        scores = np.r_[total[rows, columns], (linked_total * self._factor[linked.items])[linked.real]]
        rows, items = np.r_[rows, np.nonzero(linked.real)[0]], np.r_[self.common[columns], linked.items[linked.real]]
        return best_per_row(rows, items, scores.astype(np.float32), count)

    def _with_votes(
        self, total: Floats, histories: Histories, seen: Sparse, denied: Sparse
    ) -> tuple[Shortlist, Floats]:
        """Add the votes for common items to `total`. Returns the best other items, and their rough sums so far."""
        items, sums = np.zeros((len(total), PLACES), np.int32), np.zeros((len(total), PLACES), np.float32)
        real, scratch = np.zeros(items.shape, bool), np.zeros(len(self._gain), np.float32)
        tables = [(signal.votes(histories), weight) for signal, weight in self._sparse]
        for row in range(len(total) if tables else 0):
            had, named = _row(seen, row)[0], []
            for table, weight in tables:
                targets, votes = _row(table, row)
                before = scratch[had]
                scratch[had] = np.nan
                votes = votes[unseen := ~np.isnan(scratch[targets])]
                scratch[had] = before
                scratch[targets[unseen]] += votes * (weight / max(votes.max(initial=0), 1e-9))
                named.append(targets[unseen])
            targets, votes = _taken(scratch, named)
            common = (columns := self._columns[targets]) >= 0
            total[row, columns[common]] += votes[common]
            open_ = ~common & self._eligible[targets]
            if denied is not None:
                open_ &= ~np.isin(targets, _row(denied, row)[0])
            targets, votes = targets[open_], votes[open_] + self._gain[targets[open_]]
            best = np.argpartition(-votes * self._factor[targets], min(PLACES, len(votes)) - 1)[:PLACES]
            items[row, : len(best)], sums[row, : len(best)], real[row, : len(best)] = targets[best], votes[best], True
        return Shortlist(items, real, len(self._gain)), sums

    def _cells(self, pairs: Sparse) -> tuple[Ints, Ints]:
        entries = sp.coo_matrix(pairs)
        columns = self._columns[entries.col]
        return entries.row[columns >= 0], columns[columns >= 0]


def _common_items(shortlister: Shortlister, factor: Floats, eligible: Bools) -> Ints:
    """The most met of late, the same among the eligible, and the last that only their attributes can recommend."""
    met = shortlister.signals.trend.met[EVER]
    order = np.argsort(-factor * np.sqrt(met), kind="stable")
    described = shortlister.scorer.item_described | shortlister.signals.has_words
    new = np.flatnonzero((met == 0) & described & eligible)[-_NEW_ITEMS:]
    return np.unique(np.r_[order[:COMMON_ITEMS], order[eligible[order]][:COMMON_ITEMS], new])


def _row(matrix: Sparse, row: int) -> tuple[Ints, Floats]:
    entries = slice(matrix.indptr[row], matrix.indptr[row + 1])
    return matrix.indices[entries], matrix.data[entries]


def _taken(scratch: Floats, named: list[Ints]) -> tuple[Ints, Floats]:
    """Each named item once, with its sum. It leaves the scratch space at 0."""
    targets, sums = [], []
    for items in named:
        values = scratch[items]
        scratch[items] = 0
        targets.append(items[values != 0])
        sums.append(values[values != 0])
    return np.concatenate(targets), np.concatenate(sums)
