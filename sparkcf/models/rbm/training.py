"""The training loop, for cases that may be users or items."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import logit

from sparkcf.arrays import Floats, Strings
from sparkcf.data.encoding import Encoding
from sparkcf.data.scale import Scale
from sparkcf.data.users import UserShard, places
from sparkcf.engine.progress import Progress
from sparkcf.engine.shards import Shards
from sparkcf.models.predictor import carried_over, with_zero_row
from sparkcf.models.rbm.divergence import Step, prepare_cases, train_on_shard, validation_error
from sparkcf.models.rbm.machine import Architecture, Weights
from sparkcf.models.rbm.merge import Merger
from sparkcf.models.rbm.newcomers import Newcomers
from sparkcf.models.rbm.offsets import OffsetRule, expected_counts, level_counts
from sparkcf.models.rbm.settings import RbmSettings
from sparkcf.models.rbm.units import LabelUnits, level_basis, ordinal_gains
from sparkcf.models.validation import rmse

_OFFSET_ROUNDS = 2
_RATINGS_PER_MERGE, _MOST_MERGES = 3_000_000, 8
# A smaller fall in validation RMSE, as a share, does not renew the patience. A warm start is at its plateau already.
_LEAST_GAIN, _LEAST_WARM_GAIN = 3e-4, 3e-3


@dataclass(frozen=True)
class Problem:
    shards: Shards  # of UserShard, whose "users" are the cases
    column_ids: Strings
    encoding: Encoding  # of the cases' attributes; empty for the plain RBM
    scale: Scale
    sparse: bool


@dataclass(frozen=True)
class Trained:
    architecture: Architecture
    weights: Weights
    newcomers: Newcomers
    validation_rmse: float | None
    history: list[dict[str, Any]]
    findings: dict[str, Any]
    warm: dict[str, Any]


def train_machine(problem: Problem, settings: RbmSettings, warm: dict[str, Any] | None) -> Trained:
    observed, label_sums = problem.shards.total(_count, problem.scale)
    architecture = _architecture(problem, settings, observed, label_sums)
    units, directions = architecture.labels, architecture.basis.shape[1]
    names = np.array(problem.encoding.names, object)[units.columns]
    gains = ordinal_gains(directions) if settings.ordinal else np.ones(directions, np.float32)
    weights = _initial_weights(problem, settings, gains, len(units))
    # A blend picks its side by size, and a user's id can equal an item's.
    warm = warm if warm and warm.get("side", settings.side) == settings.side else {}
    resumed = _resume(weights, warm, problem.column_ids, names)
    parts = settings.merges or int(np.clip(observed.sum() // _RATINGS_PER_MERGE, 1, _MOST_MERGES))
    merger = Merger(weights, settings, problem.shards.count, parts, len(problem.scale.levels))
    best, progress = _Best(settings.patience, resumed), Progress(f"{settings.side}-side RBM", settings.epochs)
    activity = np.full(settings.hidden, settings.sparsity if problem.sparse else 0.5, np.float32)

    with problem.shards.map(prepare_cases, architecture, observed.any(1), settings) as cases:
        for epoch in range(settings.epochs):
            for part in range(parts):
                # Validation rides on the next epoch's first round, which saves a round of its own.
                step = Step(merger.weights, gains, epoch, part, parts, None if part else merger.served)
                found = cases.total(train_on_shard, architecture, step, settings)
                if not part:
                    error = rmse(found["validation"])
                    best.offer(merger.served, error, epoch)
                if found["cases"]:
                    activity = (found["activity"] / found["cases"]).astype(np.float32)
                if problem.sparse:
                    merger.steer_activity(activity)
                merger.step(found["delta"])
            progress.epoch(validation_rmse=error, hidden_activity=float(activity.mean()))
            if best.out_of_patience(epoch):
                break
        best.offer(merger.served, rmse(cases.total(validation_error, architecture, merger.served)), epoch + 1)

    newcomers = Newcomers.of(problem.shards, best.weights, architecture, settings.offsets)
    findings = {"best_epoch": best.epoch, "hidden_activity": float(activity.mean()), "warm_start": resumed}
    to_keep = {**best.weights, "columns": problem.column_ids, "labels": names, "side": settings.side}
    return Trained(architecture, best.weights, newcomers, best.error, progress.finish(), findings, to_keep)


class _Best:
    """Early stopping. With no validation ratings, or no patience set, the last weights are the best."""

    def __init__(self, patience: int, resumed: bool) -> None:
        self.weights: Weights = {}
        self.error: float | None = None
        self.epoch = self._renewed = 0
        self._patience, self._to_beat = patience, math.inf
        self._least_gain = _LEAST_WARM_GAIN if resumed else _LEAST_GAIN
        # From small random weights, the error barely moves for the first epochs.
        self._earliest_stop = 0 if resumed else 3 * patience

    def offer(self, weights: Weights, error: float | None, epoch: int) -> None:
        if error is None or self.error is None or error <= self.error or not self._patience:
            self.weights, self.error, self.epoch = dict(weights), error, epoch
        if error is None or error < self._to_beat:
            self._renewed, self._to_beat = epoch, (error or math.inf) * (1 - self._least_gain)

    def out_of_patience(self, epoch: int) -> bool:
        return self._patience > 0 and epoch >= max(self._renewed + self._patience, self._earliest_stop)


def _architecture(problem: Problem, settings: RbmSettings, observed: Floats, label_sums: Floats) -> Architecture:
    rule, counts = OffsetRule.of(problem.scale), observed.sum(0) + 0.5
    shares = (counts / counts.sum()).astype(np.float32)
    offsets = rule.improved(np.zeros_like(observed), observed, observed.sum(1, keepdims=True) * shares)
    for _ in range(_OFFSET_ROUNDS):
        expected = problem.shards.total(_expected, rule, np.log(shares) + offsets, settings.offsets)
        offsets = rule.improved(offsets, observed, expected)
    basis = level_basis(problem.scale.levels)[:, : settings.directions if settings.ordinal else None]
    units = LabelUnits.of(problem.encoding.sorts, label_sums)
    return Architecture(problem.scale, basis.copy(), units, np.log(shares) + with_zero_row(offsets))


def _initial_weights(problem: Problem, settings: RbmSettings, gains: Floats, units: int) -> Weights:
    shape = (len(problem.column_ids), len(gains), settings.hidden)
    noise = np.random.default_rng(settings.seed).standard_normal(shape, np.float32)
    return {
        "rating": with_zero_row(noise * (0.01 * gains[:, None])),
        "label": np.zeros((units, settings.hidden), np.float32),
        "hidden": np.full(settings.hidden, logit(settings.sparsity) if problem.sparse else 0, np.float32),
    }


def _resume(weights: Weights, warm: dict[str, Any], column_ids: Strings, label_names: Strings) -> bool:
    if "rating" not in warm or warm["rating"].shape[1:] != weights["rating"].shape[1:]:
        return False
    weights["rating"] = carried_over(warm["rating"], places(warm["columns"], column_ids), weights["rating"])
    weights["label"] = carried_over(warm["label"], places(warm["labels"], label_names), weights["label"])
    weights["hidden"] = warm["hidden"]
    return True


def _count(shard: UserShard, scale: Scale) -> tuple[Floats, Floats]:
    cases = shard.training()
    ratings, active = cases.ratings, cases.counts > 0
    observed = level_counts(ratings.indices, scale.level_of(ratings.data), ratings.shape[1], scale)
    return observed, cases.labels.T @ active.astype(np.float64)


def _expected(shard: UserShard, rule: OffsetRule, column_logits: Floats, with_offsets: bool) -> Floats:
    ratings = shard.training().ratings
    offsets = np.zeros((ratings.shape[0], column_logits.shape[1]), np.float32)
    if with_offsets:
        offsets = rule.for_rows(ratings, column_logits)
    return expected_counts(ratings, offsets, column_logits)[1]
