"""A model and its rankers: all that scoring needs besides the users."""

from dataclasses import dataclass, replace

import numpy as np

from sparkcf.core.arrays import Bools, Ints
from sparkcf.core.stored import stored
from sparkcf.core.users import Items, Users
from sparkcf.models.scorer import Scorer
from sparkcf.ranking.caps import capped_lists
from sparkcf.ranking.exposure import ExposureRanker
from sparkcf.ranking.learnt import BUY_AGAIN, TRENDING, Learnt, MixRanker
from sparkcf.ranking.ranker import PopularityRanker, Ranker, RatingRanker
from sparkcf.ranking.request import NO_LISTS, NO_RULES, Lists, Request, UserRules
from sparkcf.ranking.shortlist import Shortlister, Signals
from sparkcf.ranking.trending import RepeatRanker, TrendingRanker


@stored("recommender", "scorer exposure trending learnt")
@dataclass(frozen=True)
class Recommender:
    scorer: Scorer
    exposure: ExposureRanker
    trending: TrendingRanker | None = None
    learnt: Learnt | None = None

    def with_items(self, items: Items) -> "Recommender":
        return Recommender(
            self.scorer.with_items(items),
            self.exposure.with_items(items.labels),
            self.trending and self.trending.with_items(len(items)),
            self.learnt and self.learnt.with_items(items),
        )

    def ranker(self, rank_by: str) -> Ranker:
        if rank_by == "relevance" and self.learnt and self.learnt.signals:
            return MixRanker(Shortlister(self.learnt.signals, self.exposure, self.scorer), self.learnt.mix)
        if rank_by == "relevance" and self.learnt:
            rank_by = {TRENDING: "trend", BUY_AGAIN: "repeats"}.get(self.learnt.serves, rank_by)
        if self.trending and rank_by in ("trend", "repeats"):
            return self.trending if rank_by == "trend" else RepeatRanker(self.trending.shares)
        return {"relevance": self.exposure, "rating": RatingRanker(), "popularity": PopularityRanker()}[rank_by]

    def top_items(self, users: Users, request: Request, rules: UserRules = NO_RULES) -> Lists:
        """A learnt ranker lists what is trending for users with no history of items that it knows."""
        if users.dislikes is not None:
            disliked = users.dislikes.pattern().astype(bool)
            rules = replace(rules, denied=disliked if rules.denied is None else rules.denied + disliked)
        ranker, everyone = self.ranker(request.rank_by), np.arange(len(users))
        if not (request.rank_by == "relevance" and self.learnt and self.trending):
            return self._lists(ranker, users, everyone, request, rules)
        history = users.history
        known = np.bincount(history.rows, self._informative_items()[history.items], len(users)) > 0
        groups = (ranker, everyone[known]), (self.trending, everyone[~known])
        parts = [self._lists(each, users[rows], rows, request, rules[rows]) for each, rows in groups]
        lists = Lists.joined(parts)
        return lists.take(np.argsort(lists.rows, kind="stable"))

    def basis(self, users: Users, rows: Ints, items: Ints) -> Ints:
        """Of listed pairs."""
        return self.scorer.basis(users, rows, items, self.signals.has_words if self.signals else None)

    @property
    def signals(self) -> Signals | None:
        return self.learnt.signals if self.learnt else None

    def _informative_items(self) -> Bools:
        return self.scorer.was_met | self.scorer.item_described | (self.signals.has_words if self.signals else False)

    def _lists(self, ranker: Ranker, users: Users, rows: Ints, request: Request, rules: UserRules) -> Lists:
        blocks = [NO_LISTS]
        for part in ranker.user_blocks(len(users), len(self.scorer.catalogue)):
            given = self.scorer, users[part], request, rules[part]
            lists = capped_lists(ranker, *given, request.caps) if request.caps else ranker.top_items(*given)
            blocks.append(lists._replace(rows=rows[lists.rows + part.start]))
        return Lists.joined(blocks)
