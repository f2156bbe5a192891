"""Every model by name, with all that the rest of the package knows of it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

from sparkcf.core.rank_by import RankBy
from sparkcf.core.setting_groups import ModelSettings
from sparkcf.core.task import EVENTS, RATINGS, Task
from sparkcf.dataset.dataset import Dataset
from sparkcf.errors import InputError, unknown_name
from sparkcf.models import blend
from sparkcf.models.baselines import als, alternating, dirac, implicit_als, neighbours, plain, shares
from sparkcf.models.predictor import Fit
from sparkcf.models.rbm import sides
from sparkcf.models.rbm.conditional.training import fit_conditional_rbm
from sparkcf.models.rbm.settings import RbmSettings
from sparkcf.models.rbm.softmax_training import fit_softmax_rbm
from sparkcf.models.spectral import events, fitting
from sparkcf.models.spectral.settings import SpectralSettings
from sparkcf.models.table_sizes import TableSizes

# It takes the dataset, its statistics, the model's settings and any weights to start from.
FitFunction: TypeAlias = Callable[[Dataset, Any, Any, Any], Fit[Any]]


def _factor_tables(dataset: Dataset, settings: ModelSettings) -> TableSizes:
    size = 4.0 * dataset.head * (getattr(settings, "rank", 0) + 1)
    return TableSizes(size, size, size)


def _factor_driver_bytes(dataset: Dataset, settings: ModelSettings) -> float:
    return 60 * _factor_tables(dataset, settings).stored


@dataclass(frozen=True)
class Entry:
    """One model: its settings, its trainer for each task, and what it needs and can do."""

    settings: type[ModelSettings]
    fits: Mapping[Task, FitFunction]
    driver_bytes: Callable[[Dataset, Any], float] = _factor_driver_bytes
    memory_remedy: Callable[[Any], str] = lambda _: "Lower rank or hidden"
    # Where `tune` starts. A setting whose value is None is left out.
    auto_values: Callable[[Dataset], Mapping[str, float | str | None]] = lambda _: {}
    rank_by: RankBy = RankBy.RELEVANCE
    tables: Callable[[Dataset, Any], TableSizes] = _factor_tables
    needs_evidence: bool = True  # it is trained on the catalogue's head
    takes_kernels: bool = False
    has_distribution: bool = False
    needs_spark: bool = False  # it cannot train inside one task
    # This replaces `fits[EVENTS]` when the log has times. It answers for the catalogue's tail itself.
    fit_ordered_events: FitFunction | None = None
    drifts: bool = False  # ratings with dates get biases that follow them
    tunes_itself: bool = False  # in `compare`, settings that are meant for every model do not reach it

    @property
    def is_simple(self) -> bool:
        """Returns whether its lists need nothing but counts."""
        return self.rank_by in (RankBy.POPULARITY, RankBy.TRENDING, RankBy.BUY_AGAIN)


_rbm = partial(
    Entry,
    RbmSettings,
    driver_bytes=sides.driver_bytes,
    memory_remedy=sides.memory_remedy,
    tables=sides.table_sizes,
    has_distribution=True,
    drifts=True,
)
_with_kernels = partial(Entry, auto_values=fitting.auto_values, takes_kernels=True, drifts=True)
_of_counts = partial(Entry, ModelSettings, needs_evidence=False)
_of_spark = partial(Entry, rank_by=RankBy.RATING, needs_evidence=False, needs_spark=True, tunes_itself=True)

MODELS: dict[str, Entry] = {
    "lcrbm": _rbm({RATINGS: sides.fit_rbm, EVENTS: fit_softmax_rbm}, fit_ordered_events=fit_conditional_rbm),
    "sparse-lcrbm": _rbm({RATINGS: partial(sides.fit_rbm, sparse=True)}),
    "rbm": _rbm(
        {RATINGS: partial(sides.fit_rbm, labelled=False), EVENTS: partial(fit_softmax_rbm, labelled=False)},
        fit_ordered_events=partial(fit_conditional_rbm, labelled=False),
    ),
    "spectral": _with_kernels(
        SpectralSettings,
        {RATINGS: fitting.fit_spectral, EVENTS: events.fit_on_events},
        driver_bytes=fitting.driver_bytes,
        tables=fitting.table_sizes,
    ),
    "blend": _with_kernels(
        blend.BlendSettings, {RATINGS: blend.fit_blend}, driver_bytes=blend.driver_bytes, tables=blend.table_sizes
    ),
    "pmf": Entry(dirac.PmfSettings, {RATINGS: dirac.fit_dirac}),
    "matrix-completion": Entry(dirac.CompletionSettings, {RATINGS: dirac.fit_dirac}),
    "sparse-mf": Entry(alternating.SparseSettings, {RATINGS: alternating.fit_alternating}, alternating.driver_bytes),
    "lcmf": Entry(alternating.LcmfSettings, {RATINGS: alternating.fit_alternating}, alternating.driver_bytes),
    "lcmc": Entry(alternating.LcmcSettings, {RATINGS: alternating.fit_alternating}, alternating.driver_bytes),
    "knn": Entry(neighbours.KnnSettings, {RATINGS: neighbours.fit_knn}, needs_evidence=False),
    "bias": Entry(plain.BiasSettings, {RATINGS: plain.fit_bias}, needs_evidence=False),
    "popularity": _of_counts({RATINGS: plain.fit_popularity, EVENTS: shares.fit_popularity}, rank_by=RankBy.POPULARITY),
    "trending": _of_counts(
        {RATINGS: plain.fit_popularity, EVENTS: shares.fit_trending_among_peers}, rank_by=RankBy.TRENDING
    ),
    "buy-again": _of_counts({EVENTS: shares.fit_trending_among_peers}, rank_by=RankBy.BUY_AGAIN),
    "als": _of_spark(als.AlsSettings, {RATINGS: als.fit_als}),
    "implicit-als": _of_spark(implicit_als.ImplicitAlsSettings, {EVENTS: implicit_als.fit_implicit_als}),
}
MAIN_MODELS = ("spectral", "lcrbm")  # the two papers'; the first is the one to start with


def entry(name: str) -> Entry:
    if name not in MODELS:
        raise unknown_name("model", name, MODELS)
    return MODELS[name]


def fit_function(name: str, task: Task) -> FitFunction:
    """Returns the trainer for a task.

    Ask before reading any data, so that a model that cannot take it says so at once.
    """
    if function := entry(name).fits.get(task):
        return function
    if task is not EVENTS:
        raise InputError(f"{name} learns from events alone. Give the table as --events, and leave out --ratings.")
    others = ", ".join(names_of(lambda model: task in model.fits))
    raise InputError(f"{name} needs ratings, and cannot learn from --events alone. Train one of these: {others}.")


def names_of(wanted: Callable[[Entry], bool]) -> list[str]:
    return [name for name, model in MODELS.items() if wanted(model)]
