"""The rating scale, as the data shows it."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from sparkcf.core.arrays import Bools, Floats, Ints
from sparkcf.core.stored import stored
from sparkcf.errors import InputError

MOST_LEVELS = 11  # enough for 0 to 10, or half stars. An RBM has a unit for each level
EXTREMES = 50


@stored("scale", "low high mean deviation levels discrete strays")
@dataclass(frozen=True)
class Scale:
    low: float
    high: float
    mean: float
    deviation: float
    levels: Floats  # the ratings that occur or, when they are many, an even grid that stands for them
    discrete: bool
    strays: list[float] = field(default_factory=list)  # a few ratings far from all the others, if declared true

    @classmethod
    def of(cls, low: float, high: float, mean: float, deviation: float, distinct: Floats) -> "Scale":
        discrete = len(distinct) <= MOST_LEVELS
        grid = np.linspace(max(low, mean - 3 * deviation), min(high, mean + 3 * deviation), MOST_LEVELS)
        return cls(low, high, mean, deviation, np.asarray(distinct if discrete else grid, np.float64), discrete)

    @property
    def two_valued(self) -> bool:
        return len(self.levels) == 2

    def level_of(self, ratings: Floats) -> Ints:
        """Returns the number of each rating's nearest level."""
        edges = ((self.levels[1:] + self.levels[:-1]) / 2).astype(np.float32)
        levels = np.full(np.shape(ratings), len(edges), np.uint8)
        for edge in edges:  # many times sooner than a search, whose branches cannot be foreseen
            levels -= ratings <= edge
        return levels

    def good_from(self, good_rating: float | None) -> float:
        """Returns the value above which ratings are good. It lies between two levels: 3.5 for five stars."""
        if good_rating is None:
            usual = np.setdiff1d(self.levels, self.strays) if self.discrete else self.levels
            good_rating = usual[0] + 0.75 * (usual[-1] - usual[0])
        elif np.float32(good_rating) > np.float32(self.high):
            raise InputError(
                f"good_rating is {good_rating:g}, but the ratings run from {self.low:g} to {self.high:g}, so none "
                f"would be good. Set it to {self.high:g} or less."
            )
        good_rating -= 1e-6 * self.deviation
        below = self.levels[self.levels < good_rating]
        above = self.levels[self.levels >= good_rating]
        return float((below[-1] + above[0]) / 2 if self.discrete and len(below) and len(above) else good_rating)

    def is_far(self, ratings: Floats) -> Bools:
        """Says whether each rating lies so far outside this scale that it must belong to another."""
        slack = (self.high - self.low) / 2
        return (ratings < self.low - slack) | (ratings > self.high + slack)

    def __str__(self) -> str:
        kind = f"{len(self.levels)} levels" if self.discrete else "continuous"
        return f"{self.low:g} to {self.high:g} ({kind}), mean {self.mean:.3g}"


# Events have no ratings: a pair is seen or it is not.
EVENT_SCALE = Scale(0.0, 1.0, 0.0, 1.0, np.array([0.0, 1.0]), True)


def extremes(counts: pd.Series) -> pd.Series:
    """Returns those of the counts per distinct rating that lie at the two ends."""
    counts = counts.sort_index()
    return counts if len(counts) <= 2 * EXTREMES else counts.iloc[np.r_[:EXTREMES, -EXTREMES:0]]
