"""All that scoring needs besides the users: queries -> retrieve -> features -> rerank -> rules -> lists."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from sparkcf.core.arrays import Ints
from sparkcf.core.interactions import Interactions
from sparkcf.core.limits import MOST_ITEMS
from sparkcf.core.numerics.compiled import compiling
from sparkcf.core.rank_by import RankBy
from sparkcf.core.stored import stored
from sparkcf.core.users import Items, Users
from sparkcf.models.scorer import Scorer
from sparkcf.ranking.alternatives import NEAREST_IN_HEAD, Alternatives, Similarity
from sparkcf.ranking.baskets.ranker import BasketRanker
from sparkcf.ranking.rankers.exposure import ExposureRanker
from sparkcf.ranking.rankers.ranker import PopularityRanker, Ranker, RatingRanker
from sparkcf.ranking.rankers.trending import RepeatRanker, TrendingRanker
from sparkcf.ranking.request import Lists, Request
from sparkcf.ranking.reranking.reranker import Reranker
from sparkcf.ranking.reranking.two_stage import TwoStageRanker
from sparkcf.ranking.rules.rules import NO_RULES, Rules
from sparkcf.ranking.rules.selection import select
from sparkcf.ranking.signals.attributes import ATTRIBUTES
from sparkcf.ranking.signals.signal_set import Signals


@stored("pipeline", "scorer exposure serves signals reranker trending fallback baskets alternatives searched_items")
@dataclass(frozen=True)
class Pipeline:
    scorer: Scorer  # the model
    exposure: ExposureRanker
    serves: RankBy = RankBy.EXPOSURE  # what ranking by relevance means
    signals: Signals | None = None  # each retrieves candidates, and gives the reranker features
    reranker: Reranker | None = None
    trending: TrendingRanker | None = None
    fallback: RankBy | None = None  # for users with no history of items that it knows
    baskets: BasketRanker | None = None
    alternatives: Alternatives = NEAREST_IN_HEAD
    searched_items: int = MOST_ITEMS  # the budget of that name

    def with_items(self, items: Items) -> "Pipeline":
        return replace(
            self,
            scorer=self.scorer.with_items(items),
            exposure=self.exposure.with_items(items.labels),
            signals=self.signals and self.signals.with_items(items),
            trending=self.trending and self.trending.with_items(len(items)),
            baskets=self.baskets and self.baskets.with_items(len(items)),
            alternatives=self.alternatives.with_items(items),
        )

    def ranker(self, rank_by: RankBy) -> Ranker:
        match self.serves if rank_by == RankBy.RELEVANCE else rank_by:
            case RankBy.RERANKER | RankBy.RETRIEVAL if self.signals:
                return TwoStageRanker(self.signals, self.exposure, self.reranker)
            case RankBy.EXPOSURE:
                return self.exposure
            case RankBy.TRENDING if self.trending:
                return self.trending
            case RankBy.BUY_AGAIN if self.trending:
                return RepeatRanker(self.trending.shares)
            case RankBy.POPULARITY:
                return PopularityRanker()
            case RankBy.RATING:
                return RatingRanker()
        raise ValueError(f"this model cannot rank by {rank_by}")

    def top_items(self, users: Users, request: Request, rules: Rules = NO_RULES) -> Lists:
        rules = rules.for_users(users, request.include_seen)
        ranker, everyone = self.ranker(request.rank_by), np.arange(len(users))
        if request.rank_by != RankBy.RELEVANCE or not self.fallback:
            return self._lists(ranker, users, everyone, request, rules)
        informative = (
            self.scorer.was_seen | self.scorer.item_described | (self.signals.has_words if self.signals else False)
        )
        known = np.bincount(users.history.rows, informative[users.history.items], len(users)) > 0
        groups = (ranker, everyone[known]), (self.ranker(self.fallback), everyone[~known])
        lists = Lists.joined(self._lists(each, users[rows], rows, request, rules[rows]) for each, rows in groups)
        return lists.take(np.argsort(lists.rows, kind="stable"))

    def completions(self, users: Users, baskets: Interactions, request: Request, rules: Rules = NO_RULES) -> Lists:
        """What goes with each basket, which is that of the user in the same row. One item is a basket too."""
        rules = rules.denying(baskets.pattern())
        if self.baskets:
            orders = self.baskets.orders(self.scorer, self.alternatives.content, users, baskets, request)
            return select(orders, users.history, rules.for_users(users, include_seen=True), request.top_k)
        history = users.history.beside(baskets.as_latest() if self.scorer.clock.ordered else baskets)
        return self.top_items(self.scorer.with_states(self.scorer.task.with_history(users, history)), request, rules)

    def alternatives_to(self, items: Ints, request: Request, rules: Rules = NO_RULES) -> Lists:
        themselves = Interactions.one_each(items, len(self.scorer.catalogue))
        orders = self._similarity.orders(items, request.exact)
        return select(orders, themselves, rules.denying(themselves.pattern()), request.top_k)

    @cached_property
    def _similarity(self) -> Similarity:
        return Similarity(self.alternatives, self.scorer, self.exposure, self.signals)

    def basis(self, users: Users, rows: Ints, items: Ints) -> Ints:
        """Of listed pairs. The signals may read what the model does not."""
        if not (signals := self.signals):
            return self.scorer.basis(users, rows, items)
        described = signals.has_words | (self.scorer.item_described & (ATTRIBUTES in signals.personal))
        return self.scorer.basis(users, rows, items, described)

    def _lists(self, ranker: Ranker, users: Users, rows: Ints, request: Request, rules: Rules) -> Lists:
        with compiling(len(users) >= request.compiled_from):
            lists = select(ranker.orders(self.scorer, users, request), users.history, rules, request.top_k)
        return lists._replace(rows=rows[lists.rows])
