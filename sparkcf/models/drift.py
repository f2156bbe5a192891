"""Time in ratings: what a model's errors share within a user's sitting, day or season, and within an item's period."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import lsq_linear

from sparkcf.core.arrays import Bools, Floats, Ints
from sparkcf.core.clock import DAY, Clock
from sparkcf.core.metrics import RMSE
from sparkcf.core.setting_groups import ModelSettings
from sparkcf.core.stored import stored
from sparkcf.core.users import Items, Users, UserShard
from sparkcf.dataset.dataset import Dataset
from sparkcf.models.predictor import Fit, Predictor, tilted

# The windows run from one sitting to a season, since a user's mood and taste move at all those speeds.
# Where each starts and ends, in seconds from a rating's time.
_AROUND = np.outer([-1, 1], [20, 100, 400, 2400, DAY // 2, 14 * DAY, 120 * DAY])
# For now, of which only the past is known. A mood will have passed by the time that a night's scores are read.
_BEFORE = np.array([[-14 * DAY, -120 * DAY], [-DAY // 2] * 2])
_PERIODS = 8  # of the log's span. They are few, so that an item has several ratings in each
_USER_RIDGE = 10
_ITEM_RIDGE = 50
_TIME_BITS = 36
_STEPS_PER_DEVIATION = 2**20
_PRECISION = 1.0  # of the weights' prior
_LEAST_FALL = 3.0  # of the validation's sum of squares, in variances for each weight


class _Errors(NamedTuple):
    """A model's errors on users' own ratings, less each user's mean, in order of time."""

    moments: Ints
    summed: Ints  # whole numbers, so that a user's sums do not depend on who came before
    step: float

    @classmethod
    def of(cls, model: Predictor, users: Users, deviation: float) -> "_Errors":
        rows, _, times, errors = _timed_errors(model, users)
        errors -= (np.bincount(rows, errors) / np.maximum(np.bincount(rows), 1))[rows]
        moments = _moments(rows, times)
        order = np.argsort(moments)
        step = deviation / _STEPS_PER_DEVIATION
        return cls(moments[order], np.r_[0, np.cumsum(np.rint(errors[order] / step).astype(np.int64))], step)

    def means(self, rows: Ints, times: Floats, windows: Ints) -> Floats:
        """Returns the user's mean error in each window, drawn towards 0, as (pairs, windows)."""
        moments = _moments(rows, times)[:, None]
        first = np.searchsorted(self.moments, moments + windows[0])
        last = np.searchsorted(self.moments, moments + windows[1])
        return (self.summed[last] - self.summed[first]) * self.step / (last - first + _USER_RIDGE)


def _moments(rows: Ints, times: Floats) -> Ints:
    return (rows.astype(np.int64) << _TIME_BITS) + np.clip(times, 0, 2 ** (_TIME_BITS - 1)).astype(np.int64)


def _timed_errors(model: Predictor, users: Users) -> tuple[Ints, Ints, Floats, Floats]:
    """Returns the rows, items, times and errors of the ratings that have a time."""
    pairs = users.interactions.having(["ratings", "times"])
    pairs = pairs.kept(pairs.arrays["times"] < 2 ** (_TIME_BITS - 1))
    errors = pairs.ratings - model.pairs(users, pairs.rows, pairs.items).astype(np.float64)
    return pairs.rows, pairs.items, pairs.arrays["times"], errors


def _periods(clock: Clock, times: Floats) -> Ints:
    """Returns the period of each time. The first period is the latest."""
    return np.minimum(clock.ages(times) * _PERIODS, _PERIODS - 1).astype(int)


@stored("drift", "model width around before by_item levels clock deviation")
@dataclass(frozen=True)
class Drift(Predictor):
    """Any model of ratings, predicting for now. A user's state is the model's, and then their drift."""

    model: Predictor
    width: int  # of its states
    around: Floats  # the weights of the windows
    before: Floats
    by_item: Floats  # (periods, head + 1). The last column is 0, for every other item.
    levels: Floats
    clock: Clock
    deviation: float

    def states(self, users: Users) -> Floats:
        inner = replace(users, states=self.model.states(self._inner(users)))
        drifts = np.zeros(len(users))
        if self.before.any():
            errors = _Errors.of(self.model, inner, self.deviation)
            tomorrow = np.full(len(users), self.clock.now + DAY)
            drifts = errors.means(np.arange(len(users)), tomorrow, _BEFORE) @ self.before
        return np.column_stack([inner.state, drifts]).astype(np.float32)

    def pairs(self, users: Users, rows: Ints, items: Ints) -> Floats:
        return self.model.pairs(self._inner(users), rows, items) + self._now(users, rows, items)

    def shifts(self, users: Users, rows: Ints, items: Ints, times: Floats) -> Floats:
        shifts = np.zeros(len(rows))
        timed = np.isfinite(times)
        chosen, rows = np.unique(rows[timed], return_inverse=True)
        users = users[chosen]
        items = items[timed]
        times = times[timed]
        errors = _Errors.of(self.model, self._inner(users), self.deviation)
        then = errors.means(rows, times, _AROUND) @ self.around + self._of_items(_periods(self.clock, times), items)
        shifts[timed] = then - self._now(users, rows, items)
        return shifts

    def matrix(self, users: Users, items: slice | Ints) -> Floats:
        matrix = self.model.matrix(self._inner(users), items)
        numbers = (items.start or 0) + np.arange(matrix.shape[1]) if isinstance(items, slice) else items
        return matrix + users.state[:, -1:] + self._of_items(0, numbers)

    def distribution(self, users: Users, rows: Ints, items: Ints) -> Floats | None:
        plain = self.model.distribution(self._inner(users), rows, items)
        if plain is None:
            return None
        return tilted(plain, self.levels, plain @ self.levels + self._now(users, rows, items))

    def with_items(self, items: Items) -> Predictor:
        return replace(self, model=self.model.with_items(items))

    def average_item(self) -> Predictor:
        return replace(self, model=self.model.average_item(), by_item=self.by_item[:, -1:])

    def matrix_error(self) -> float:
        return self.model.matrix_error()

    def average_state(self) -> Floats | None:
        state = self.model.average_state()
        return None if state is None else np.r_[state, 0]

    def reads_item_attributes(self) -> bool:
        return self.model.reads_item_attributes()

    def item_vectors(self) -> Floats | None:
        return self.model.item_vectors()

    def _inner(self, users: Users) -> Users:
        return users if users.states is None else replace(users, states=users.states[:, : self.width])

    def _now(self, users: Users, rows: Ints, items: Ints) -> Floats:
        return users.state[rows, -1] + self._of_items(0, items)

    def _of_items(self, periods: Ints | int, items: Ints) -> Floats:
        return self.by_item[periods, np.minimum(items, self.by_item.shape[1] - 1)]


def with_drift(dataset: Dataset, fit: Fit[Any], settings: ModelSettings) -> Fit[Any]:
    """Returns the fit with biases that follow time, if the validation ratings clearly gain by them.

    Their weights come from least squares on those ratings.
    """
    is_mean = fit.predictor.link() == "identity" and getattr(settings, "estimate", "mean") == "mean"
    if not (is_mean and dataset.totals.held_out):
        return fit
    shards = dataset.with_states(fit.states).shards
    clock = dataset.clock
    deviation = dataset.scale.deviation
    sums, counts = shards.aggregate(_item_sums, fit.validated, clock, dataset.head)
    by_item = (sums - counts * sums.sum(0) / np.maximum(counts.sum(0), 1)) / (counts + _ITEM_RIDGE)
    by_item = np.pad(by_item, ((0, 0), (0, 1))).astype(np.float32)
    trained = dataset.totals.training_counts > 0
    moments, count, empty_tables = shards.aggregate(_validation_sums, fit.validated, by_item, clock, deviation, trained)
    split = _BEFORE.shape[1]
    weights, fall = _regressed(moments, count, slice(split, -1))
    if not fall:
        return fit
    before = _regressed(moments, count, slice(split), least=0)[0]  # a negative weight only echoes the centring
    drift = Drift(
        model=fit.predictor,
        width=fit.predictor.states(empty_tables[0]).shape[1],
        around=weights[:-1],
        before=before,
        by_item=by_item * np.float32(weights[-1]),
        levels=dataset.scale.levels,
        clock=clock,
        deviation=deviation,
    )
    figures = {"at_their_times": moments[-1, -1] - fall, "without_time": moments[-1, -1]}
    found = {name: RMSE.value(np.array([count, squares])) for name, squares in figures.items()}
    return replace(fit, predictor=drift, findings={**fit.findings, "drift": found})


def _regressed(moments: Floats, count: int, terms: slice, least: float = -np.inf) -> tuple[Floats, float]:
    """Returns some terms' weights, and how far they lower the sum of squares. Both are 0 if chance could do that."""
    gram = moments[terms, terms]
    products = moments[-1, terms]
    variance = moments[-1, -1] / max(count, 1) + 1e-30
    root = np.linalg.cholesky(gram + _PRECISION * variance * np.eye(len(gram)))
    weights = lsq_linear(root.T, np.linalg.solve(root, products), (least, np.inf), "bvls").x
    fall = float(weights @ (2 * products - gram @ weights))
    return (weights, fall) if fall > _LEAST_FALL * len(weights) * variance else (0 * weights, 0.0)


def _item_sums(shard: UserShard, model: Predictor, clock: Clock, head: int) -> Floats:
    """Returns the sums of the errors and their numbers, as (2, periods, head)."""
    users = shard.training()
    _, items, times, errors = _timed_errors(model, replace(users, states=model.states(users)))
    cells = (_periods(clock, times) * head + items)[items < head]
    sums = [np.bincount(cells, each, _PERIODS * head) for each in (errors[items < head], None)]
    return np.array(sums, np.float32).reshape(2, _PERIODS, head)


def _validation_sums(
    shard: UserShard, model: Predictor, by_item: Floats, clock: Clock, deviation: float, trained: Bools
) -> tuple[Floats, int, list[Users]]:
    """Returns the Gram matrix of the terms and the error, its number of rows, and a table with no users.

    The states of that table show the model's width.
    """
    past = shard.training()
    pairs = shard.users.interactions
    held = pairs.kept(shard.held_out & trained[pairs.items] & (past.counts > 0)[pairs.rows])
    chosen = np.flatnonzero(held.counts)
    past = past[chosen]
    held = held[chosen]
    past = replace(past, states=model.states(past))
    rows, items, times, errors = _timed_errors(model, replace(past, interactions=held))
    of_items = by_item[_periods(clock, times), np.minimum(items, by_item.shape[1] - 1)]
    of_users = _Errors.of(model, past, deviation).means(rows, times, np.hstack([_BEFORE, _AROUND]))
    terms = np.column_stack([of_users, of_items, errors])
    return terms.T @ terms, len(terms), [shard.users[:0]]
