"""What fits start from: the bias baseline and the spectrum, from the training rows alone and in shared rounds."""

import math
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from sparkcf.core.arrays import Bools, Floats
from sparkcf.core.scale import Scale
from sparkcf.core.setting_groups import RankerSettings
from sparkcf.core.task import EVENTS
from sparkcf.core.users import UserShard
from sparkcf.dataset.dataset import Dataset
from sparkcf.models.biases import Biases, BiasSums, bias_sums
from sparkcf.models.spectrum import Spectrum, SpectrumSums, spectrum_sums
from sparkcf.models.trends import Trends, fit_trends
from sparkcf.models.validation import judged_ratings

_CHEAP_ROUNDS_BELOW = 5_000_000  # ratings


@dataclass(frozen=True)
class Statistics:
    biases: Biases
    spectrum: Spectrum  # of the head

    def of_head(self, head: Dataset) -> "Statistics":
        biases, trained = (
            replace(self.biases, by_item=self.biases.by_item[: head.head]),
            head.totals.training_counts > 0,
        )
        sums = head.shards.aggregate(_bias_round, biases, trained, head.scale)
        return Statistics(biases.refined(sums, head), self.spectrum)


@dataclass(frozen=True)
class EventStatistics:
    spectrum: Spectrum
    served_spectrum: Spectrum  # with the held-out rows
    trends: Trends


AnyStatistics: TypeAlias = Statistics | EventStatistics


def fit_statistics(dataset: Dataset, settings: RankerSettings) -> AnyStatistics:
    return (_of_events if dataset.task is EVENTS else rating_statistics)(dataset, settings)


def rating_statistics(dataset: Dataset, settings: RankerSettings) -> Statistics:
    counts = dataset.totals.training_counts
    seen_counts = (counts + dataset.totals.unrated_counts)[: dataset.head]
    biases, spectrum = Biases.of_items(dataset), Spectrum.random(seen_counts, settings.exposure_rank, settings.seed)
    for _ in range(settings.exposure_rounds or (7 if counts.sum() < _CHEAP_ROUNDS_BELOW else 3)):
        shards = dataset.shards.sending(probe := spectrum.probe(), biases.by_item)
        for_biases, for_spectrum = shards.aggregate(_round, biases, probe, counts > 0, dataset.scale)
        biases, spectrum = biases.refined(for_biases, dataset), spectrum.refined(for_spectrum)
    return Statistics(biases, spectrum)


def served_spectrum(dataset: Dataset, spectrum: Spectrum) -> Spectrum:
    """The training rows' spectrum, brought up to date with the validation rows."""
    spectrum = replace(spectrum, counts=dataset.totals.seen_counts[: dataset.head])
    if not dataset.holds_out_much:
        return spectrum
    return spectrum.after_round(dataset.shards, _sums_of_all_rows)


def noise_singular_value(dataset: Dataset) -> float:
    """About the largest singular value of unit noise on these pairs, which is the scale of a good nuclear penalty."""
    counts = dataset.totals.counts
    return math.sqrt(dataset.totals.squared_user_counts / counts.sum()) + math.sqrt(counts @ counts / counts.sum())


def _round(
    shard: UserShard, biases: Biases, block: Floats, trained_items: Bools, scale: Scale
) -> tuple[BiasSums, SpectrumSums]:
    users = seen = shard.training()
    if (history := shard.users.events) is not None:
        kept = np.isnan(history.ratings)
        kept[~kept] = ~shard.held_out
        seen = replace(users, events=history.kept(kept))
    return bias_sums(users, judged_ratings(shard, trained_items), biases, scale), spectrum_sums(seen.seen, block)


def _bias_round(shard: UserShard, biases: Biases, trained_items: Bools, scale: Scale) -> BiasSums:
    return bias_sums(shard.training(), judged_ratings(shard, trained_items), biases, scale)


def _of_events(dataset: Dataset, settings: RankerSettings) -> EventStatistics:
    counts = dataset.totals.training_counts
    spectrum = Spectrum.random(counts[: dataset.head], settings.exposure_rank, settings.seed)
    for _ in range(settings.exposure_rounds or (5 if counts.sum() < _CHEAP_ROUNDS_BELOW else 3)):
        spectrum = spectrum.after_round(dataset.shards, _sums_of_training_rows)
    return EventStatistics(spectrum, served_spectrum(dataset, spectrum), fit_trends(dataset))


def _sums_of_training_rows(shard: UserShard, block: Floats) -> SpectrumSums:
    return spectrum_sums(shard.training().interactions, block)


def _sums_of_all_rows(shard: UserShard, block: Floats) -> SpectrumSums:
    return spectrum_sums(shard.users.seen, block)
