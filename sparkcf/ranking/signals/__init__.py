"""Signals: ways to score items for a history. Retrieval adds them up, and the reranker reads each as features."""

from collections.abc import Callable, Collection, Mapping

from sparkcf.backends.resume import remembered_phase
from sparkcf.core.arrays import Floats
from sparkcf.core.holdout import Holdout
from sparkcf.dataset.dataset import Dataset
from sparkcf.ranking.signals import attributes, neighbours, regression, repeats, svd
from sparkcf.ranking.signals.data import SignalData, sequences_outside
from sparkcf.ranking.signals.signal import Signal

# Each function fits its signal, or returns None for data that it cannot read.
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
    dataset: Dataset, names: Collection[str], holdout: Holdout, counts: Floats, earlier: Mapping[str, Signal]
) -> dict[str, Signal]:
    """Returns these signals, fitted to the rows outside the holdout. `counts` has each item's users among those.

    `earlier` has signals of the same catalogue from fewer rows, which a fit may start from.
    """

    def fit() -> dict[str, Signal]:
        with dataset.shards.map(sequences_outside, holdout, dataset.items.vocabulary.hashes).cached() as shards:
            data = SignalData(dataset, shards, counts, names, earlier)
            fitted = {name: fit_signal(data) for name, fit_signal in SIGNALS.items() if name in names}
        return {name: signal for name, signal in fitted.items() if signal}

    return remembered_phase("signals", fit)
