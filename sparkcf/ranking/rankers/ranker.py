"""What a ranker is, and the two that need nothing but the model."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from sparkcf.core.arrays import Floats, Ints
from sparkcf.core.task import EVENTS
from sparkcf.core.users import Users
from sparkcf.models.scorer import Scorer
from sparkcf.ranking.request import NO_LISTS, Lists, Request
from sparkcf.ranking.retrieval.pool import Pool
from sparkcf.ranking.retrieval.search import admit_enough
from sparkcf.ranking.rules.rules import Order, Rules, boosted
from sparkcf.ranking.top_k import ITEMS_PER_TILE, best_per_row, cells_from, item_tiles, leading_cells, user_blocks

_DEVIATIONS = 3


class Ranker(ABC):
    @abstractmethod
    def orders(self, scorer: Scorer, users: Users, request: Request) -> Iterator[tuple[slice, Order]]:
        """For each block of the users."""


class BoundedRanker(Ranker):
    """One matrix product puts a ceiling on every score, and only what reaches the k-th best is scored exactly.

    So the list equals that of sorting every eligible item.
    """

    @abstractmethod
    def ceilings(self, scorer: Scorer, users: Users, request: Request) -> Callable[[slice], Floats]:
        """A function from a range of items to (users, items)."""

    @abstractmethod
    def scores(
        self, scorer: Scorer, users: Users, request: Request, rows: Ints, items: Ints, ceilings: Floats
    ) -> Floats:
        """Of each pair, given its ceiling."""

    def tile_ceilings(self, scorer: Scorer, users: Users, request: Request) -> Callable[[slice], Floats]:
        """A function from a range of items to what no ceiling there is above, per user. It should be far cheaper."""
        return lambda _: np.full(len(users), np.inf)

    def orders(self, scorer: Scorer, users: Users, request: Request) -> Iterator[tuple[slice, Order]]:
        for part in user_blocks(len(users), len(scorer.catalogue)):
            yield part, partial(self._leading, scorer, users[part], request)

    def _leading(self, scorer: Scorer, block: Users, request: Request, asked: Ints, rules: Rules, count: int) -> Lists:
        users = block if len(asked) == len(block) else block[asked]
        return self._among(list(item_tiles(len(scorer.catalogue))), scorer, users, request, rules, count)

    def _among(
        self, tiles: list[Any], scorer: Scorer, users: Users, request: Request, rules: Rules, count: int
    ) -> Lists:
        """A user skips each tile in which nothing could enter their list."""
        best, to_beat, boost = NO_LISTS, np.full(len(users), -np.inf), rules.largest_factors(len(users))
        bounds = self.tile_ceilings(scorer, users, request) if len(tiles) > 1 else lambda _: np.full(len(users), np.inf)
        for tile in tiles:
            if not len(chosen := np.flatnonzero(boosted(bounds(tile), boost) >= to_beat - 1e-6 * np.abs(to_beat))):
                continue
            some, their_rules = (users, rules) if len(chosen) == len(users) else (users[chosen], rules[chosen])
            plain = self.ceilings(scorer, some, request)(tile)
            ceiling = plain.copy() if rules.boosts else plain
            their_rules.apply(ceiling, pool := Pool(tile, len(scorer.catalogue)))
            # The likeliest items go first, since their scores rule out most of the others.
            for likeliest in (True, False) if np.isinf(to_beat[chosen]).any() else (False,):
                least = (to_beat - 1e-6 * np.abs(to_beat))[chosen]
                cells = leading_cells(ceiling, 2 * count) if likeliest else cells_from(ceiling, least)
                rows, items = chosen[cells[0]], pool.at(cells[1])
                scores = self.scores(scorer, users, request, rows, items, plain[cells])
                scores = boosted(scores, rules.factors(rows, items))
                ceiling[cells], better = -np.inf, scores >= to_beat[rows]
                pairs = zip((best.rows, best.items, best.scores), (rows, items, scores))
                rows, items, scores = (np.r_[old, new[better]] for old, new in pairs)
                best = best_per_row(rows, items, scores, count)
                to_beat[best.rows[best.ranks == count]] = best.scores[best.ranks == count]
        return best


class RatingRanker(BoundedRanker):
    def ceilings(self, scorer: Scorer, users: Users, request: Request) -> Callable[[slice], Floats]:
        return lambda items: scorer.reported(scorer.ceiling(users, items))

    def scores(
        self, scorer: Scorer, users: Users, request: Request, rows: Ints, items: Ints, ceilings: Floats
    ) -> Floats:
        return scorer.reported(scorer.predict(users, rows, items))

    def _leading(self, scorer: Scorer, block: Users, request: Request, asked: Ints, rules: Rules, count: int) -> Lists:
        """Among the items that are `searched`, for the users whose rules leave enough of those."""
        if request.searched is None or rules.boosts or rules.caps:
            return super()._leading(scorer, block, request, asked, rules, count)
        admitted = np.zeros((len(asked), len(request.searched)), np.float32)
        rules.apply(admitted, Pool(request.searched, len(scorer.catalogue)))
        has_enough, found = admit_enough(admitted, count), [NO_LISTS]
        for tiles, chosen in (([request.searched], has_enough), (list(item_tiles(len(scorer.catalogue))), ~has_enough)):
            if len(rows := np.flatnonzero(chosen)):
                lists = self._among(tiles, scorer, block[asked[rows]], request, rules[rows], count)
                found.append(lists._replace(rows=rows[lists.rows]))
        return (lists := Lists.joined(found)).take(np.argsort(lists.rows, kind="stable"))


def best_rated_items(scorer: Scorer, sample: Users, count: int) -> Ints:
    """Those of a large catalogue that anyone is likeliest to rate highest: by their mean and spread over a sample."""
    means, scores = scorer.ceiling(sample, slice(0, ITEMS_PER_TILE)).mean(1, keepdims=True), []
    for tile in item_tiles(len(scorer.catalogue)):
        ceilings = scorer.ceiling(sample, tile)
        ceilings = np.log(ceilings) if scorer.task is EVENTS else ceilings - means  # chances spread by their ratios
        scores.append(ceilings.mean(0) + _DEVIATIONS * ceilings.std(0))
    return np.sort(np.argsort(-np.concatenate(scores), kind="stable")[:count])


class PopularityRanker(BoundedRanker):
    def ceilings(self, scorer: Scorer, users: Users, request: Request) -> Callable[[slice], Floats]:
        return lambda items: np.tile(scorer.item_counts[items].astype(np.float32), (len(users), 1))

    def tile_ceilings(self, scorer: Scorer, users: Users, request: Request) -> Callable[[slice], Floats]:
        return lambda items: np.full(len(users), np.float32(scorer.item_counts[items].max()))

    def scores(
        self, scorer: Scorer, users: Users, request: Request, rows: Ints, items: Ints, ceilings: Floats
    ) -> Floats:
        return ceilings.astype(np.float64)
