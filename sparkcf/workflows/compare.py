"""Several models on one split, with intervals on their differences."""

import logging
import time
from dataclasses import dataclass, field
from typing import Any, TypedDict

import numpy as np

from sparkcf.core.arrays import Floats
from sparkcf.core.metrics import NDCG, RMSE, Metric
from sparkcf.core.setting_groups import Settings
from sparkcf.core.task import Task
from sparkcf.data.columns import ColumnNames
from sparkcf.data.inputs import Inputs
from sparkcf.data.options import Table
from sparkcf.engine.failures import root_cause
from sparkcf.engine.progress import History
from sparkcf.evaluation.evaluate import Evaluation, evaluate
from sparkcf.evaluation.metrics import USER_GROUPS, error_figures
from sparkcf.models.statistics import fit_statistics
from sparkcf.scoring.job import Job
from sparkcf.scoring.late_rows import LateRows
from sparkcf.training import fit_version, opened

log = logging.getLogger(__name__)

_RESAMPLES = 2000


class Interval(TypedDict):
    difference: float
    low: float
    high: float


@dataclass
class Candidate:
    label: str
    name: str
    settings: Settings[Any]
    folds: list[Evaluation] = field(default_factory=list)
    seconds: float = 0.0
    history: History = field(default_factory=list)
    failure: str | None = None

    def by_group(self, metric: Metric) -> Floats:
        return np.sum([fold.by_group[metric.key] for fold in self.folds], 0)


def compare(
    task: Task, candidates: list[Candidate], folds: list[tuple[Inputs, Table]], shared: Settings[Any]
) -> list[dict[str, Any]]:
    """For results.json: a result per candidate, best first. A model that fails is reported, and the others go on."""
    for number, (inputs, test) in enumerate(folds, 1):
        with opened(inputs, shared.data) as dataset:
            dataset.task.good_from(dataset.scale, shared.lists.good_rating)
            statistics = fit_statistics(dataset, shared.ranker)
            for candidate in (each for each in candidates if not each.failure):
                log.info(f"Training {candidate.label}, fold {number} of {len(folds)}")
                began = time.monotonic()
                try:
                    model = fit_version(candidate.name, inputs, dataset, candidate.settings, statistics=statistics)
                except Exception as error:
                    candidate.failure = root_cause(error)
                    log.warning(f"{candidate.label} failed: {candidate.failure}.")
                    continue
                candidate.seconds += (time.monotonic() - began) / len(folds)
                job = Job(model, LateRows(), ColumnNames())
                candidate.folds.append(evaluate(job, test, job.request(10, None, {})))
                candidate.history = model.manifest["history"]
    metric, finished = task.metric, [each for each in candidates if not each.failure]
    finished.sort(key=lambda each: metric.cost(metric.value(each.by_group(metric).sum(1))))
    reference = next((each for each in finished if each.name == task.compared_with[-1]), None)
    failed = [{"model": each.label, "failed": each.failure} for each in candidates if each.failure]
    return [_result(each, reference or finished[-1]) for each in finished] + failed


def interval(metric: Metric, mine: Floats, theirs: Floats) -> Interval | None:
    """A 95% paired bootstrap over groups of users."""
    if not mine[0].any():
        return None
    weights = np.random.default_rng(0).multinomial(USER_GROUPS, np.full(USER_GROUPS, 1 / USER_GROUPS), _RESAMPLES).T
    with np.errstate(invalid="ignore"):
        low, high = np.nanquantile(metric.values(mine @ weights) - metric.values(theirs @ weights), [0.025, 0.975])
    difference = metric.values(mine.sum(1)) - metric.values(theirs.sum(1))
    return Interval(difference=float(difference), low=float(low), high=float(high))


def verdict(metric: Metric, results: list[dict[str, Any]]) -> str:
    best = results[0]
    if "failed" in best:
        return "Every model failed."
    if best[metric.figure] is None:
        return "No test user has anything left to find, so the models cannot be told apart."
    lead = f"{best['model']} is the most accurate, with {metric.label} {best[metric.figure]:.4f}"
    if best["model"] == best["against"]:
        return f"{lead}."
    gap, sign, side = best[f"{metric.key}_difference"], *((1, "above") if metric.higher_is_better else (-1, "below"))
    least, most = sorted([sign * gap["low"], sign * gap["high"]])
    clear = "a clear lead" if least > 0 else "which may be chance"
    span = f"95% interval {least:.4f} to {most:.4f}"
    return f"{lead}: {sign * gap['difference']:.4f} {side} {best['against']} ({span}), {clear}."


def _result(candidate: Candidate, reference: Candidate) -> dict[str, Any]:
    """Errors are over all the folds' rows; list metrics are the folds' mean; breakdowns are the first fold's."""
    folds = [fold.figures for fold in candidate.folds]
    result = dict(folds[0])
    for name, value in result.items():
        if isinstance(value, float):
            result[name] = float(np.mean([fold[name] for fold in folds if fold.get(name) is not None]))
    measured = candidate.folds[0].by_group
    return {
        "model": candidate.label,
        **result,
        **(error_figures(candidate.by_group(RMSE).sum(1)) if RMSE.key in measured else {}),
        "seconds": candidate.seconds,
        "against": reference.label,
        **{
            f"{metric.key}_difference": interval(metric, candidate.by_group(metric), reference.by_group(metric))
            if metric.key in measured
            else None
            for metric in (RMSE, NDCG)
        },
        "history": candidate.history,
    }
