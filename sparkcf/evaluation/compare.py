"""Several models on one split, with intervals on their differences."""

import logging
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypedDict, cast

import numpy as np

from sparkcf.backends.failures import root_cause, step
from sparkcf.core.arrays import Floats
from sparkcf.core.metrics import NDCG, RMSE, Metric
from sparkcf.core.progress import History
from sparkcf.core.setting_groups import ModelSettings, Settings, all_declared
from sparkcf.core.task import Task
from sparkcf.dataset.inputs import Inputs
from sparkcf.dataset.reading import read_dataset
from sparkcf.errors import InputError, unknown_name
from sparkcf.evaluation import splits
from sparkcf.evaluation.evaluate import Evaluation, evaluate
from sparkcf.evaluation.intervals import Interval, interval
from sparkcf.evaluation.metrics import error_figures
from sparkcf.evaluation.reports.examples import Example, examples
from sparkcf.evaluation.splits import Split, SplitRecord
from sparkcf.io.reader import TableReader
from sparkcf.models.registry import entry, fit_function
from sparkcf.models.statistics.fitting import fit_statistics
from sparkcf.scoring.job import Job
from sparkcf.scoring.shop_features import add_features_as_of
from sparkcf.training.version import fit_version

log = logging.getLogger(__name__)


class Result(TypedDict):
    """A model's entry in results.json. Beside these stand the other figures of `evaluate`."""

    model: str
    rmse: float | None
    mae: float | None
    ndcg_at_10: float | None
    precision_at_10: float | None
    recall_at_10: float | None
    coverage: float
    ranked_users: int
    by_history: dict[str, dict[str, float]]
    calibration: list[dict[str, float]]
    seconds: float
    against: str  # the model that the next two are differences from
    rmse_difference: Interval | None
    ndcg_difference: Interval | None
    simple_baseline: str | None
    ndcg_over_simple: Interval | None
    history: History
    split: SplitRecord


class FailedResult(TypedDict):
    model: str
    failed: str


@dataclass
class Candidate:
    label: str
    name: str
    settings: Settings[Any]
    folds: list[Evaluation] = field(default_factory=list)
    seconds: float = 0.0
    history: History = field(default_factory=list)
    failure: str | None = None
    examples: list[Example] = field(default_factory=list)

    def cost(self, metric: Metric) -> float:
        return metric.cost(metric.value(self.by_group(metric).sum(1)))

    def by_group(self, metric: Metric) -> Floats:
        return np.sum([fold.by_group[metric.key] for fold in self.folds], 0)


@dataclass(frozen=True)
class Comparison:
    results: list[Result]  # best first, by the task's metric
    failures: list[FailedResult]
    split: Split
    examples: list[Example]
    examples_by: str | None  # the model whose lists they show


def labels_of(models: str | Iterable[str], task: Task) -> list[str]:
    labels = list(filter(None, map(str.strip, models.split(",") if isinstance(models, str) else models)))
    for label in labels:
        fit_function(label.partition(":")[0], task)
    return labels


def candidates_for(inputs: Inputs, labels: list[str], settings: Mapping[str, Any], baselines: bool) -> list[Candidate]:
    """Returns the models to compare. A setting goes to each that has it, and `MODEL.NAME` to that one alone."""
    if baselines:  # the task's own, and the simple lists that only such data allows
        simple = inputs.task.baseline(shared_settings(settings).data.repeats)
        labels = [*labels, *inputs.task.compared_with]
        if inputs.resolved_names.time:
            labels.append("trending")
        labels.append(simple)
    names = {label: label.partition(":")[0] for label in labels}
    if not names:
        raise InputError("there is no model to compare. Name some with --models.")
    known = {setting for name in names.values() for setting in all_declared(entry(name).settings)}
    for setting, value in settings.items():
        is_section = isinstance(value, dict) and setting not in known
        choices = set(names.values()) if is_section else known
        if setting not in choices:
            raise unknown_name("setting or model of this comparison", setting, choices)
    candidates = []
    for label, name in names.items():
        kind = entry(name).settings
        side = label.partition(":")[2]
        mine = set(all_declared()) - {"epochs"} if entry(name).tunes_itself else all_declared(kind)
        values = {setting: value for setting, value in settings.items() if setting in mine}
        values |= settings.get(name, {}) | ({"side": side} if side else {})
        candidates.append(Candidate(label, name, Settings.of(kind, values)))
    return candidates


def shared_settings(settings: Mapping[str, Any]) -> Settings[Any]:
    return Settings.of(ModelSettings, {name: value for name, value in settings.items() if name in all_declared()})


def compare(
    whole: Inputs, candidates: list[Candidate], shared: Settings[Any], how: str | None, test_share: float, folds: int
) -> Comparison:
    """Trains and measures each candidate on each fold. A model that fails is reported, and the others go on."""
    task = whole.task
    with step(whole.spark, f"split the {task.name}"):
        split = splits.split(whole, how, test_share, folds, shared.data.seed)
    for number, (inputs, test) in enumerate(split.folds, 1):
        with read_dataset(inputs, shared.data) as dataset:
            dataset.task.good_from(dataset.scale, shared.lists.good_rating)
            statistics = fit_statistics(dataset, shared.ranker)
            for candidate in (each for each in candidates if not each.failure):
                log.info(f"Comparing {candidate.label}, fold {number} of {len(split.folds)}")
                began = time.monotonic()
                try:
                    model = fit_version(
                        candidate.name, inputs.spark, dataset, candidate.settings, statistics=statistics
                    )
                except Exception as error:
                    candidate.failure = root_cause(error)
                    log.warning(f"{candidate.label} failed: {candidate.failure}.")
                    continue
                candidate.seconds += (time.monotonic() - began) / len(split.folds)
                job = Job(model, TableReader(inputs.spark))
                add_features_as_of(job, inputs.features, time.time() if split.cut is None else split.cut)
                candidate.folds.append(evaluate(job, test, job.request(10, None, {})))
                candidate.history = model.manifest["history"]
                if number == 1 and _best(NDCG, [each for each in candidates if each.folds]) is candidate:
                    candidate.examples = examples(job, test)
    finished = [each for each in candidates if not each.failure]
    finished.sort(key=lambda each: each.cost(task.metric))
    reference = next((each for each in finished if each.name == task.compared_with[-1]), None)
    simple = _best(NDCG, [each for each in finished if entry(each.name).is_simple])
    failed = [FailedResult(model=each.label, failed=each.failure) for each in candidates if each.failure]
    results = [_result(each, reference or finished[-1], simple, split) for each in finished]
    shown = _best(NDCG, [each for each in finished if each.examples])
    return Comparison(results, failed, split, shown.examples if shown else [], shown.label if shown else None)


def _best(metric: Metric, candidates: list[Candidate]) -> Candidate | None:
    return min(candidates, key=lambda each: each.cost(metric), default=None)


def _result(candidate: Candidate, reference: Candidate, simple: Candidate | None, split: Split) -> Result:
    """Returns a model's result. Errors are over all folds, list metrics are their mean, and breakdowns the first's."""
    folds = [fold.figures.record() for fold in candidate.folds]
    result = dict(folds[0])
    for name, value in result.items():
        if isinstance(value, float):
            result[name] = float(np.mean([fold[name] for fold in folds if fold.get(name) is not None]))
    measured = candidate.folds[0].by_group
    if RMSE.key in measured:
        result |= error_figures(candidate.by_group(RMSE).sum(1))
    entries = {
        "model": candidate.label,
        **result,
        "seconds": candidate.seconds,
        "against": reference.label,
        **{
            f"{metric.key}_difference": interval(metric, candidate.by_group(metric), reference.by_group(metric))
            if metric.key in measured
            else None
            for metric in (RMSE, NDCG)
        },
        "simple_baseline": simple.label if simple else None,
        "ndcg_over_simple": interval(NDCG, candidate.by_group(NDCG), simple.by_group(NDCG)) if simple else None,
        "history": candidate.history,
        "split": split.record(),
    }
    return cast(Result, entries)
