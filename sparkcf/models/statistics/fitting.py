"""What fits start from: the bias baseline and the spectrum, from the training rows alone and in shared rounds."""

import math
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from sparkcf.core.arrays import Bools, Floats
from sparkcf.core.scale import Scale
from sparkcf.core.setting_groups import RankerSettings
from sparkcf.core.task import EVENTS
from sparkcf.core.users import UserShard
from sparkcf.dataset.dataset import Dataset
from sparkcf.models.lineage import Directions
from sparkcf.models.predictor import carried_over
from sparkcf.models.statistics.biases import Biases, BiasSums, bias_sums
from sparkcf.models.statistics.spectrum import Spectrum, SpectrumSums, probe_transport, spectrum_sums
from sparkcf.models.validation import judged_ratings

_WARM_EVENT_ROUNDS = 1


@dataclass
class Statistics:
    spectrum: Spectrum  # of the head
    _served: Spectrum | None = field(default=None, kw_only=True)

    @property
    def baseline(self) -> float | None:
        """Returns the validation figure that a model's predictions must beat, if there is one."""
        return None

    def served_spectrum(self, dataset: Dataset) -> Spectrum:
        """Returns the spectrum with the validation rows taken in. That takes one round, whose result is kept."""
        if self._served is None:
            spectrum = replace(self.spectrum, counts=dataset.totals.seen_counts[: dataset.head])
            if dataset.holds_out_much:
                spectrum = spectrum.after_round(dataset.shards, _sums_of_all_rows, dataset.budgets)
            self._served = spectrum
        return self._served

    def of_head(self, head: Dataset) -> "Statistics":
        """Returns the statistics of the same data without the catalogue's tail."""
        return self

    def tail_biases(self, head: int) -> Floats | None:
        return None

    def noise(self, validation: float | None, scale: Scale) -> float:
        """Returns the standard deviation of the errors of a model with this validation figure."""
        return 1.0


@dataclass
class RatingStatistics(Statistics):
    biases: Biases

    @property
    def baseline(self) -> float | None:
        return self.biases.validation

    def of_head(self, head: Dataset) -> Statistics:
        biases = replace(self.biases, by_item=self.biases.by_item[: head.head])
        sums = head.shards.aggregate(_bias_round, biases, head.totals.training_counts > 0, head.scale)
        return RatingStatistics(self.spectrum, biases.refined(sums, head))

    def tail_biases(self, head: int) -> Floats:
        return self.biases.by_item[head:].astype(np.float32)

    def noise(self, validation: float | None, scale: Scale) -> float:
        return max(validation or self.biases.noise, 0.1 * scale.deviation)


class _RatingSums(NamedTuple):
    biases: BiasSums
    spectrum: SpectrumSums


def fit_statistics(dataset: Dataset, settings: RankerSettings, warm: Directions | None = None) -> Statistics:
    if dataset.task is EVENTS:
        return _event_statistics(dataset, settings, warm)
    return rating_statistics(dataset, settings, warm)


def rating_statistics(dataset: Dataset, settings: RankerSettings, warm: Directions | None = None) -> RatingStatistics:
    """Returns the biases and the spectrum, which are fitted in the same rounds."""
    budgets = dataset.budgets
    counts = dataset.totals.training_counts
    seen_counts = (counts + dataset.totals.unrated_counts)[: dataset.head]
    biases = Biases.of_items(dataset)
    spectrum, is_warm = _start(dataset, Spectrum.random(seen_counts, settings.exposure_rank, settings.seed), warm)
    rounds = budgets.warm_rating_spectrum_rounds if is_warm else budgets.rating_spectrum_rounds
    for _ in range(settings.exposure_rounds or rounds):
        probe = spectrum.probe()
        transport = probe_transport(probe, "spectrum.product", budgets)
        sums = transport.aggregate(
            dataset.shards,
            _rating_sums,
            biases,
            probe,
            counts > 0,
            dataset.scale,
            tables=[probe],
        )
        biases = biases.refined(sums.biases, dataset)
        spectrum = spectrum.refined(transport.as_sent(probe), sums.spectrum)
    return RatingStatistics(spectrum, biases)


def _event_statistics(dataset: Dataset, settings: RankerSettings, warm: Directions | None) -> Statistics:
    counts = dataset.totals.training_counts[: dataset.head]
    cold = Spectrum.by_ids(counts, settings.exposure_rank, dataset.items.vocabulary.hashes)
    spectrum, is_warm = _start(dataset, cold, warm)
    rounds = _WARM_EVENT_ROUNDS if is_warm else dataset.budgets.event_spectrum_rounds
    for _ in range(settings.exposure_rounds or rounds):
        spectrum = spectrum.after_round(dataset.shards, _sums_of_training_rows, dataset.budgets)
    return Statistics(spectrum)


def noise_singular_value(dataset: Dataset) -> float:
    """Returns about the largest singular value of unit noise on these pairs. A good nuclear penalty is of this size."""
    counts = dataset.totals.counts
    return math.sqrt(dataset.totals.squared_user_counts / counts.sum()) + math.sqrt(counts @ counts / counts.sum())


def _rating_sums(shard: UserShard, biases: Biases, probe: Floats, trained_items: Bools, scale: Scale) -> _RatingSums:
    users = shard.training()
    for_biases = bias_sums(users, judged_ratings(shard, trained_items), biases, scale)
    history = shard.users.events
    if history is not None:  # the spectrum reads the events beside the ratings too
        is_rating = ~np.isnan(history.ratings)
        is_held_out = np.zeros(len(is_rating), bool)
        is_held_out[is_rating] = shard.held_out
        users = replace(users, events=history.kept(~is_held_out))
    return _RatingSums(for_biases, spectrum_sums(users.seen, probe))


def _bias_round(shard: UserShard, biases: Biases, trained_items: Bools, scale: Scale) -> BiasSums:
    return bias_sums(shard.training(), judged_ratings(shard, trained_items), biases, scale)


def _start(dataset: Dataset, spectrum: Spectrum, warm: Directions | None) -> tuple[Spectrum, bool]:
    """Returns the served version's spectrum if it fits, or else this one, and whether it fits."""
    width = len(spectrum.squares)
    is_exact = width == len(spectrum.counts)
    if warm is None or is_exact or warm.vectors.shape[1] != width:
        return spectrum, False
    numbers = warm.items.numbers(dataset.items.ids[: dataset.head])
    vectors = carried_over(warm.vectors, numbers, np.zeros_like(spectrum.vectors))
    return replace(spectrum, vectors=vectors), True


def _sums_of_training_rows(shard: UserShard, probe: Floats) -> SpectrumSums:
    return spectrum_sums(shard.training().interactions, probe)


def _sums_of_all_rows(shard: UserShard, probe: Floats) -> SpectrumSums:
    return spectrum_sums(shard.users.seen, probe)
