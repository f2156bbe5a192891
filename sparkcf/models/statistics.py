"""What fits start from: the bias baseline and the spectrum, from the training rows alone and in shared rounds."""

import math
from dataclasses import dataclass

from sparkcf.core.arrays import Bools, Floats
from sparkcf.core.scale import Scale
from sparkcf.core.setting_groups import RankerSettings
from sparkcf.core.users import UserShard
from sparkcf.data.dataset import Dataset
from sparkcf.models.biases import Biases, BiasSums, bias_sums
from sparkcf.models.spectrum import Spectrum, SpectrumSums, spectrum_sums
from sparkcf.models.validation import judged_ratings

_CHEAP_ROUNDS_BELOW = 5_000_000  # ratings


@dataclass(frozen=True)
class Statistics:
    biases: Biases
    spectrum: Spectrum


def fit_statistics(dataset: Dataset, settings: RankerSettings) -> Statistics:
    counts = dataset.totals.training_counts
    biases, spectrum = Biases.of_items(dataset), Spectrum.random(counts, settings.exposure_rank, settings.seed)
    for _ in range(settings.exposure_rounds or (7 if counts.sum() < _CHEAP_ROUNDS_BELOW else 3)):
        for_biases, for_spectrum = dataset.shards.aggregate(_round, biases, spectrum.probe(), counts > 0, dataset.scale)
        biases, spectrum = biases.refined(for_biases, dataset), spectrum.refined(for_spectrum)
    return Statistics(biases, spectrum)


def noise_singular_value(dataset: Dataset) -> float:
    """About the largest singular value of unit noise on these pairs, which is the scale of a good nuclear penalty."""
    counts = dataset.totals.counts
    return math.sqrt(dataset.totals.squared_user_counts / counts.sum()) + math.sqrt(counts @ counts / counts.sum())


def _round(
    shard: UserShard, biases: Biases, block: Floats, trained_items: Bools, scale: Scale
) -> tuple[BiasSums, SpectrumSums]:
    users = shard.training()
    return bias_sums(users, judged_ratings(shard, trained_items), biases, scale), spectrum_sums(
        users.interactions, block
    )
