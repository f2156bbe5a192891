"""The rating scale, as the data shows it."""

from dataclasses import dataclass

import numpy as np

from sparkcf.arrays import Floats, Ints

MOST_LEVELS = 11


@dataclass(frozen=True)
class Scale:
    low: float
    high: float
    mean: float
    deviation: float
    levels: Floats  # the ratings that occur or, when they are many, an even grid that stands for them
    discrete: bool

    @classmethod
    def of(cls, low: float, high: float, mean: float, deviation: float, distinct: Floats) -> "Scale":
        discrete = len(distinct) <= MOST_LEVELS
        grid = np.linspace(max(low, mean - 3 * deviation), min(high, mean + 3 * deviation), MOST_LEVELS)
        return cls(low, high, mean, deviation, np.asarray(distinct if discrete else grid, np.float64), discrete)

    @property
    def two_valued(self) -> bool:
        return len(self.levels) == 2

    def level_of(self, ratings: Floats) -> Ints:
        """The nearest level's number."""
        edges = ((self.levels[1:] + self.levels[:-1]) / 2).astype(np.float32)
        return np.searchsorted(edges, ratings).astype(np.uint8)

    def good_from(self, good_rating: float | None) -> float:
        """Ratings above this are good. It lies between two levels: 3.5 for five stars."""
        if good_rating is None:
            good_rating = self.levels[0] + 0.75 * (self.levels[-1] - self.levels[0])
        good_rating -= 1e-6 * self.deviation
        below, above = self.levels[self.levels < good_rating], self.levels[self.levels >= good_rating]
        return float((below[-1] + above[0]) / 2 if self.discrete and len(below) and len(above) else good_rating)

    def __str__(self) -> str:
        kind = f"{len(self.levels)} levels" if self.discrete else "continuous"
        return f"{self.low:g} to {self.high:g} ({kind}), mean {self.mean:.3g}"
