"""Ranking by the model's prediction alone, for `--rank-by rating`."""

from collections.abc import Callable

import numpy as np

from sparkcf.core.arrays import Floats, Ints
from sparkcf.core.task import EVENTS
from sparkcf.core.users import Users
from sparkcf.models.scorer import Scorer
from sparkcf.ranking.rankers.ranker import BoundedRanker, item_tiles
from sparkcf.ranking.request import NO_LISTS, Lists, Request
from sparkcf.ranking.retrieval.pool import Pool
from sparkcf.ranking.retrieval.search import admit_enough
from sparkcf.ranking.rules.rules import Rules

_DEVIATIONS = 3  # an item that divides people can head a list, though its mean is low


class RatingRanker(BoundedRanker):
    def ceilings(self, scorer: Scorer, users: Users, request: Request) -> Callable[[slice], Floats]:
        return lambda items: scorer.reported(scorer.ceiling(users, items))

    def tile_ceilings(self, scorer: Scorer, users: Users, request: Request) -> Callable[[slice], Floats]:
        return lambda _: np.full(len(users), np.inf)

    def scores(
        self, scorer: Scorer, users: Users, request: Request, rows: Ints, items: Ints, ceilings: Floats
    ) -> Floats:
        return scorer.reported(scorer.predict(users, rows, items))

    def best(self, scorer: Scorer, block: Users, request: Request, rows: Ints, rules: Rules, count: int) -> Lists:
        """Looks only among `request.searched`, for each user whose rules leave enough of those."""
        if request.searched is None or rules.boosts or rules.caps:
            return super().best(scorer, block, request, rows, rules, count)
        ruled = np.zeros((len(rows), len(request.searched)), np.float32)
        rules.apply(ruled, Pool(request.searched, len(scorer.catalogue)))
        has_enough = admit_enough(ruled, count)

        found = [NO_LISTS]
        for tiles, is_chosen in (([request.searched], has_enough), (item_tiles(len(scorer.catalogue)), ~has_enough)):
            chosen = np.flatnonzero(is_chosen)
            if len(chosen):
                lists = self.best_among(tiles, scorer, block[rows[chosen]], request, rules[chosen], count)
                found.append(lists.renumbered(chosen))
        return Lists.joined(found).sorted_by_row()


def best_rated_items(scorer: Scorer, sample: Users, count: int) -> Ints:
    """Returns the items that anyone is likeliest to rate highest, by their mean and spread over a sample of users."""
    tiles = item_tiles(len(scorer.catalogue))
    user_means = scorer.ceiling(sample, tiles[0]).mean(1, keepdims=True)
    reach = []
    for tile in tiles:
        ceilings = scorer.ceiling(sample, tile)
        # Chances differ by their ratios, and ratings by their distance from the user's mean.
        ceilings = np.log(ceilings) if scorer.task is EVENTS else ceilings - user_means
        reach.append(ceilings.mean(0) + _DEVIATIONS * ceilings.std(0))
    return np.sort(np.argsort(-np.concatenate(reach), kind="stable")[:count])
