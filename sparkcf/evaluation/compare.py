"""Several models on one split, with intervals on their differences."""

import logging
import time
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

import numpy as np

from sparkcf.arrays import Floats
from sparkcf.data.columns import ColumnNames
from sparkcf.data.inputs import Inputs
from sparkcf.data.options import Table
from sparkcf.engine.failures import root_cause
from sparkcf.evaluation.evaluate import metric_sums
from sparkcf.evaluation.metrics import USER_GROUPS, error_figures, figures
from sparkcf.models.groundwork import lay_groundwork
from sparkcf.scoring.arrivals import Arrivals
from sparkcf.scoring.job import Job
from sparkcf.settings import Settings
from sparkcf.training import fit_contents, opened

log = logging.getLogger(__name__)

_RESAMPLES = 2000


@dataclass
class Candidate:
    label: str
    name: str
    settings: Settings
    folds: list[dict[str, Any]] = field(default_factory=list)
    sums: list[dict[str, Any]] = field(default_factory=list)
    seconds: float = 0.0
    history: list[dict[str, Any]] = field(default_factory=list)
    failure: str | None = None

    def pooled(self, name: str) -> Floats:
        return reduce(np.add, (sums[name] for sums in self.sums))


def compare(candidates: list[Candidate], folds: list[tuple[Inputs, Table]], shared: Settings) -> list[dict[str, Any]]:
    """One result per candidate, best first. A model that fails is reported, and the others go on."""
    for number, (inputs, test) in enumerate(folds, 1):
        with opened(inputs, shared) as dataset:
            ground = lay_groundwork(dataset, shared)
            for candidate in (each for each in candidates if not each.failure):
                log.info(f"Training {candidate.label}, fold {number} of {len(folds)}")
                began = time.monotonic()
                try:
                    contents = fit_contents(candidate.name, inputs, dataset, candidate.settings, ground=ground)
                except Exception as error:
                    candidate.failure = root_cause(error)
                    log.warning(f"{candidate.label} failed: {candidate.failure}.")
                    continue
                candidate.seconds += (time.monotonic() - began) / len(folds)
                job = Job(contents, Arrivals(), ColumnNames())
                candidate.sums.append(metric_sums(job, test, job.request(10, None, {})))
                candidate.folds.append(figures(candidate.sums[-1], contents.scorer))
                candidate.history = contents.manifest["history"]
    finished = sorted(
        (each for each in candidates if not each.failure), key=lambda each: _rmse(each.pooled("by_group").sum(1))
    )
    reference = next((each for each in finished if each.name == "als"), finished[-1] if finished else None)
    failed = [{"model": each.label, "failed": each.failure} for each in candidates if each.failure]
    return [_result(each, reference or each) for each in finished] + failed


def interval(mine: Floats, theirs: Floats, statistic: Any) -> dict[str, float] | None:
    """A 95% paired bootstrap over groups of users. Each argument has a row of counts and a row of sums."""
    if not mine[0].any():
        return None
    weights = np.random.default_rng(0).multinomial(USER_GROUPS, np.full(USER_GROUPS, 1 / USER_GROUPS), _RESAMPLES).T
    with np.errstate(invalid="ignore"):
        low, high = np.nanquantile(statistic(mine @ weights) - statistic(theirs @ weights), [0.025, 0.975])
    return {
        "difference": float(statistic(mine.sum(1)) - statistic(theirs.sum(1))),
        "low": float(low),
        "high": float(high),
    }


def verdict(results: list[dict[str, Any]]) -> str:
    best = results[0]
    if "failed" in best:
        return "Every model failed."
    lead = f"{best['model']} is the most accurate, with RMSE {best['rmse']:.4f}"
    if best["model"] == best["against"]:
        return f"{lead}."
    gap = best["rmse_difference"]
    clear = "a clear lead" if gap["high"] < 0 else "which may be chance"
    span = f"95% interval {-gap['high']:.4f} to {-gap['low']:.4f}"
    return f"{lead}: {-gap['difference']:.4f} below {best['against']} ({span}), {clear}."


def _rmse(sums: Floats) -> Floats:
    return np.sqrt(sums[1] / sums[0])


def _result(candidate: Candidate, reference: Candidate) -> dict[str, Any]:
    """Errors are over all the folds' rows; list metrics are the folds' mean; breakdowns are the first fold's."""
    result = dict(candidate.folds[0])
    for name, value in result.items():
        if isinstance(value, float):
            result[name] = float(np.mean([fold[name] for fold in candidate.folds if fold.get(name) is not None]))
    return {
        "model": candidate.label,
        **result,
        **error_figures(candidate.pooled("by_group").sum(1)),
        "seconds": candidate.seconds,
        "against": reference.label,
        "rmse_difference": interval(candidate.pooled("by_group"), reference.pooled("by_group"), _rmse),
        "ndcg_difference": interval(
            candidate.pooled("list_groups"), reference.pooled("list_groups"), lambda s: s[1] / s[0]
        ),
        "history": candidate.history,
    }
