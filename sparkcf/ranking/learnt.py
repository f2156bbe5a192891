"""The learnt ranker: a rough order picks each user's shortlist, and the mix orders it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from sparkcf.core.arrays import Floats
from sparkcf.core.batches import chunks
from sparkcf.core.stored import stored
from sparkcf.core.users import Items, Users
from sparkcf.models.scorer import Scorer
from sparkcf.models.trends import EVER
from sparkcf.ranking.candidates import EXACT_UP_TO_ITEMS, Candidates
from sparkcf.ranking.histories import Histories
from sparkcf.ranking.mix import Mix, log_softmax
from sparkcf.ranking.places import PLACES, Shortlist
from sparkcf.ranking.ranker import Ranker
from sparkcf.ranking.request import NO_LISTS, Lists, Request, UserRules
from sparkcf.ranking.shortlist import Shortlister, Signals
from sparkcf.ranking.signals import TEXT, DenseSignal

MIX, FIXED_WEIGHTS, TRENDING, BUY_AGAIN = "mix", "fixed weights", "trending", "buy-again"
_CELLS_PER_BLOCK, _MOST_USERS_PER_BLOCK = 3_000_000, 128
_ROUGH_TO_LOGIT = 3.0


@stored("learnt", "serves signals mix")
@dataclass(frozen=True)
class Learnt:
    serves: str  # the mix, fixed weights, or a floor: exposure, trending or buy-again
    signals: Signals | None = None
    mix: Mix | None = None

    def with_items(self, items: Items) -> "Learnt":
        return replace(self, signals=self.signals and self.signals.with_items(items))


def shortlists(
    shortlister: Shortlister, users: Users, request: Request, rules: UserRules, candidates: Candidates | None
) -> Iterator[tuple[slice, Users, Histories, Lists, Shortlist]]:
    """Block by block."""
    histories, item_count = shortlister.histories(users), len(shortlister.scorer.catalogue)
    exact = np.ones(len(users), bool)
    if candidates and rules.allowed is None:
        exact = candidates.may_run_short(users, rules)
    edges = np.flatnonzero(np.r_[True, exact[1:] != exact[:-1], True][: len(users) + 1]).tolist()
    for first, last in pairwise(edges):
        source = shortlister if exact[first] or not candidates else candidates
        width = len(source.common) if isinstance(source, Candidates) else item_count
        for within in chunks(last - first, min(_CELLS_PER_BLOCK // width + 1, _MOST_USERS_PER_BLOCK)):
            part = slice(first + within.start, first + within.stop)
            some, theirs = users[part], histories[part]
            rough = source.rough_lists(some, theirs, request, rules[part])
            yield part, some, theirs, rough, Shortlist.of(rough, len(some), item_count)


def candidates_for(shortlister: Shortlister, request: Request) -> Candidates | None:
    """None if the catalogue is small enough to search whole."""
    is_large = len(shortlister.scorer.catalogue) > EXACT_UP_TO_ITEMS
    return Candidates(shortlister, request) if is_large and not request.exact else None


@dataclass(frozen=True)
class MixRanker(Ranker):
    """A score is the item's share of the shortlist. With no mix, the rough order stands."""

    shortlister: Shortlister
    mix: Mix | None
    cheap_places = PLACES

    def user_blocks(self, users: int, items: int) -> Iterator[slice]:
        return chunks(users, 20_000)

    def top_items(self, scorer: Scorer, users: Users, request: Request, rules: UserRules) -> Lists:
        blocks, candidates = [NO_LISTS], candidates_for(self.shortlister, request)
        for part, some, histories, rough, shortlist in shortlists(self.shortlister, users, request, rules, candidates):
            logits = self._new_items_by_text(
                self._logits(some, histories, rough, shortlist, request), histories, shortlist
            )
            shares = np.exp(np.maximum(log_softmax(logits.astype(np.float64), shortlist.real), -600))
            order = np.argsort(np.where(shortlist.real, -shares, 1), kind="stable")[:, : request.top_k]
            # Both hold min(k, eligible) items per user, so the shortlist's order is written over the rough one.
            rows, items, ranks, _ = (each[rough.ranks <= request.top_k] for each in rough)
            places = order[rows, np.minimum(ranks, PLACES) - 1]
            items = np.where(ranks <= PLACES, shortlist.items[rows, places], items)
            scores = shares[rows, places] * np.minimum(PLACES / ranks, 1)
            blocks.append(Lists(rows + part.start, items, ranks, scores))
        return Lists.joined(blocks)

    def continued(self, scorer: Scorer, users: Users, request: Request, rules: UserRules, floors: Floats) -> Lists:
        blocks = [NO_LISTS]
        for part, _, _, (rows, items, ranks, _), _ in shortlists(self.shortlister, users, request, rules, None):
            blocks.append(Lists(rows + part.start, items, ranks, floors[part][rows] * PLACES / (PLACES + ranks)))
        return Lists.joined(blocks)

    def _new_items_by_text(self, logits: Floats, histories: Histories, shortlist: Shortlist) -> Floats:
        """The mix learnt from items that people have met, so new ones share out the places it gave them by text."""
        signals = self.shortlister.signals
        is_new = shortlist.real & signals.has_words[shortlist.items] & (signals.trend.met[EVER, shortlist.items] == 0)
        if not (isinstance(text := signals.personal.get(TEXT), DenseSignal) and is_new.any()):
            return logits
        (rows, places), nearness = np.nonzero(is_new), text.rough_at(histories, shortlist)[is_new]
        given = logits[is_new]
        logits[rows, places[np.lexsort((given, nearness, rows))]] = given[np.lexsort((given, rows))]
        return logits

    def _logits(
        self, users: Users, histories: Histories, rough: Lists, shortlist: Shortlist, request: Request
    ) -> Floats:
        shortlister = self.shortlister
        if self.mix is None:
            listed = rough.ranks <= PLACES
            slots = shortlist.slots(rough.rows[listed], rough.items[listed])[:, None]
            return shortlist.summed(slots, np.full(slots.shape, _ROUGH_TO_LOGIT), rough.scores[listed, None])[:, 0]
        logits = self.mix.logits(shortlister.features(users, histories, shortlist)[0])
        if request.long_tail:
            logits += np.log(shortlister.exposure.long_tail_factors(slice(None), request.long_tail))[shortlist.items]
        if (learnt := shortlister.scorer.goal.good_from) not in (None, request.good_from):
            wanted, usual = (
                shortlister.log_chances(users, shortlist, each) for each in (request.good_from, learnt or 0)
            )
            logits += wanted - usual
        return logits
