"""What a time column says: nothing, an order, or how long ago."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sparkcf.core.arrays import Floats, Ints
from sparkcf.core.stored import stored

_SKETCH_POINTS = 4096
_SKETCHED_ROWS = 200_000  # of more rows than this, a sketch reads evenly spaced ones
SMALLEST_DATE = 1e8  # seconds: March 1973. Smaller numbers are positions or counters.
DAY = 86_400
# A few rows after a longer gap are the newest, but do not move `now`: all the others would seem old beside them.
_LONGEST_PAUSE = 14 * DAY
_FEW_AFTER_A_PAUSE = 0.02
_FULL_WEIGHT_ROWS = 700  # few people have more, and a bot must not set the trend


def damping(counts: Ints) -> Floats:
    """Returns the weight of each of a user's rows, so that a bot says less of what is recent than a person does."""
    return (_FULL_WEIGHT_ROWS / np.maximum(counts, _FULL_WEIGHT_ROWS)) ** 2


class TimeSketch(NamedTuple):
    """A distribution of times, in bounded space. Each weight lies at or just before its time."""

    times: Floats
    weights: Floats

    @classmethod
    def of(cls, times: Floats, weights: Floats) -> "TimeSketch":
        stride = len(times) // _SKETCHED_ROWS + 1
        times = times[::stride]
        weights = weights[::stride] * stride
        is_known = np.isfinite(times)
        distinct, places = np.unique(times[is_known], return_inverse=True)
        summed = np.cumsum(np.bincount(places, weights[is_known], len(distinct)))
        if len(distinct) > _SKETCH_POINTS:
            ends = np.unique(np.searchsorted(summed, np.linspace(0, summed[-1], _SKETCH_POINTS)))
            distinct, summed = distinct[ends], summed[ends]
        return cls(distinct, np.diff(summed, prepend=0))

    def merged(self, other: "TimeSketch") -> "TimeSketch":
        times = np.concatenate([self.times, other.times])
        weights = np.concatenate([self.weights, other.weights])
        return TimeSketch.of(times, weights)

    def between(self, earliest: float, latest: float) -> "TimeSketch":
        kept = (self.times >= earliest) & (self.times <= latest)
        return TimeSketch(self.times[kept], self.weights[kept])

    @property
    def is_dated(self) -> bool:
        """Says whether the times are dates, and not positions. A 0 may stand for none."""
        positive = self.between(np.finfo(float).tiny, math.inf)
        return len(positive.times) > 0 and positive.quantile(0.5) >= SMALLEST_DATE

    def quantile(self, share: float) -> float:
        summed = np.cumsum(self.weights)
        return float(self.times[np.searchsorted(summed, share * summed[-1])])

    def up_to(self, time: float) -> float:
        return float(self.weights[self.times <= time].sum())


@stored("clock", "ordered dated earliest latest now span day_first")
@dataclass(frozen=True)
class Clock:
    ordered: bool = False
    dated: bool = False  # times give ages too, and not only an order
    earliest: float = -math.inf  # a time outside these two is a stray, and counts as unknown
    latest: float = math.inf
    now: float = 0.0
    span: float = 1.0
    day_first: bool | None = None  # as the training rows showed, for late rows that cannot

    @classmethod
    def of(cls, sketch: TimeSketch, day_first: bool | None, today: float = math.inf) -> "Clock":
        """Returns the clock that these times show.

        A time after `today` is a stray. So is one that a gap as long as the log parts from all the others.
        """
        if len(sketch.times) < 2:
            return cls(day_first=day_first)
        if not sketch.is_dated:
            return cls(ordered=True, now=float(sketch.times[-1]), day_first=day_first)
        sketch = sketch.between(SMALLEST_DATE, today)
        few = min(max(5 / sketch.weights.sum(), 0.005), 0.05)
        low, high = sketch.quantile(few), sketch.quantile(1 - few)
        if low == high:
            return cls(day_first=day_first)

        # The strays lie beyond a long gap at either end.
        start = sketch.quantile(0.1)
        earliest = -_reach(-sketch.times[::-1], -start, max(high - start, 45 * DAY))
        earliest = max(earliest, SMALLEST_DATE)
        low = sketch.between(earliest, today).quantile(few)
        span = high - low
        latest = min(_reach(sketch.times, high, max(span, 365 * DAY)), today)

        # `now` is where the usual flow of rows ends.
        busy = sketch.quantile(1 - max(few, _FEW_AFTER_A_PAUSE))
        usual = sketch.between(earliest, _reach(sketch.times, busy, max(span / 20, _LONGEST_PAUSE)))
        now = usual.quantile(0.999)
        beginning = min(usual.quantile(0.01), low)
        return cls(
            ordered=True,
            dated=True,
            earliest=earliest,
            latest=latest,
            now=now,
            span=max(now - beginning, 1),
            day_first=day_first,
        )

    def without_strays(self, times: Floats) -> Floats:
        return np.where((times < self.earliest) | (times > self.latest), np.nan, times)

    def ages(self, times: Floats) -> Floats:
        """Returns the ages as shares of the span. A row with no time is as old as the log."""
        return np.nan_to_num(np.maximum((self.now - times) / self.span, 0), nan=1).astype(np.float32)


NO_CLOCK = Clock()


def _reach(times: Floats, start: float, gap: float) -> float:
    """Returns how far the sorted times go on from `start` with no gap wider than this, and one gap further."""
    later = times[times >= start]
    return float(later[np.argmax(np.diff(later, append=np.inf) > gap)] + gap)
