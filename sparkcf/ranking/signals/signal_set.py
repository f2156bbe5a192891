"""The signals that one pipeline kept, and what they say of each item whatever the query."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from sparkcf.core.arrays import Bools, Floats
from sparkcf.core.caching import PicklesOnlyFields
from sparkcf.core.stored import stored
from sparkcf.core.users import Items
from sparkcf.models.rbm.conditional.machine import ConditionalRbm
from sparkcf.models.scorer import Scorer
from sparkcf.models.statistics.spectrum import Spectrum
from sparkcf.models.statistics.trends import EVER, RECENT, SEASON, Trend
from sparkcf.ranking.queries import Weighting
from sparkcf.ranking.rankers.exposure import ExposureRanker
from sparkcf.ranking.shop_features.columns import NO_SHOP_FEATURES, ShopFeatures
from sparkcf.ranking.signals.attributes import TEXT, Attributes
from sparkcf.ranking.signals.links import Links
from sparkcf.ranking.signals.neighbours import NEIGHBOURS, TAIL
from sparkcf.ranking.signals.next_item import NextItem
from sparkcf.ranking.signals.regression import REGRESSION
from sparkcf.ranking.signals.repeats import Repeats
from sparkcf.ranking.signals.signal import Signal
from sparkcf.ranking.signals.svd import LowRank

# The names of what the reranker reads besides the fitted signals.
EXPOSURE = "exposure"
TREND = "trend"
MODEL = "model"

_TREND_IN_RETRIEVAL = 0.4  # the hottest item's bonus, where a signal's best item gets 1
_LEAST_DEGREE = 0.03


@stored(
    "signals",
    "weighing personal trend follows_time uses_model degrees common_items shop_features links_leave_pool",
    weighing="weighting",
    common_items="pool_size",
)
@dataclass(frozen=True)
class Signals(PicklesOnlyFields):
    weighting: Weighting
    personal: dict[str, Signal]  # the fitted signals, which score items by the user's history
    trend: Trend
    follows_time: bool  # whether recent rows count for more
    uses_model: bool = True
    degrees: Floats | None = None  # (columns, items), from `degrees_of`
    pool_size: int | None = None  # the candidates come from so many of the most popular items, if that was enough
    shop_features: ShopFeatures = NO_SHOP_FEATURES
    links_leave_pool: bool = False  # whether candidates also come from the items beyond those that a history links to

    def all_signals(self, exposure: ExposureRanker, scorer: Scorer) -> dict[str, Signal]:
        """Returns the fitted signals, and the two that the pipeline holds anyway: the exposure and the RBM."""
        signals: dict[str, Signal] = {EXPOSURE: LowRank(exposure.projection, exposure.item_factors), **self.personal}
        if self.uses_model and isinstance(scorer.predictor, ConditionalRbm):
            signals[MODEL] = NextItem(scorer.predictor, self.follows_time)
        return signals

    def with_items(self, items: Items) -> "Signals":
        personal = {name: signal.with_items(items) for name, signal in self.personal.items()}
        degrees = self.degrees
        if degrees is not None:
            degrees = np.pad(degrees, ((0, 0), (0, len(items))), constant_values=np.log(_LEAST_DEGREE))
        return replace(self, personal=personal, trend=self.trend.with_items(len(items)), degrees=degrees)

    @cached_property
    def retrievers(self) -> list[tuple[Signal, float]]:
        """Returns the fitted signals with their weights in the first stage. The head's links are joined into one."""
        weighted: list[tuple[Signal, float]] = []
        tables = []
        for name, signal in self.personal.items():
            if name == REGRESSION and NEIGHBOURS in self.personal:
                continue  # it links to the same items
            if isinstance(signal, Links) and name != TAIL:
                tables.append(signal)
            else:
                weighted.append((signal, signal.weight if isinstance(signal, Repeats) else 1))
        if tables:
            weighted.append((Links.joined(tables), len(tables)))
        return weighted

    @cached_property
    def has_words(self) -> Bools:
        """Returns whether each item has a text that is read."""
        text = self.personal.get(TEXT)
        return text.rows.getnnz(1) > 0 if isinstance(text, Attributes) else np.zeros_like(self.is_new)

    @cached_property
    def is_new(self) -> Bools:
        """Returns whether each item lacks a history."""
        return self.trend.seen[EVER] == 0

    @cached_property
    def is_new_with_words(self) -> Bools:
        return self.has_words & self.is_new

    @cached_property
    def can_be_reranked(self) -> Bools:
        """Returns whether each item has a history. New items are never reranked, since they have no degrees.

        Nor could a reranker learn to judge them. Tonight's items table lists what was launched in the held-out period,
        so before that period a product with no history looks about to sell. Tonight it may be one that never will.
        """
        return np.ones_like(self.is_new) if self.degrees is None else ~self.is_new

    @cached_property
    def log_popularity(self) -> Floats:
        """Returns the log of each item's count over the mean, as (columns, items), with a column for each half-life."""
        seen = self.trend.seen
        counts = [seen if self.follows_time else seen[:1]]
        if self.trend.reached is not None:
            half_lives = RECENT + 1 if self.follows_time else 1
            counts.append(self.trend.reached[:half_lives])
        columns = np.vstack(counts)
        means = columns[:, ~self.is_new].mean(1, keepdims=True)
        return np.log(columns / (means + 1e-9) + np.float32(0.1))

    @property
    def pool_priority(self) -> Floats:
        """Returns how popular each item is of late, which decides whether it is in the search's pool."""
        return self.item_factors * np.sqrt(self.trend.seen[EVER])

    @cached_property
    def trend_bonuses(self) -> Floats:
        """Returns what the first stage adds to each item's score for being in demand."""
        return _TREND_IN_RETRIEVAL * self._current_counts / (self._current_counts.max() + 1e-9)

    @cached_property
    def item_factors(self) -> Floats:
        """Returns what the first stage multiplies each item's score by: less if it has faded or seldom sells."""
        seen = self.trend.seen
        reached = self.trend.reached
        factors = (self._current_counts + 0.3) / (seen[EVER] + 1)
        if reached is not None:
            conversion = reached[EVER].sum() / seen[EVER].sum() + 1e-9
            factors *= (reached[SEASON] + 3) / (seen[SEASON] + 3 / conversion)
        return np.sqrt(factors / factors.max()).astype(np.float32)

    @property
    def _current_counts(self) -> Floats:
        return self.trend.seen[RECENT if self.follows_time else EVER]


def degrees_of(neighbours: Signal, spectrum: Spectrum, item_count: int) -> Floats:
    """Returns the logs of how strongly each item links to others and they to it, and of how light its users are.

    A score means less for an item that every history points to, and the reranker learns by how much.
    """
    assert isinstance(neighbours, Links)
    head = len(neighbours.targets)
    degrees = np.zeros((4, item_count), np.float32)
    degrees[0, :head] = neighbours.weights.sum(1)
    degrees[1, :head] = neighbours.weights.max(1)
    degrees[2, :head] = spectrum.rater_weights / np.maximum(spectrum.counts, 1)
    degrees[3] = np.bincount(neighbours.targets.ravel(), neighbours.weights.ravel(), item_count)
    means = degrees[:, :head].mean(1, keepdims=True)
    return np.log(degrees / (means + 1e-9) + _LEAST_DEGREE).astype(np.float16)
