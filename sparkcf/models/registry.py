"""Every model by name, with all that the rest of the package knows of it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Generic

from sparkcf.core.setting_groups import M, ModelSettings
from sparkcf.core.task import EVENTS, Task
from sparkcf.dataset.dataset import Dataset
from sparkcf.errors import InputError, unknown_name
from sparkcf.models import blend
from sparkcf.models.baselines import als, alternating, dirac, implicit_als, neighbours, plain, shares
from sparkcf.models.predictor import Fit, W
from sparkcf.models.rbm import sides, softmax_training
from sparkcf.models.rbm.settings import RbmSettings
from sparkcf.models.spectral import events, fitting
from sparkcf.models.spectral.settings import SpectralSettings
from sparkcf.models.statistics import EventStatistics, Statistics
from sparkcf.models.table_sizes import TableSizes


def _small(dataset: Dataset, settings: ModelSettings) -> float:
    return 60 * _factors(dataset, settings).stored


def _factors(dataset: Dataset, settings: ModelSettings) -> TableSizes:
    size = 4.0 * dataset.head * (getattr(settings, "rank", 0) + 1)
    return TableSizes(size, size, size)


@dataclass(frozen=True)
class Entry(Generic[M, W]):
    settings: type[M]
    fit: Callable[[Dataset, Statistics, M, W | None], Fit[W]] | None  # on ratings
    driver_bytes: Callable[[Dataset, M], float] = _small
    memory_remedy: Callable[[M], str] = lambda _: "Lower rank or hidden"
    auto_values: Callable[[Dataset], Mapping[str, float | str | None]] = (
        lambda _: {}
    )  # where `tune` starts; None: left out
    fit_events: Callable[[Dataset, EventStatistics, M, Any], Fit[Any]] | None = None
    rank_by: str = "relevance"
    tables: Callable[[Dataset, M], TableSizes] = _factors
    needs_evidence: bool = True  # it is trained on the catalogue's head
    takes_kernels: bool = False
    has_distribution: bool = False
    needs_spark: bool = False  # it cannot train inside one task
    tunes_itself: bool = False  # in `compare`, settings that are meant for every model do not reach it

    @property
    def is_simple(self) -> bool:
        """Whether its lists need nothing but counts."""
        return self.rank_by in ("popularity", "trend", "repeats")


_RBM = Entry(
    RbmSettings, sides.fit_rbm, sides.driver_bytes, sides.memory_remedy, tables=sides.table_sizes, has_distribution=True
)
_COUNTS = Entry(ModelSettings, plain.fit_popularity, needs_evidence=False)
_OF_SPARK: dict[str, Any] = {"rank_by": "rating", "needs_evidence": False, "needs_spark": True, "tunes_itself": True}
_WITH_KERNELS: dict[str, Any] = {
    "auto_values": fitting.auto_values,
    "takes_kernels": True,
}

MODELS: dict[str, Entry[Any, Any]] = {
    "lcrbm": replace(_RBM, fit_events=softmax_training.fit_softmax_rbm),
    "sparse-lcrbm": replace(_RBM, fit=partial(sides.fit_rbm, sparse=True)),
    "rbm": replace(
        _RBM,
        fit=partial(sides.fit_rbm, labelled=False),
        fit_events=partial(softmax_training.fit_softmax_rbm, labelled=False),
    ),
    "spectral": Entry(
        SpectralSettings,
        fitting.fit_spectral,
        fitting.driver_bytes,
        fit_events=events.fit_on_events,
        tables=fitting.table_sizes,
        **_WITH_KERNELS,
    ),
    "blend": Entry(blend.BlendSettings, blend.fit_blend, blend.driver_bytes, tables=blend.table_sizes, **_WITH_KERNELS),
    "pmf": Entry(dirac.PmfSettings, dirac.fit_dirac),
    "matrix-completion": Entry(dirac.CompletionSettings, dirac.fit_dirac),
    "sparse-mf": Entry(alternating.SparseSettings, alternating.fit_alternating, alternating.driver_bytes),
    "lcmf": Entry(alternating.LcmfSettings, alternating.fit_alternating, alternating.driver_bytes),
    "lcmc": Entry(alternating.LcmcSettings, alternating.fit_alternating, alternating.driver_bytes),
    "knn": Entry(neighbours.KnnSettings, neighbours.fit_knn, needs_evidence=False),
    "bias": Entry(plain.BiasSettings, plain.fit_bias, needs_evidence=False),
    "popularity": replace(_COUNTS, fit_events=shares.fit_popularity, rank_by="popularity"),
    "trending": replace(_COUNTS, fit_events=shares.fit_trending, rank_by="trend"),
    "buy-again": replace(_COUNTS, fit=None, fit_events=shares.fit_trending, rank_by="repeats"),
    "als": Entry(als.AlsSettings, als.fit_als, **_OF_SPARK),
    "implicit-als": Entry(
        implicit_als.ImplicitAlsSettings, None, fit_events=implicit_als.fit_implicit_als, **_OF_SPARK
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
