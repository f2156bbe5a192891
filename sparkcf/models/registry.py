"""Every model by name. Adding one takes a line here."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from sparkcf.data.dataset import Dataset
from sparkcf.errors import unknown_name
from sparkcf.models import blend
from sparkcf.models.baselines import als, alternating, dirac, neighbours, plain
from sparkcf.models.predictor import Fit
from sparkcf.models.rbm import sides
from sparkcf.models.rbm.settings import RbmSettings
from sparkcf.models.spectral import fitting
from sparkcf.models.spectral.settings import SpectralSettings
from sparkcf.settings import Settings


def _small(dataset: Dataset, settings: Any) -> float:
    return 4.0 * 60 * len(dataset.items) * (getattr(settings, "rank", 0) + 1)


@dataclass(frozen=True)
class Entry:
    settings: type[Settings]
    fit: Callable[..., Fit]  # (dataset, groundwork, settings, warm start or None)
    driver_bytes: Callable[[Dataset, Any], float] = _small
    rank_by: str = "relevance"


MODELS = {
    "lcrbm": Entry(RbmSettings, sides.fit_rbm, sides.driver_bytes),
    "sparse-lcrbm": Entry(RbmSettings, partial(sides.fit_rbm, sparse=True), sides.driver_bytes),
    "rbm": Entry(RbmSettings, partial(sides.fit_rbm, labelled=False), sides.driver_bytes),
    "spectral": Entry(SpectralSettings, fitting.fit_spectral, fitting.driver_bytes),
    "blend": Entry(blend.BlendSettings, blend.fit_blend, blend.driver_bytes),
    "pmf": Entry(dirac.PmfSettings, dirac.fit_dirac),
    "matrix-completion": Entry(dirac.CompletionSettings, dirac.fit_dirac),
    "sparse-mf": Entry(alternating.SparseSettings, alternating.fit_alternating, alternating.driver_bytes),
    "lcmf": Entry(alternating.LcmfSettings, alternating.fit_alternating, alternating.driver_bytes),
    "lcmc": Entry(alternating.LcmcSettings, alternating.fit_alternating, alternating.driver_bytes),
    "knn": Entry(neighbours.KnnSettings, neighbours.fit_knn),
    "bias": Entry(plain.BiasSettings, plain.fit_bias),
    "popularity": Entry(Settings, plain.fit_popularity, rank_by="popularity"),
    "als": Entry(als.AlsSettings, als.fit_als, rank_by="rating"),
}


def entry(name: str) -> Entry:
    if name not in MODELS:
        raise unknown_name("model", name, MODELS)
    return MODELS[name]
