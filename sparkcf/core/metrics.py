"""Measures of predictions and of lists, as sums that can be added over shards."""

import math
from dataclasses import dataclass

import numpy as np

from sparkcf.core.arrays import Bools, Floats, Ints
from sparkcf.core.scale import Scale


@dataclass(frozen=True)
class Metric:
    """The mean of a value per row or per user, or that mean's root. Its sums are a count and then a total."""

    key: str
    figure: str  # its name in metrics.json
    label: str
    higher_is_better: bool
    power: float = 1.0

    @property
    def validation_key(self) -> str:
        return f"validation_{self.key}"

    @property
    def baseline_key(self) -> str:
        return f"baseline_{self.key}"

    def values(self, sums: Floats) -> Floats:
        return (sums[1] / sums[0]) ** self.power

    def value(self, sums: Floats) -> float | None:
        return float(self.values(sums)) if sums[0] else None

    def cost(self, value: float | None) -> float:
        """Returns the figure as a cost: lower is better, and two costs' ratio is that of the figures."""
        if value is None or (self.higher_is_better and not value):
            return math.inf
        return 1 / value if self.higher_is_better else value


RMSE = Metric("rmse", "rmse", "RMSE", higher_is_better=False, power=0.5)
NDCG = Metric("ndcg", "ndcg_at_10", "nDCG@10", higher_is_better=True)


def squared_error(predictions: Floats, ratings: Floats, scale: Scale) -> Floats:
    """Returns the sums of `RMSE`."""
    miss = np.clip(predictions, scale.low, scale.high).astype(np.float64) - ratings
    return np.array([len(miss), miss @ miss])


def list_metrics(rows: Ints, ranks: Ints, hits: Bools, relevant: Ints, cutoff: int) -> dict[str, Floats]:
    """Returns each metric per user, from lists sorted by row and rank. `relevant` counts each user's relevant items."""
    counted = hits & (ranks <= cutoff)
    rows, ranks = rows[counted], ranks[counted]
    hit_counts = np.bincount(rows, minlength=len(relevant))
    possible = np.minimum(relevant, cutoff)
    hits_so_far = np.arange(len(rows)) - np.searchsorted(rows, rows) + 1
    ideal = np.cumsum(1 / np.log2(np.arange(cutoff) + 2))[possible - 1]
    return {
        "precision": hit_counts / cutoff,
        "recall": hit_counts / relevant,
        "ndcg": np.bincount(rows, 1 / np.log2(ranks + 1), len(relevant)) / ideal,
        "map": np.bincount(rows, hits_so_far / ranks, len(relevant)) / possible,
    }


def curve_areas(negatives: Floats, positives: Floats) -> dict[str, float | None]:
    """Returns AUC and average precision, from counts per distinct score, lowest score first."""
    if not (negatives.sum() and positives.sum()):
        return {"auc": None, "aupr": None}
    wins = positives @ (np.cumsum(negatives) - negatives / 2)
    precision = np.cumsum(positives[::-1]) / np.cumsum((positives + negatives)[::-1])
    return {
        "auc": float(wins / positives.sum() / negatives.sum()),
        "aupr": float(precision @ positives[::-1] / positives.sum()),
    }


def ndcg_of_hits(hits: Bools, relevant: Ints) -> Floats:
    """Returns nDCG@10 per user. `hits` is (users, places), and says whether each place of the list is a hit."""
    discounts = 1 / np.log2(np.arange(10) + 2)
    gains = hits[:, :10] @ discounts[: hits.shape[1]]
    ideal = np.cumsum(discounts)[np.clip(relevant, 1, 10) - 1]
    return gains / ideal
