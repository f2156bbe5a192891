"""One column of a table of features, and the scale on which the reranker reads it."""

from dataclasses import dataclass

import numpy as np

from sparkcf.core.arrays import Floats
from sparkcf.core.stored import stored

# What a feature describes.
ITEM = "item"
USER = "user"
PAIR = "pair"

_FARTHEST = 1000.0  # spreads from the centre, beyond which all values are alike
_ANOTHER_UNIT = 20.0  # times the usual size; cents and percentages are 100


def feature_name(kind: str, column: str) -> str:
    """Returns what the manifest and the reranker's columns call a feature. No signal has such a name."""
    return f"{kind} feature {column}"


@stored("feature", "kind column centre spread changes is_timed has_zero")
@dataclass(frozen=True)
class Feature:
    kind: str
    column: str
    centre: float
    spread: float
    changes: bool  # whether the reranker also reads how far an item's value is from its recent level
    is_timed: bool = False
    has_zero: bool = False  # whether training saw a 0

    @classmethod
    def of(cls, kind: str, column: str, distinct: Floats, changes: bool, is_timed: bool = False) -> "Feature":
        """Returns the feature on a scale that suits these finite values, each of which is given once.

        Counting each once keeps a column of mostly zeros from having no spread. The scale is rounded, so that it
        seldom moves from night to night, and so that a model stores nobody's own value.
        """
        median = np.median(distinct)
        deviation = np.median(np.abs(distinct - median)) or abs(median) or 1.0
        spread = 2.0 ** np.floor(np.log2(deviation))
        centre = np.rint(median / spread) * spread
        return cls(kind, column, float(centre), float(spread), changes, is_timed, has_zero=0 in distinct)

    @property
    def name(self) -> str:
        return feature_name(self.kind, self.column)

    @property
    def if_missing(self) -> float:
        """Returns the scaled value of an item or a user that has none, or NaN if that is a case of its own.

        A table of offers means the same with its rows of 0 and without. But a pair's row also names a candidate.
        """
        return float(self.scaled(np.zeros(1))[0]) if self.has_zero and self.kind != PAIR else np.nan

    def is_in_another_unit(self, distinct: Floats) -> bool:
        """Says whether these values, each given once, are far larger or smaller than those that training saw."""
        sizes = np.abs(distinct[distinct != 0])
        if not len(sizes):
            return False
        ratio = float(np.median(sizes)) / (abs(self.centre) + self.spread)
        return not 1 / _ANOTHER_UNIT < ratio < _ANOTHER_UNIT

    def scaled(self, values: Floats) -> Floats:
        """Returns values that are linear near the centre and logarithmic far from it. A missing one stays NaN."""
        with np.errstate(over="ignore"):
            distances = (values - self.centre) / self.spread
        return np.arcsinh(distances.clip(-_FARTHEST, _FARTHEST)).astype(np.float32)
