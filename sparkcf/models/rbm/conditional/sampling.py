"""A sample of the catalogue that stands for all of it in a softmax."""

from typing import NamedTuple

import numpy as np

from sparkcf.core.arrays import Floats, Ints


class Proposal(NamedTuple):
    chances: Floats  # of each item's being drawn
    summed: Floats

    @classmethod
    def of(cls, popularity: Floats, size: int) -> "Proposal":
        """Returns chances that draw about `size` items, by the root of their popularity.

        One with none is never drawn.
        """
        chances = np.sqrt(popularity, dtype=np.float64)
        if np.count_nonzero(chances) <= size:
            chances = np.sign(chances)
        else:
            for _ in range(5):  # what the surest items cannot take goes to the others
                chances = np.minimum(chances * (size / chances.sum()), 1)
        return cls(chances, np.cumsum(chances))

    def draw(self, start: float) -> tuple[Ints, Floats]:
        """Returns a systematic sample from a start between 0 and 1, and the correction of each drawn item's logit."""
        drawn = np.unique(np.searchsorted(self.summed, np.arange(start, self.summed[-1]), "right"))
        return drawn, -np.log(self.chances[drawn]).astype(np.float32)
