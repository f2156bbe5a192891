"""A model and its rankers: all that scoring needs besides the users."""

from dataclasses import dataclass

import numpy as np

from sparkcf.core.stored import stored
from sparkcf.core.users import Items, Users
from sparkcf.models.scorer import Scorer
from sparkcf.ranking.exposure import ExposureRanker
from sparkcf.ranking.ranker import PopularityRanker, Ranker, RatingRanker
from sparkcf.ranking.request import NO_LISTS, NO_RULES, Lists, Request, UserRules
from sparkcf.ranking.top_k import user_blocks


@stored("recommender", "scorer exposure")
@dataclass(frozen=True)
class Recommender:
    scorer: Scorer
    exposure: ExposureRanker

    def with_items(self, items: Items) -> "Recommender":
        return Recommender(self.scorer.with_items(items), self.exposure.with_items(items.labels))

    def ranker(self, rank_by: str) -> Ranker:
        return {"relevance": self.exposure, "rating": RatingRanker(), "popularity": PopularityRanker()}[rank_by]

    def top_items(self, users: Users, request: Request, rules: UserRules = NO_RULES) -> Lists:
        ranker, blocks = self.ranker(request.rank_by), [NO_LISTS]
        for part in user_blocks(len(users), len(self.scorer.catalogue)):
            lists = ranker.top_items(self.scorer, users[part], request, rules[part])
            blocks.append(lists._replace(rows=lists.rows + part.start))
        return Lists(*map(np.concatenate, zip(*blocks)))
