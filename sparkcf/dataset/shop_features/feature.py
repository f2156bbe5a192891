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


def feature_name(kind: str, column: str) -> str:
    """Returns what the manifest and the reranker's columns call a feature. No signal has such a name."""
    return f"{kind} feature {column}"


@stored("feature", "kind column centre spread changes")
@dataclass(frozen=True)
class Feature:
    kind: str
    column: str
    centre: float
    spread: float
    changes: bool  # whether the reranker also reads how far an item's value is from its recent level

    @classmethod
    def of(cls, kind: str, column: str, distinct: Floats, changes: bool) -> "Feature":
        """Returns the feature on a scale that suits these finite values, each of which is given once.

        Counting each once keeps a column of mostly zeros from having no spread. The scale is rounded, so that it
        seldom moves from night to night, and so that a model stores nobody's own value.
        """
        median = np.median(distinct)
        deviation = np.median(np.abs(distinct - median)) or abs(median) or 1.0
        spread = 2.0 ** np.floor(np.log2(deviation))
        return cls(kind, column, float(np.rint(median / spread) * spread), float(spread), changes)

    @property
    def name(self) -> str:
        return feature_name(self.kind, self.column)

    def scaled(self, values: Floats) -> Floats:
        """Returns values that are linear near the centre and logarithmic far from it. A missing one stays NaN."""
        with np.errstate(over="ignore"):
            distances = (values - self.centre) / self.spread
        return np.arcsinh(distances.clip(-_FARTHEST, _FARTHEST)).astype(np.float32)
