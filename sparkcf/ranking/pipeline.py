"""All that scoring needs besides the users. It picks a ranker, whose order the rules then cut into lists."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from sparkcf.core.arrays import Bools, Ints
from sparkcf.core.caching import PicklesOnlyFields
from sparkcf.core.interactions import Interactions
from sparkcf.core.limits import MOST_ITEMS
from sparkcf.core.numerics.compiled import compiling
from sparkcf.core.rank_by import RankBy
from sparkcf.core.stored import stored
from sparkcf.core.users import Items, Users
from sparkcf.models.scorer import Scorer
from sparkcf.ranking.alternatives.content import NEAREST_IN_HEAD, Alternatives
from sparkcf.ranking.alternatives.similarity import Similarity
from sparkcf.ranking.baskets.pages import PageModel, PageRanker
from sparkcf.ranking.baskets.ranker import BasketRanker
from sparkcf.ranking.rankers.exposure import ExposureRanker
from sparkcf.ranking.rankers.ranker import Ranker
from sparkcf.ranking.rankers.rating import RatingRanker
from sparkcf.ranking.rankers.trending import PopularityRanker, TrendingRanker
from sparkcf.ranking.request import Lists, Request
from sparkcf.ranking.reranking.reranker import Reranker
from sparkcf.ranking.reranking.two_stage import TwoStageRanker
from sparkcf.ranking.rules.rules import NO_RULES, Rules
from sparkcf.ranking.rules.selection import select
from sparkcf.ranking.shop_features.columns import NO_SHOP_FEATURES, ShopFeatures
from sparkcf.ranking.signals.attributes import ATTRIBUTES
from sparkcf.ranking.signals.signal_set import Signals
from sparkcf.ranking.value.order import ValueOrder


@stored(
    "pipeline",
    "scorer exposure serves signals reranker trending fallback baskets alternatives searched_items by_value pages",
)
@dataclass(frozen=True)
class Pipeline(PicklesOnlyFields):
    scorer: Scorer  # the model
    exposure: ExposureRanker  # a truncated SVD of who saw what, which is both a ranker and a signal
    serves: RankBy = RankBy.EXPOSURE  # the order that won on the held-out rows, which ranking by relevance means
    signals: Signals | None = None  # each retrieves candidates, and gives the reranker features
    reranker: Reranker | None = None
    trending: TrendingRanker | None = None
    fallback: RankBy | None = None  # the order for users with no history of items that it knows
    baskets: BasketRanker | None = None
    alternatives: Alternatives = NEAREST_IN_HEAD
    searched_items: int = MOST_ITEMS  # the budget of that name
    by_value: ValueOrder | None = None  # if the events had values
    pages: PageModel | None = None  # without it, a product's page is completed as a cart is

    def top_items(self, users: Users, request: Request, rules: Rules = NO_RULES) -> Lists:
        """Returns each user's list."""
        if rules.max_repeats == 0:  # so that no candidate is spent on a repeat
            request = replace(request, include_seen=False)
        rules = rules.for_users(users, request.include_seen)
        ranker = self.ranker(request.rank_by)
        if request.rank_by != RankBy.RELEVANCE or not self.fallback:
            return self._lists(ranker, users, request, rules)

        is_known = self._has_usable_history(users)
        if is_known.all():
            return self._lists(ranker, users, request, rules)
        if not is_known.any():
            return self._lists(self.ranker(self.fallback), users, request, rules)
        known = np.flatnonzero(is_known)
        others = np.flatnonzero(~is_known)
        of_known = self._lists(ranker, users[known], request, rules[known])
        of_others = self._lists(self.ranker(self.fallback), users[others], request, rules[others])
        return Lists.joined([of_known.renumbered(known), of_others.renumbered(others)]).sorted_by_row()

    def completions(self, users: Users, baskets: Interactions, request: Request, rules: Rules = NO_RULES) -> Lists:
        """Returns what goes with each basket, which belongs to the user in the same row."""
        rules = rules.denying(baskets.pattern())
        if self.baskets:
            content = self.alternatives.content
            rankings = self.baskets.rankings(self.scorer, content, users, baskets, request, self._search_width(request))
            return select(rankings, users.history, rules.for_users(users, include_seen=True), request.top_k)
        return self.top_items(self.with_baskets_as_history(users, baskets), request, rules)

    def with_baskets_as_history(self, users: Users, baskets: Interactions) -> Users:
        """Returns the users with their baskets as their latest events, for a log with too few baskets to learn from."""
        latest = baskets.with_untimed_last() if self.scorer.clock.ordered else baskets
        users = self.scorer.task.with_history(users, users.history.beside(latest))
        return self.scorer.with_states(users)

    def bought_with(self, visitors: Users, items: Ints, request: Request, rules: Rules = NO_RULES) -> Lists:
        """Returns what is bought because of each item. `visitors` has a blank user for each."""
        if self.baskets and self.pages:
            ranker = PageRanker(self.pages, self.baskets, self.alternatives.content)
            return ranker.lists(items, request, rules, self._search_width(request))
        return self.completions(visitors, Interactions.one_each(items, len(self.scorer.catalogue)), request, rules)

    def alternatives_to(self, items: Ints, request: Request, rules: Rules = NO_RULES) -> Lists:
        """Returns what a shopper would take instead of each item."""
        themselves = Interactions.one_each(items, len(self.scorer.catalogue))
        rankings = self._similarity.rankings(items, self._search_width(request))
        return select(rankings, themselves, rules.denying(themselves.pattern()), request.top_k)

    def basis(self, users: Users, rows: Ints, items: Ints) -> Ints:
        """Returns what each listed pair rests on. The signals may read attributes that the model does not."""
        if not self.signals:
            return self.scorer.basis(users, rows, items)
        is_described = self.is_described if ATTRIBUTES in self.signals.personal else self.signals.has_words
        return self.scorer.basis(users, rows, items, is_described)

    def ranker(self, rank_by: RankBy) -> Ranker:
        order = self.serves if rank_by == RankBy.RELEVANCE else rank_by
        match order:
            case RankBy.RERANKER | RankBy.RETRIEVAL if self.signals:
                return self._two_stage
            case RankBy.EXPOSURE:
                return self.exposure
            case RankBy.TRENDING if self.trending:
                return self.trending
            case RankBy.BUY_AGAIN if self.trending:
                # The baseline is plain. Where it is served in place of a model, what follows the repeats is personal.
                return self.trending.after_repeats(self.exposure if rank_by == RankBy.RELEVANCE else None)
            case RankBy.POPULARITY:
                return PopularityRanker()
            case RankBy.RATING:
                return RatingRanker()
        raise ValueError(f"this model cannot rank by {rank_by}")

    def with_items(self, items: Items) -> "Pipeline":
        """Returns the pipeline with these new items at the end of its catalogue."""
        return replace(
            self,
            scorer=self.scorer.with_items(items),
            exposure=self.exposure.with_items(items.labels),
            signals=self.signals.with_items(items) if self.signals else None,
            trending=self.trending.with_items(len(items)) if self.trending else None,
            baskets=self.baskets.with_items(len(items)) if self.baskets else None,
            pages=self.pages.with_items(len(items)) if self.pages else None,
            alternatives=self.alternatives.with_items(items),
            by_value=self.by_value.with_items(len(items)) if self.by_value else None,
        )

    @property
    def shop_features(self) -> ShopFeatures:
        return self.signals.shop_features if self.signals else NO_SHOP_FEATURES

    @cached_property
    def is_described(self) -> Bools:
        """Returns whether each item has attributes, or a text that a signal reads."""
        if self.signals:
            return self.scorer.item_described | self.signals.has_words
        return self.scorer.item_described

    def _has_usable_history(self, users: Users) -> Bools:
        history = users.history
        is_informative = self.scorer.was_seen[history.items] | self.is_described[history.items]
        return np.bincount(history.rows, is_informative, len(users)) > 0

    def _lists(self, ranker: Ranker, users: Users, request: Request, rules: Rules) -> Lists:
        with compiling(len(users) >= request.compiled_from):
            rankings = ranker.rankings(self.scorer, users, request)
            if request.by_value:
                assert self.by_value is not None, "this model has no values"
                rankings = self.by_value.reordered(rankings, users.history, self.scorer.goal)
            return select(rankings, users.history, rules, request.top_k)

    def _search_width(self, request: Request) -> int:
        return request.search_width(self.searched_items, len(self.scorer.catalogue))

    @cached_property
    def _two_stage(self) -> TwoStageRanker:
        assert self.signals is not None
        return TwoStageRanker(self.signals, self.exposure, self.reranker, self.searched_items)

    @cached_property
    def _similarity(self) -> Similarity:
        return Similarity(self.alternatives, self.scorer, self.exposure, self.signals)
