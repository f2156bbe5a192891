"""What fits start from: the bias baseline and the spectrum, from the training rows alone and in shared rounds."""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from sparkcf.core.arrays import Bools, Floats
from sparkcf.core.scale import Scale
from sparkcf.core.setting_groups import RankerSettings
from sparkcf.core.task import EVENTS, RATINGS
from sparkcf.core.users import UserShard
from sparkcf.dataset.dataset import Dataset
from sparkcf.models.lineage import Directions
from sparkcf.models.predictor import carried_over
from sparkcf.models.statistics.biases import Biases, BiasSums, bias_sums
from sparkcf.models.statistics.spectrum import Probe, Spectrum, SpectrumSums, spectrum_sums
from sparkcf.models.validation import judged_ratings

_CHEAP_ROUNDS_BELOW = 5_000_000  # ratings


@dataclass
class Statistics:
    spectrum: Spectrum  # of the head
    _served: Spectrum | None = field(default=None, kw_only=True)

    @property
    def baseline(self) -> float | None:
        """The validation figure that a model's predictions must beat."""
        return None

    def served_spectrum(self, dataset: Dataset) -> Spectrum:
        """Brought up to date with the validation rows, in one round that is not repeated."""
        if self._served is None:
            self._served = replace(self.spectrum, counts=dataset.totals.seen_counts[: dataset.head])
            if dataset.holds_out_much:
                self._served = self._served.after_round(dataset.shards, _sums_of_all_rows)
        return self._served

    def of_head(self, head: Dataset) -> "Statistics":
        return self

    def tail_biases(self, head: int) -> Floats | None:
        return None

    def noise(self, validation: float | None, scale: Scale) -> float:
        """Of a model with this validation figure."""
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


def fit_statistics(dataset: Dataset, settings: RankerSettings, warm: Directions | None = None) -> Statistics:
    return {RATINGS: rating_statistics, EVENTS: _of_events}[dataset.task](dataset, settings, warm)


def rating_statistics(dataset: Dataset, settings: RankerSettings, warm: Directions | None = None) -> RatingStatistics:
    counts = dataset.totals.training_counts
    seen_counts = (counts + dataset.totals.unrated_counts)[: dataset.head]
    biases, is_cheap = Biases.of_items(dataset), counts.sum() < _CHEAP_ROUNDS_BELOW
    spectrum, is_warm = _start(dataset, seen_counts, settings, None if is_cheap else warm)
    for _ in range(settings.exposure_rounds or (7 if is_cheap else 2 if is_warm else 3)):
        shards = dataset.shards.sending((probe := spectrum.probe_to_send()).block, biases.by_item)
        for_biases, for_spectrum = shards.aggregate(_round, biases, probe, counts > 0, dataset.scale)
        biases, spectrum = biases.refined(for_biases, dataset), spectrum.refined(probe, for_spectrum)
    return RatingStatistics(spectrum, biases)


def noise_singular_value(dataset: Dataset) -> float:
    """About the largest singular value of unit noise on these pairs, which is the scale of a good nuclear penalty."""
    counts = dataset.totals.counts
    return math.sqrt(dataset.totals.squared_user_counts / counts.sum()) + math.sqrt(counts @ counts / counts.sum())


def _round(
    shard: UserShard, biases: Biases, probe: Probe, trained_items: Bools, scale: Scale
) -> tuple[BiasSums, SpectrumSums]:
    users = seen = shard.training()
    if (history := shard.users.events) is not None:
        kept = np.isnan(history.ratings)
        kept[~kept] = ~shard.held_out
        seen = replace(users, events=history.kept(kept))
    return bias_sums(users, judged_ratings(shard, trained_items), biases, scale), spectrum_sums(seen.seen, probe)


def _bias_round(shard: UserShard, biases: Biases, trained_items: Bools, scale: Scale) -> BiasSums:
    return bias_sums(shard.training(), judged_ratings(shard, trained_items), biases, scale)


def _start(
    dataset: Dataset, counts: Floats, settings: RankerSettings, warm: Directions | None
) -> tuple[Spectrum, bool]:
    """And whether it is the warm one."""
    spectrum = Spectrum.random(counts, settings.exposure_rank, settings.seed)
    if not warm or not warm.vectors.shape[1] == len(spectrum.squares) < len(counts):
        return spectrum, False
    numbers = warm.items.numbers(dataset.items.ids[: dataset.head])
    return replace(spectrum, vectors=carried_over(warm.vectors, numbers, np.zeros_like(spectrum.vectors))), True


def _of_events(dataset: Dataset, settings: RankerSettings, warm: Directions | None = None) -> Statistics:
    counts = dataset.totals.training_counts
    spectrum, is_warm = _start(dataset, counts[: dataset.head], settings, warm)
    for _ in range(settings.exposure_rounds or (1 if is_warm else 5 if counts.sum() < _CHEAP_ROUNDS_BELOW else 3)):
        spectrum = spectrum.after_round(dataset.shards, _sums_of_training_rows)
    return Statistics(spectrum)


def _sums_of_training_rows(shard: UserShard, probe: Probe) -> SpectrumSums:
    return spectrum_sums(shard.training().interactions, probe)


def _sums_of_all_rows(shard: UserShard, probe: Probe) -> SpectrumSums:
    return spectrum_sums(shard.users.seen, probe)
