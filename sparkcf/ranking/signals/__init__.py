"""Every signal by name. Its function fits it, or returns None for data that it cannot read."""

from collections.abc import Callable, Collection
from typing import Any

from sparkcf.backends.resume import remembered_phase
from sparkcf.core.arrays import Floats
from sparkcf.core.holdout import Holdout
from sparkcf.dataset.dataset import Dataset
from sparkcf.ranking.signals import attributes, neighbours, regression, repeats, svd
from sparkcf.ranking.signals.data import SignalData, sequences_outside
from sparkcf.ranking.signals.signal import Signal

SIGNALS: dict[str, Callable[[SignalData], Signal | None]] = {
    svd.SVD: svd.fit,
    neighbours.NEIGHBOURS: neighbours.fit_neighbours,
    neighbours.TAIL: neighbours.fit_tail,
    regression.REGRESSION: regression.fit,
    neighbours.TRANSITIONS: neighbours.fit_transitions,
    attributes.ATTRIBUTES: attributes.fit_attributes,
    attributes.TEXT: attributes.fit_text,
    repeats.REPEATS: repeats.fit,
}


def fit_signals(
    dataset: Dataset, names: Collection[str], holdout: Holdout, counts: Floats, warm_starts: dict[str, Any]
) -> tuple[dict[str, Signal], dict[str, Any]]:
    """From the rows outside the holdout, whose pairs `counts` counts. The second result is for a later fit."""

    def fit() -> tuple[dict[str, Signal], dict[str, Any]]:
        with dataset.shards.map(sequences_outside, holdout, dataset.items.vocabulary.hashes).cached() as shards:
            data = SignalData(dataset, shards, counts, names, warm_starts)
            return {name: signal for name in names if (signal := SIGNALS[name](data))}, warm_starts

    return remembered_phase("signals", fit)
