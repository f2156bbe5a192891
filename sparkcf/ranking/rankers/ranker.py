"""What a ranker is, and an exact search for those whose scores have cheap upper bounds."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from sparkcf.core.arrays import Floats, Ints
from sparkcf.core.numerics.batches import chunks
from sparkcf.core.users import Users
from sparkcf.models.scorer import Scorer
from sparkcf.ranking.request import NO_LISTS, Lists, Request
from sparkcf.ranking.retrieval.pool import Pool
from sparkcf.ranking.rules.rules import Ranking, Rules, boosted
from sparkcf.ranking.top_k import cells_from, leading_cells, merged_best

# The catalogue is scored in tiles, and the users in blocks, so that memory does not grow with either.
ITEMS_PER_TILE = 32_768
CELLS_PER_BLOCK = 4_000_000


def item_tiles(items: int) -> list[slice]:
    return list(chunks(items, ITEMS_PER_TILE))


class Ranker(ABC):
    @abstractmethod
    def rankings(self, scorer: Scorer, users: Users, request: Request) -> Iterator[tuple[slice, Ranking]]:
        """Yields each block of the users, with its order of the catalogue."""


class BoundedRanker(Ranker):
    """One matrix product puts a ceiling on every score, and only what reaches the k-th best is scored exactly.

    So the list equals that of sorting every eligible item. A ceiling is usually the score before the chance of a good
    rating multiplies it, so on events it is the score itself.
    """

    @abstractmethod
    def ceilings(self, scorer: Scorer, users: Users, request: Request) -> Callable[[slice], Floats]:
        """Returns a function from a tile of items to their ceilings, as (users, items)."""

    @abstractmethod
    def tile_ceilings(self, scorer: Scorer, users: Users, request: Request) -> Callable[[slice], Floats]:
        """Returns a far cheaper function from a tile to each user's highest possible ceiling in it."""

    def tiles(self, scorer: Scorer) -> Sequence[Any]:
        """Returns the catalogue in parts, each a slice or some items in rising order."""
        return item_tiles(len(scorer.catalogue))

    def scores(
        self, scorer: Scorer, users: Users, request: Request, rows: Ints, items: Ints, ceilings: Floats
    ) -> Floats:
        """Returns each pair's exact score, given its ceiling."""
        return ceilings.astype(np.float64)

    def rankings(self, scorer: Scorer, users: Users, request: Request) -> Iterator[tuple[slice, Ranking]]:
        users_per_block = CELLS_PER_BLOCK // min(len(scorer.catalogue), ITEMS_PER_TILE)
        for part in chunks(len(users), users_per_block):
            yield part, partial(self.best, scorer, users[part], request)

    def best(self, scorer: Scorer, block: Users, request: Request, rows: Ints, rules: Rules, count: int) -> Lists:
        """Returns the lists of these rows of the block."""
        users = block if len(rows) == len(block) else block[rows]
        return self.best_among(self.tiles(scorer), scorer, users, request, rules, count)

    def best_among(
        self, tiles: Sequence[Any], scorer: Scorer, users: Users, request: Request, rules: Rules, count: int
    ) -> Lists:
        """Returns the users' lists of the tiles' items. A user skips a tile in which nothing could enter their list."""
        first, *others = tiles
        best = self._with_tile(NO_LISTS, first, np.arange(len(users)), scorer, users, request, rules, count)
        if not others:
            return best
        tile_ceilings = self.tile_ceilings(scorer, users, request)
        largest_boosts = rules.largest_factors(len(users))
        for tile in others:
            to_reach = _with_slack(best.scores_at(count, len(users)))
            chosen = np.flatnonzero(boosted(tile_ceilings(tile), largest_boosts) >= to_reach)
            if len(chosen):
                best = self._with_tile(best, tile, chosen, scorer, users, request, rules, count)
        return best

    def _with_tile(
        self,
        best: Lists,
        tile: slice,
        chosen: Ints,
        scorer: Scorer,
        users: Users,
        request: Request,
        rules: Rules,
        count: int,
    ) -> Lists:
        """Returns the lists so far, improved by this tile's items for the chosen users."""
        pool = Pool(tile, len(scorer.catalogue))
        is_everyone = len(chosen) == len(users)
        ceilings = self.ceilings(scorer, users if is_everyone else users[chosen], request)(tile)
        unscored = ceilings.copy() if rules.boosts else ceilings  # under the rules, and minus infinity once scored
        rules[chosen].apply(unscored, pool)

        def with_cells(best: Lists, cells: tuple[Ints, Ints]) -> Lists:
            rows = chosen[cells[0]]
            items = pool.at(cells[1])
            scores = self.scores(scorer, users, request, rows, items, ceilings[cells])
            scores = boosted(scores, rules.factors(rows, items))
            unscored[cells] = -np.inf
            enters = scores >= best.scores_at(count, len(users))[rows]
            entering = rows[enters], items[enters], scores[enters]
            return merged_best([(best.rows, best.items, best.scores), entering], count)

        if np.isinf(best.scores_at(count, len(users))[chosen]).any():
            # The likeliest items fill the lists first, since their scores rule out most of the others.
            best = with_cells(best, leading_cells(unscored, 2 * count))
        to_reach = _with_slack(best.scores_at(count, len(users))[chosen])
        return with_cells(best, cells_from(unscored, to_reach))


def _with_slack(scores: Floats) -> Floats:
    """Returns slightly lower scores, so that a ceiling's rounding cannot hide a tie."""
    return scores - 1e-6 * np.abs(scores)
