"""From the signals to a rough order, and to the features of the items that lead it."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from sparkcf.core.arrays import Bools, Floats, Ints
from sparkcf.core.stored import stored
from sparkcf.core.users import Items, Users
from sparkcf.core.vocabulary import hash_ids
from sparkcf.models.scorer import EventScorer, Scorer
from sparkcf.models.trends import EVER, RECENT, SEASON, Trend
from sparkcf.ranking.exposure import ExposureRanker
from sparkcf.ranking.histories import Histories, Weighing
from sparkcf.ranking.places import PLACES, Shortlist
from sparkcf.ranking.request import Lists, Request, UserRules
from sparkcf.ranking.signals import TAIL, TEXT, Attributes, Directions, Links, Signal
from sparkcf.ranking.top_k import bar_ineligible, best_per_row, leading_cells

EXPOSURE, TREND, MODEL = "exposure", "trend", "model"
_TREND_IN_ROUGH = 0.4


class Features(NamedTuple):
    """Shares and ratios, never raw counts, so that they mean the same while learning and while serving."""

    shares: Floats  # (users, columns, places): each score over the user's largest
    plain: Floats  # (users, columns, places)
    context: Floats  # (users, columns + 1): the log of that largest score, and of the history's length
    real: Bools  # (users, places)

    def take(self, rows: slice | Ints) -> "Features":
        return Features(*(each[rows] for each in self))


class Owners(NamedTuple):
    """The signal behind each column."""

    shares: list[str]
    plain: list[str]


@stored("signals", "weighing personal trend follows_time uses_model")
@dataclass(frozen=True)
class Signals:
    weighing: Weighing
    personal: dict[str, Signal]  # besides exposure, which every model has
    trend: Trend
    follows_time: bool
    uses_model: bool = True

    def with_items(self, items: Items) -> "Signals":
        personal = {name: signal.with_items(items) for name, signal in self.personal.items()}
        return replace(self, personal=personal, trend=self.trend.with_items(len(items)))

    @cached_property
    def voters(self) -> list[tuple[Signal, float]]:
        """The rough order's signals and weights. Links vote as one, since each vote is a pass over the catalogue."""
        links = {name: each for name, each in self.personal.items() if isinstance(each, Links) and name != TAIL}
        others: list[tuple[Signal, float]] = [(each, 1) for name, each in self.personal.items() if name not in links]
        tables = [each for name, each in links.items() if name != "regression" or "neighbours" not in links]
        return [*others, (Links.joined(tables), len(tables))] if tables else others

    @cached_property
    def has_words(self) -> Bools:
        """Per item: whether its text is read."""
        text = self.personal.get(TEXT)
        return text.rows.getnnz(1) > 0 if isinstance(text, Attributes) else np.zeros(self.trend.met.shape[1], bool)

    @cached_property
    def item_features(self) -> Floats:
        """(columns, items): the log of each item's share of the rows."""
        met, reached = self.trend.met, self.trend.reached
        counts = [met if self.follows_time else met[:1]]
        counts += [] if reached is None else [reached[: RECENT + 1 if self.follows_time else 1]]
        stacked, usual = np.vstack(counts), met[EVER] > 0
        return np.log(stacked / (stacked[:, usual].mean(1, keepdims=True) + 1e-9) + np.float32(0.1))

    @cached_property
    def rough_terms(self) -> tuple[Floats, Floats]:
        """Per item, what the rough score gains, and is then multiplied by: less for the faded and the seldom bought."""
        met, reached = self.trend.met, self.trend.reached
        now = met[RECENT if self.follows_time else EVER]
        factor = (now + 0.3) / (met[EVER] + 1)
        if reached is not None:
            rate = reached[EVER].sum() / met[EVER].sum() + 1e-9
            factor *= (reached[SEASON] + 3) / (met[SEASON] + 3 / rate)
        return _TREND_IN_ROUGH * now / (now.max() + 1e-9), np.sqrt(factor / factor.max()).astype(np.float32)


@dataclass(frozen=True)
class Shortlister:
    signals: Signals
    exposure: ExposureRanker
    scorer: Scorer

    @cached_property
    def personal(self) -> dict[str, Signal]:
        return {EXPOSURE: Directions(self.exposure.taste, self.exposure.reach), **self.signals.personal}

    @property
    def voters(self) -> list[tuple[Signal, float]]:
        return [(self.personal[EXPOSURE], 1.0), *self.signals.voters]

    def histories(self, users: Users) -> Histories:
        return self.signals.weighing.histories(users.history, hash_ids(users.ids), self.scorer.clock, self.scorer.goal)

    def rough_lists(self, users: Users, histories: Histories, request: Request, rules: UserRules) -> Lists:
        """Each user's leading eligible items: the shortlist, and any more that the request needs."""
        gain, factor = self.signals.rough_terms
        total = None
        for signal, weight in self.voters:
            scores = signal.rough(histories)
            if not request.include_seen:
                scores[histories.rows, histories.pairs.items] = 0
            scores *= weight / np.maximum(scores.max(1, keepdims=True), np.float32(1e-9))
            total = np.add(scores, gain if total is None else total, out=scores)
        assert total is not None
        total *= factor * self.exposure.long_tail_factors(slice(None), request.long_tail)
        bar_ineligible(total, users, slice(0, len(gain)), request, rules)
        rows, items = leading_cells(total, count := max(PLACES, request.top_k))
        return best_per_row(rows, items, total[rows, items], count)

    def features(
        self, users: Users, histories: Histories, shortlist: Shortlist, known: dict[str, Floats] | None = None
    ) -> tuple[Features, Owners]:
        """`known` are scores that need not be computed again."""
        scores = {
            name: known[name] if known and name in known else signal.scores(histories, shortlist)
            for name, signal in self.personal.items()
        }
        plain = {TREND: self._trend_features(histories, shortlist)}
        if self.signals.uses_model and isinstance(self.scorer, EventScorer):
            rows, items = np.repeat(np.arange(len(users)), shortlist.items.shape[1]), shortlist.items.ravel()
            scores[MODEL] = self.scorer.predictor.pairs(users, rows, items).reshape(len(users), 1, -1)
        elif self.signals.uses_model:
            plain[MODEL] = self.log_chances(users, shortlist, self.scorer.goal.good_from or 0)[:, None]
        shares = np.concatenate(list(scores.values()), 1, dtype=np.float32) * shortlist.real[:, None]
        peaks = np.maximum(np.abs(shares).max(2), np.float32(1e-9))
        shares /= peaks[:, :, None]
        context = np.column_stack(
            [np.log(peaks + np.float32(1e-3)), np.log1p(histories.pairs.counts, dtype=np.float32)]
        )
        owners = ([name for name, each in group.items() for _ in range(each.shape[1])] for group in (scores, plain))
        return Features(
            shares, np.concatenate(list(plain.values()), 1, dtype=np.float32), context, shortlist.real
        ), Owners(*owners)

    def _trend_features(self, histories: Histories, shortlist: Shortlist) -> Floats:
        """The items' shares, and how those compare with the fame of what the user usually picks."""
        shares, counts = self.signals.item_features, np.maximum(histories.pairs.counts, 1)
        means = np.bincount(histories.rows, shares[EVER, histories.pairs.items], len(counts)) / counts
        listed, usual = shares[:, shortlist.items], means.astype(np.float32)[:, None]
        return np.stack([*listed, np.abs(listed[EVER] - usual), listed[EVER] * usual], 1)

    def log_chances(self, users: Users, shortlist: Shortlist, good_from: float) -> Floats:
        """(users, places): that the rating would be good."""
        rows, items = np.repeat(np.arange(len(users)), shortlist.items.shape[1]), shortlist.items.ravel()
        return np.log(self.scorer.chance_above(users, rows, items, good_from) + 1e-3).reshape(shortlist.items.shape)
