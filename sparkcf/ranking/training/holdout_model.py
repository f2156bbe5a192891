"""The model and its exposure as they would be without the held-out rows."""

from typing import NamedTuple

import numpy as np

from sparkcf.backends.backend import Shards
from sparkcf.core.arrays import Floats
from sparkcf.dataset.dataset import Dataset
from sparkcf.models.scorer import Scorer
from sparkcf.models.statistics.spectrum import Spectrum
from sparkcf.ranking.rankers.exposure import ExposureRanker

_NEGLIGIBLE_SHARE = 0.015


class HoldoutFit(NamedTuple):
    scorer: Scorer
    spectrum: Spectrum
    counts: Floats  # per item, of the pairs that it has seen
    states: Shards[Floats] | None = None


def is_negligible(dataset: Dataset, past_counts: Floats) -> bool:
    """Whether large data is fitted as well without the held-out rows. The latest period always counts."""
    share = 1 - past_counts.sum() / dataset.totals.seen_counts.sum()
    return bool(dataset.is_large and dataset.holdout.rule != "period" and share < _NEGLIGIBLE_SHARE)


def exposure_of(dataset: Dataset, spectrum: Spectrum, counts: Floats | None = None) -> ExposureRanker:
    labels, raters, head = dataset.items.labels, dataset.summary["raters"], dataset.head
    exposure = ExposureRanker.of(spectrum, labels[:head], raters)
    counts = dataset.totals.seen_counts if counts is None else counts
    return exposure.with_tail(labels[head:], np.maximum(counts[head:], 0.5) / raters) if dataset.has_tail else exposure
