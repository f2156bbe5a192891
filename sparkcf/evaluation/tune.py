"""Searching the settings that matter, one at a time, on validation rows."""

import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from sparkcf.backends.failures import root_cause
from sparkcf.backends.local import LocalShards
from sparkcf.core.metrics import NDCG, RMSE, Metric
from sparkcf.core.progress import History
from sparkcf.core.setting_groups import Settings, all_declared
from sparkcf.core.settings import Ladder, as_plain, declaration, declared
from sparkcf.dataset.dataset import Dataset
from sparkcf.errors import InputError
from sparkcf.models.fitting import fit_model
from sparkcf.models.memory import require_memory
from sparkcf.models.registry import entry
from sparkcf.models.statistics.fitting import Statistics, fit_statistics
from sparkcf.training.steps import fit_pipeline

log = logging.getLogger(__name__)

# Choosing between settings takes a larger slice than stopping does.
VALIDATION = {"validation": 0.15, "validation_rows": 200_000}
# Data this small fits in one task, so trials can run side by side. Each gives the same figure either way.
MOST_RATINGS_IN_A_TASK = 2_000_000
# A change must improve the validation figure by this share, or it is more likely luck than gain.
LEAST_GAIN = {RMSE: 3e-4, NDCG: 0.02}

Values = dict[str, float | str]  # or "auto"


@dataclass(frozen=True)
class Trial:
    settings: Values
    validation: float | None = None
    history: History = field(default_factory=list)
    failure: str | None = None

    def record(self, metric: Metric) -> dict[str, Any]:
        """Returns the trial as results.json holds it."""
        settings = {name: None if value == "auto" else value for name, value in self.settings.items()}  # as a manifest
        if self.failure:
            return {"settings": settings, "failed": self.failure}
        return {"settings": settings, metric.validation_key: self.validation, "history": self.history}


def require_trials(trials: int) -> None:
    if not isinstance(trials, int) or not 1 <= trials <= 1000:
        raise InputError(f"--trials is {trials}, but must be from 1 to 1000.")


def tune(name: str, dataset: Dataset, fixed: Mapping[str, Any], budget: int) -> tuple[Trial, list[Trial], float | None]:
    """Returns the best trial; all of them, the defaults first; and the baseline's figure. `fixed` is not searched."""
    settings = Settings.of(entry(name).settings, fixed)
    start = _starting_point(name, dataset, settings, fixed)
    dataset.task.good_from(dataset.scale, settings.lists.good_rating)
    if not dataset.totals.held_out:
        raise InputError("tune needs validation rows, and none were held out. Raise the validation setting.")
    dataset = replace(dataset, has_values=False)  # no trial is judged by value
    statistics = fit_statistics(dataset, settings.ranker)
    simple = dataset.task.baseline(settings.data.repeats)
    shared_settings = {setting: fixed[setting] for setting in fixed.keys() & all_declared()}
    baseline = _trial(simple, dataset, statistics, shared_settings, {})
    with _trial_runner(name, dataset, statistics, fixed) as run:
        best, trials = search(start, ladders(name), dataset.task.metric, budget, run)
    return best, trials, baseline.validation


@contextmanager
def _trial_runner(
    name: str, dataset: Dataset, statistics: Statistics, fixed: Mapping[str, Any]
) -> Iterator[Callable[[list[Values]], list[Trial]]]:
    """Yields a function that runs a wave of trials: one in each task if the data fits there, and otherwise in turn."""
    if dataset.all_rows > MOST_RATINGS_IN_A_TASK or entry(name).needs_spark:
        yield lambda wave: [_trial(name, dataset, statistics, fixed, values) for values in wave]
        return
    backend = dataset.shards.backend
    in_one_process = replace(dataset, shards=LocalShards(dataset.shards.collect()))
    if dataset.feature_shards is not None:
        in_one_process = replace(in_one_process, feature_shards=LocalShards(dataset.feature_shards.collect()))
    shared = backend.share((in_one_process, statistics))
    try:
        yield lambda wave: backend.run_tasks(lambda values: _trial(name, *shared.value, fixed, values), wave)
    finally:
        shared.destroy()


def ladders(name: str) -> dict[str, Ladder]:
    """Returns the ladders of the model's settings that have one, in the order in which they are searched."""
    steps = {each: declaration(setting).search for each, setting in declared(entry(name).settings).items()}
    return dict(sorted(((each, ladder) for each, ladder in steps.items() if ladder), key=lambda pair: pair[1].turn))


def search(
    start: Values, steps: Mapping[str, Ladder], metric: Metric, budget: int, run: Callable[[list[Values]], list[Trial]]
) -> tuple[Trial, list[Trial]]:
    """Tries each setting's neighbours on its ladder, keeps what is clearly better, and goes round until nothing is."""
    trials: list[Trial] = []

    def attempt(wave: list[Values]) -> list[Trial]:
        fresh = [values for values in wave if all(values != trial.settings for trial in trials)][: budget - len(trials)]
        results = run(fresh) if fresh else []
        for trial in results:
            trials.append(trial)
            outcome = (
                f"failed: {trial.failure}" if trial.failure else f"validation {metric.label} {trial.validation:.4f}"
            )
            log.info(f"trial {len(trials)}/{budget}: {trial.settings}: {outcome}")
        return results

    best = attempt([start])[0]
    tried = 0
    while tried < len(trials) < budget:
        tried = len(trials)
        for name in start:
            ladder = steps[name]
            values = _neighbours(ladder, best.settings[name])
            for trial in attempt([{**best.settings, name: value} for value in values]):
                margin = LEAST_GAIN[metric] * (1 / 3 if ladder.may_drop and not trial.settings[name] else -1)
                if metric.cost(trial.validation) < metric.cost(best.validation) * (1 + margin):
                    best = trial
    if metric is NDCG:  # its margin is wide enough to show in a table of the trials, so it only steers the search
        best = min(trials, key=lambda trial: (metric.cost(trial.validation), bool(trial.failure)))
    if best.failure:
        raise InputError(f"every trial failed: {best.failure}.")
    return best, trials


def _neighbours(ladder: Ladder, value: float | str) -> list[float]:
    """Returns the steps on either side of the value, after the lowest if the setting may be dropped."""
    now = ladder.auto_near if isinstance(value, str) else value
    below = [each for each in ladder.values if each < now]
    above = [each for each in ladder.values if each > now]
    neighbours = below[-1:] + above[:1]
    if ladder.may_drop and len(below) > 1:
        neighbours.insert(0, below[0])
    return neighbours


def _starting_point(name: str, dataset: Dataset, settings: Settings[Any], fixed: Mapping[str, Any]) -> Values:
    values = {**as_plain(settings.model), **entry(name).auto_values(dataset)}
    start = {
        each: values[each]
        for each, ladder in ladders(name).items()
        if values[each] is not None and each not in fixed and not (ladder.unless and values.get(ladder.unless))
    }
    if not start:
        raise InputError(f"{name} has no setting left to tune. Train it as it is.")
    return start


def _trial(name: str, dataset: Dataset, statistics: Statistics, fixed: Mapping[str, Any], values: Values) -> Trial:
    try:
        settings = Settings.of(entry(name).settings, {**fixed, **values})
        require_memory(name, dataset, settings)
        if dataset.task.metric is NDCG:  # the lists that would be served are the ranker's, and not the model's own
            trained = fit_pipeline(name, dataset, settings, statistics=statistics)
            fit, figure = trained.fit, trained.validation
        else:
            fit = fit_model(name, dataset, statistics, settings.model)
            figure = fit.validation
    except Exception as error:
        return Trial(values, failure=root_cause(error))
    if figure is None:
        return Trial(values, failure="no validation row has a user and an item with training rows")
    return Trial(values, figure, fit.history)
