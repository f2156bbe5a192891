"""The signals that one pipeline kept, and how it weights a history for them."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from sparkcf.core.arrays import Bools, Floats
from sparkcf.core.stored import stored
from sparkcf.core.users import Items
from sparkcf.models.statistics.spectrum import Spectrum
from sparkcf.models.statistics.trends import EVER, RECENT, SEASON, Trend
from sparkcf.ranking.queries import Weighting
from sparkcf.ranking.signals.attributes import TEXT, Attributes
from sparkcf.ranking.signals.links import Links
from sparkcf.ranking.signals.neighbours import NEIGHBOURS, TAIL
from sparkcf.ranking.signals.regression import REGRESSION
from sparkcf.ranking.signals.signal import Signal

_TREND_IN_RETRIEVAL, _LEAST_DEGREE = 0.4, 0.03


@stored("signals", "weighing personal trend follows_time uses_model degrees common_items", weighing="weighting")
@dataclass(frozen=True)
class Signals:
    weighting: Weighting
    personal: dict[str, Signal]  # besides exposure, which every model has
    trend: Trend
    follows_time: bool
    uses_model: bool = True
    degrees: Floats | None = None  # (columns, items), from `degrees_of`
    common_items: int | None = None  # the candidates come from so many of the most popular, if not from all

    def with_items(self, items: Items) -> "Signals":
        personal = {name: signal.with_items(items) for name, signal in self.personal.items()}
        degrees = self.degrees
        if degrees is not None:
            degrees = np.pad(degrees, ((0, 0), (0, len(items))), constant_values=np.log(_LEAST_DEGREE))
        return replace(self, personal=personal, trend=self.trend.with_items(len(items)), degrees=degrees)

    @cached_property
    def retrievers(self) -> list[tuple[Signal, float]]:
        """The first stage's signals and weights. Links are joined, since each signal is a pass over the catalogue."""
        links = {name: each for name, each in self.personal.items() if isinstance(each, Links) and name != TAIL}
        others: list[tuple[Signal, float]] = [(each, 1) for name, each in self.personal.items() if name not in links]
        tables = [each for name, each in links.items() if name != REGRESSION or NEIGHBOURS not in links]
        return [*others, (Links.joined(tables), len(tables))] if tables else others

    @cached_property
    def has_words(self) -> Bools:
        """Per item: whether its text is read."""
        text = self.personal.get(TEXT)
        return text.rows.getnnz(1) > 0 if isinstance(text, Attributes) else np.zeros(self.trend.seen.shape[1], bool)

    @cached_property
    def is_new(self) -> Bools:
        """Per item: whether it has no history."""
        return self.trend.seen[EVER] == 0

    @cached_property
    def is_new_with_words(self) -> Bools:
        return self.has_words & self.is_new

    @cached_property
    def can_be_reranked(self) -> Bools:
        """Per item. One with no history has no degrees, so a reranker that reads them can say nothing of it.

        Nor could it learn to. Tonight's items table lists what was launched in the held-out period, so at the cut a
        product with no history looks about to sell, where tonight it may be one that never will.
        """
        return np.ones_like(self.is_new) if self.degrees is None else ~self.is_new

    @cached_property
    def item_features(self) -> Floats:
        """(columns, items): the log of each item's share of the rows."""
        seen, reached = self.trend.seen, self.trend.reached
        counts = [seen if self.follows_time else seen[:1]]
        counts += [] if reached is None else [reached[: RECENT + 1 if self.follows_time else 1]]
        stacked, usual = np.vstack(counts), seen[EVER] > 0
        return np.log(stacked / (stacked[:, usual].mean(1, keepdims=True) + 1e-9) + np.float32(0.1))

    @property
    def popularity(self) -> Floats:
        """Of late."""
        return self.retrieval_terms[1] * np.sqrt(self.trend.seen[EVER])

    @cached_property
    def retrieval_terms(self) -> tuple[Floats, Floats]:
        """Per item, what its retrieval score gains, and a factor that is low if it has faded or is seldom bought."""
        seen, reached = self.trend.seen, self.trend.reached
        now = seen[RECENT if self.follows_time else EVER]
        factor = (now + 0.3) / (seen[EVER] + 1)
        if reached is not None:
            rate = reached[EVER].sum() / seen[EVER].sum() + 1e-9
            factor *= (reached[SEASON] + 3) / (seen[SEASON] + 3 / rate)
        return _TREND_IN_RETRIEVAL * now / (now.max() + 1e-9), np.sqrt(factor / factor.max()).astype(np.float32)


def degrees_of(personal: dict[str, Signal], spectrum: Spectrum, item_count: int) -> Floats:
    """The logs of how strongly each item links to others and they to it, and of how light its users are.

    A score means less for an item that every history points to, and the reranker learns by how much.
    """
    links, degrees = personal[NEIGHBOURS], np.zeros((4, item_count), np.float32)
    assert isinstance(links, Links)
    head = len(links.targets)
    degrees[:3, :head] = (
        links.weights.sum(1),
        links.weights.max(1),
        spectrum.rater_weights / np.maximum(spectrum.counts, 1),
    )
    degrees[3] = np.bincount(links.targets.ravel(), links.weights.ravel(), item_count)
    return np.log(degrees / (degrees[:, :head].mean(1, keepdims=True) + 1e-9) + _LEAST_DEGREE).astype(np.float16)
