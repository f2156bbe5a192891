"""Every model by name, with all that the rest of the package knows of it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Generic

from sparkcf.core.setting_groups import M, ModelSettings
from sparkcf.core.task import EVENTS, Task
from sparkcf.data.dataset import Dataset
from sparkcf.errors import InputError, unknown_name
from sparkcf.models import blend
from sparkcf.models.baselines import als, alternating, dirac, implicit_als, neighbours, plain, shares
from sparkcf.models.predictor import Fit, W
from sparkcf.models.rbm import sides, softmax_training
from sparkcf.models.rbm.settings import RbmSettings
from sparkcf.models.spectral import events, fitting
from sparkcf.models.spectral.settings import SpectralSettings
from sparkcf.models.statistics import EventStatistics, Statistics


def _small(dataset: Dataset, settings: ModelSettings) -> float:
    return 4.0 * 60 * len(dataset.items) * (getattr(settings, "rank", 0) + 1)


@dataclass(frozen=True)
class Entry(Generic[M, W]):
    settings: type[M]
    fit: Callable[[Dataset, Statistics, M, W | None], Fit[W]] | None  # on ratings
    driver_bytes: Callable[[Dataset, M], float] = _small
    memory_remedy: Callable[[M], str] = lambda _: "Lower rank or hidden"
    auto_values: Callable[[Dataset], Mapping[str, float | None]] = lambda _: {}  # where `tune` starts; None: left out
    fit_events: Callable[[Dataset, EventStatistics, M, Any], Fit[Any]] | None = None
    rank_by: str = "relevance"
    takes_kernels: bool = False
    has_distribution: bool = False
    needs_spark: bool = False  # it cannot train inside one task
    tunes_itself: bool = False  # in `compare`, settings that are meant for every model do not reach it


_RBM = Entry(RbmSettings, sides.fit_rbm, sides.driver_bytes, sides.memory_remedy, has_distribution=True)
_WITH_KERNELS: dict[str, Any] = {"auto_values": fitting.auto_values, "takes_kernels": True}

MODELS: dict[str, Entry[Any, Any]] = {
    "lcrbm": replace(_RBM, fit_events=softmax_training.fit_softmax_rbm),
    "sparse-lcrbm": replace(_RBM, fit=partial(sides.fit_rbm, sparse=True)),
    "rbm": replace(
        _RBM,
        fit=partial(sides.fit_rbm, labelled=False),
        fit_events=partial(softmax_training.fit_softmax_rbm, labelled=False),
    ),
    "spectral": Entry(
        SpectralSettings, fitting.fit_spectral, fitting.driver_bytes, fit_events=events.fit_on_events, **_WITH_KERNELS
    ),
    "blend": Entry(blend.BlendSettings, blend.fit_blend, blend.driver_bytes, **_WITH_KERNELS),
    "pmf": Entry(dirac.PmfSettings, dirac.fit_dirac),
    "matrix-completion": Entry(dirac.CompletionSettings, dirac.fit_dirac),
    "sparse-mf": Entry(alternating.SparseSettings, alternating.fit_alternating, alternating.driver_bytes),
    "lcmf": Entry(alternating.LcmfSettings, alternating.fit_alternating, alternating.driver_bytes),
    "lcmc": Entry(alternating.LcmcSettings, alternating.fit_alternating, alternating.driver_bytes),
    "knn": Entry(neighbours.KnnSettings, neighbours.fit_knn),
    "bias": Entry(plain.BiasSettings, plain.fit_bias),
    "popularity": Entry(ModelSettings, plain.fit_popularity, fit_events=shares.fit_popularity, rank_by="popularity"),
    "trending": Entry(ModelSettings, plain.fit_popularity, fit_events=shares.fit_trending, rank_by="trend"),
    "als": Entry(als.AlsSettings, als.fit_als, rank_by="rating", needs_spark=True, tunes_itself=True),
    "implicit-als": Entry(
        implicit_als.ImplicitAlsSettings,
        None,
        fit_events=implicit_als.fit_implicit_als,
        rank_by="rating",
        needs_spark=True,
        tunes_itself=True,
    ),
}
MAIN_MODELS = ("spectral", "lcrbm")  # the two papers'; the first is the one to start with


def entry(name: str) -> Entry[Any, Any]:
    if name not in MODELS:
        raise unknown_name("model", name, MODELS)
    return MODELS[name]


def fit_function(name: str, task: Task) -> Callable[[Dataset, Any, Any, Any], Fit[Any]]:
    """Ask before reading any data, so that a model that cannot take it says so at once."""
    if function := entry(name).fit_events if task is EVENTS else entry(name).fit:
        return function
    if task is not EVENTS:
        raise InputError(f"{name} learns from events alone. Give the table as --events, and leave out --ratings.")
    others = ", ".join(names_of(lambda model: model.fit_events is not None))
    raise InputError(f"{name} needs ratings, and cannot learn from --events alone. Train one of these: {others}.")


def names_of(wanted: Callable[[Entry[Any, Any]], bool]) -> list[str]:
    return [name for name, model in MODELS.items() if wanted(model)]
