"""The model as it would be without the held-out rows, which the reranker learns from."""

from typing import NamedTuple

from sparkcf.backends.backend import Shards
from sparkcf.core.arrays import Floats
from sparkcf.dataset.dataset import Dataset
from sparkcf.models.scorer import Scorer
from sparkcf.models.statistics.spectrum import Spectrum

_NEGLIGIBLE_SHARE = 0.015  # of the pairs. Users' own histories hold every row, so the lists barely miss these


class ModelBeforeHoldout(NamedTuple):
    scorer: Scorer
    spectrum: Spectrum
    counts: Floats  # per item, of the pairs that it has seen
    states: Shards[Floats] | None = None  # of the users, if their weights stayed in the shards

    def lacks_little(self, dataset: Dataset) -> bool:
        """Returns whether so few rows were held out that fitting again with them would change nothing.

        The latest period always counts, however small it is.
        """
        held_out_share = 1 - self.counts.sum() / dataset.totals.seen_counts.sum()
        return bool(dataset.holdout.rule != "period" and held_out_share < _NEGLIGIBLE_SHARE)
