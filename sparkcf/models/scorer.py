"""A predictor made safe to serve: an answer for every pair, newcomers included, and what it rests on."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.special import expit, logit, ndtr

from sparkcf.core.arrays import Bools, Floats, Ints, Strings
from sparkcf.core.caching import PicklesOnlyFields
from sparkcf.core.clock import NO_CLOCK, Clock
from sparkcf.core.goal import ANY_GOAL, Goal
from sparkcf.core.interactions import Interactions
from sparkcf.core.scale import Scale
from sparkcf.core.stored import stored
from sparkcf.core.task import TASKS, Task
from sparkcf.core.users import Items, Users, stacked
from sparkcf.core.vocabulary import UNKNOWN, Vocabulary
from sparkcf.features.encoding import Encoding, has_labels
from sparkcf.models.predictor import Predictor, extended, tilted

BASES = ("fallback", "attributes", "ratings")  # weakest first
FALLBACK, ATTRIBUTES, RATINGS = range(3)
# A plain mean is taken over the ratings and this many more at the global mean.
MEAN_PRIOR = 3.0


_STORED = (
    "predictor scale noise catalogue item_counts item_means item_described user_encoding item_encoding "
    "user_kernel_width item_kernel_width tag_encoding clock goal item_met"
)


@stored("scorer", _STORED, task="task_name", item_met="item_seen")
@dataclass(frozen=True)
class Scorer(PicklesOnlyFields):
    """A predictor with its catalogue and fallbacks. Its methods take `UNKNOWN` for an item outside the catalogue."""

    task_name: str
    predictor: Predictor
    scale: Scale
    noise: float
    catalogue: Vocabulary
    item_counts: Floats
    item_means: Floats
    item_described: Bools
    user_encoding: Encoding
    item_encoding: Encoding
    user_kernel_width: int
    item_kernel_width: int
    tag_encoding: Encoding = field(default_factory=Encoding)
    clock: Clock = NO_CLOCK
    goal: Goal = ANY_GOAL
    item_seen: Bools | None = None  # by a rating or an event, where there are both

    @property
    def task(self) -> Task:
        return TASKS[self.task_name]

    @property
    def item_ids(self) -> Strings:
        return self.catalogue.ids

    @cached_property
    def was_seen(self) -> Bools:
        """Returns whether each item has a rating or an event."""
        return self.item_counts > 0 if self.item_seen is None else self.item_seen

    def with_items(self, items: Items) -> "Scorer":
        return replace(
            self,
            predictor=self.predictor.with_items(items),
            catalogue=Vocabulary(np.concatenate([self.item_ids, items.ids])),
            item_counts=extended(self.item_counts, len(items)),
            item_means=extended(self.item_means, np.full(len(items), self.scale.mean)),
            item_described=extended(self.item_described, is_described(items)),
            item_seen=None if self.item_seen is None else extended(self.item_seen, len(items)),
        )

    def blank_user(self) -> Users:
        """Returns someone of whom nothing is known, and who has no state yet."""
        labels = sp.csr_matrix((1, self.user_encoding.width), dtype=np.float32)
        kernel = np.zeros((1, self.user_kernel_width), np.float32)
        return Users(np.array([""], object), Interactions.none(1, len(self.catalogue)), labels, kernel)

    @cached_property
    def visitor(self) -> Users:
        """Returns the blank user, with a state."""
        return self.with_states(self.blank_user())

    def informative(self, users: Users) -> Users:
        """Returns the users without their ratings of items that the model has learnt nothing about."""
        known = self.item_counts[users.interactions.items] > 0
        return users if known.all() else users.kept(known)

    def with_states(self, users: Users) -> Users:
        return replace(users, states=self.predictor.states(self.informative(users)).astype(np.float32))

    def basis(self, users: Users, rows: Ints, items: Ints, described: Bools | None = None) -> Ints:
        """Returns what each pair's prediction rests on, as a place in `BASES`.

        `described` marks the items of which a ranker knows more than the model does.
        """
        by_user = self._user_basis(users)
        by_item = self._item_basis(items)
        if described is not None:
            by_item = np.maximum(by_item, np.where(described[items], ATTRIBUTES, FALLBACK))
        if self.item_seen is not None:
            by_user[np.unique(users.history.rows[self.item_seen[users.history.items]])] = RATINGS
            by_item[self.item_seen[items] & (items != UNKNOWN)] = RATINGS
        return np.minimum(by_user[rows], by_item)

    def predict(self, users: Users, rows: Ints, items: Ints, times: Floats | None = None) -> Floats:
        """Returns predictions on the rating scale, at the times or else for now.

        A newcomer gets the other side's plain mean, plus what its attributes add.
        """
        users = self.informative(users)
        predictions = self._pairs(users, rows, items).astype(np.float64)
        has_newcomer = self._has_newcomer(users, rows, items)
        if has_newcomer.any():
            predictions[has_newcomer] = self._predict_newcomers(users, rows[has_newcomer], items[has_newcomer])
        if times is not None:
            predictions += self.predictor.shifts(users, rows, items, times)
        return np.clip(predictions, *self.task.output_range(self.scale))

    def ceiling(self, users: Users, items: slice | Ints) -> Floats:
        """Returns (users, items) of bounds that no prediction is above."""
        users = self.informative(users)
        item_basis = self._item_basis(np.arange(len(self.catalogue))[items])
        new_user = users.counts == 0
        new_item = item_basis != RATINGS

        # The last row of each is the average user's.
        everyone = self._with_average(users)
        raw = self.predictor.matrix(everyone, items)
        for_average_item = self.predictor.average_item().matrix(everyone, slice(1))
        raw[:, item_basis == FALLBACK] = for_average_item
        matrix = raw[:-1]
        of_average_user = raw[-1]
        matrix[self._user_basis(users) == FALLBACK] = of_average_user

        usual = np.where(new_item, for_average_item[-1], of_average_user)
        for_new_users = self._shifted(self.item_means[items], matrix[new_user], usual)
        user_means = self.user_means(users)[:, None]
        matrix[:, new_item] = self._shifted(user_means, matrix[:, new_item], for_average_item[:-1])
        matrix[new_user] = for_new_users
        matrix += self.predictor.matrix_error() * self.scale.deviation
        return np.maximum(matrix, np.float32(self.scale.low + 1e-4 * self.scale.deviation))

    def has_distribution(self) -> bool:
        nothing = np.zeros(0, int)
        return self.predictor.distribution(self.with_states(self.blank_user()), nothing, nothing) is not None

    def distribution(self, users: Users, rows: Ints, items: Ints, times: Floats | None = None) -> Floats | None:
        """Returns the model's own probabilities. For a newcomer or a time they are tilted to the prediction's mean."""
        users = self.informative(users)
        probabilities = self._ask(lambda model, rows, items: model.distribution(users, rows, items), rows, items)
        to_tilt = self._has_newcomer(users, rows, items)
        if times is not None:
            to_tilt |= np.isfinite(times)
        if probabilities is not None and to_tilt.any():
            means = self.predict(users, rows[to_tilt], items[to_tilt], None if times is None else times[to_tilt])
            probabilities[to_tilt] = tilted(probabilities[to_tilt], self.scale.levels, means)
        return probabilities

    def chance_above(self, users: Users, rows: Ints, items: Ints, threshold: float) -> Floats:
        """Returns the probability that each pair's rating is above the threshold."""
        probabilities = self.distribution(users, rows, items)
        if probabilities is not None:
            levels = self.scale.levels  # on a continuous scale, the top one stands for all the ratings above it
            return np.minimum(probabilities @ (levels > min(threshold, levels[-2:].mean())), 1)
        predictions = self.predict(users, rows, items)
        if self.predictor.link() == "logit":
            return self.reported(predictions)
        return ndtr((predictions - threshold) / self.noise)

    def reported(self, predictions: Floats) -> Floats:
        """Returns the predictions as the `prediction` column holds them."""
        if self.predictor.link() == "logit":
            return (predictions - self.scale.low) / (self.scale.high - self.scale.low)
        return predictions

    def user_means(self, users: Users) -> Floats:
        return (users.row_sums(users.interactions.ratings) + MEAN_PRIOR * self.scale.mean) / (users.counts + MEAN_PRIOR)

    def _has_newcomer(self, users: Users, rows: Ints, items: Ints) -> Bools:
        return (users.counts[rows] == 0) | (self._item_basis(items) != RATINGS)

    def _predict_newcomers(self, users: Users, rows: Ints, items: Ints) -> Floats:
        """Returns the predictions for pairs whose user or item has no rating."""
        item_basis = self._item_basis(items)
        new_user = users.counts[rows] == 0
        new_item = item_basis != RATINGS
        item_means = np.where(new_item, self.scale.mean, self.item_means[items])
        plain = np.where(new_user, item_means, self.user_means(users)[rows])

        # Where one side is only a fallback, both predictions use the average for it.
        guessed_user = self._user_basis(users)[rows] == FALLBACK
        guessed_item = item_basis == FALLBACK
        average = len(users)
        everyone = self._with_average(users)
        own = self._pairs(everyone, np.where(guessed_user, average, rows), np.where(guessed_item, UNKNOWN, items))
        usual = self._pairs(everyone, np.where(new_user, average, rows), np.where(new_item, UNKNOWN, items))
        return self._shifted(plain, own, usual)

    def _user_basis(self, users: Users) -> Ints:
        described = is_described(users) & (self.predictor.average_state() is not None)
        return np.where(self.informative(users).counts > 0, RATINGS, np.where(described, ATTRIBUTES, FALLBACK))

    def _item_basis(self, items: Ints) -> Ints:
        described = self.item_described[items] & self.predictor.reads_item_attributes()
        basis = np.where(self.item_counts[items] > 0, RATINGS, np.where(described, ATTRIBUTES, FALLBACK))
        return np.where(items == UNKNOWN, FALLBACK, basis)

    def _pairs(self, users: Users, rows: Ints, items: Ints) -> Floats:
        return self._ask(lambda model, rows, items: model.pairs(users, rows, items), rows, items)

    def _ask(self, question: Callable[[Predictor, Ints, Ints], Floats | None], rows: Ints, items: Ints) -> Any:
        """Returns the answers for some pairs. The average item answers for those outside the catalogue."""
        answers = question(self.predictor, rows, np.maximum(items, 0))
        unknown = np.flatnonzero(items == UNKNOWN)
        if answers is not None and len(unknown):
            answers[unknown] = question(self.predictor.average_item(), rows[unknown], np.zeros_like(unknown))
        return answers

    def _with_average(self, users: Users) -> Users:
        """Returns these users, and then one who has average attributes and no ratings."""
        nobody = self.blank_user()
        average = self.predictor.average_state()
        states = self.predictor.states(nobody) if average is None else average[None]
        return stacked([users, replace(nobody, states=states.astype(np.float32))])

    def _shifted(self, plain: Floats, own: Floats, usual: Floats) -> Floats:
        """Returns `plain`, moved by as much as `own` differs from `usual` under the model's link."""
        if self.predictor.link() != "logit":
            return plain + (own - usual)
        moved = self._logit(plain) + (self._logit(own) - self._logit(usual))
        return self.scale.low + (self.scale.high - self.scale.low) * expit(moved)

    def _logit(self, predictions: Floats) -> Floats:
        return logit(np.clip(self.reported(predictions), 1e-6, 1 - 1e-6))


@stored("event_scorer", _STORED, task="task_name", item_met="item_seen")
@dataclass(frozen=True)
class EventScorer(Scorer):
    """A prediction is the model's own affinity, for newcomers too, and there is no bad event."""

    def predict(self, users: Users, rows: Ints, items: Ints, times: Floats | None = None) -> Floats:
        return np.clip(self._pairs(users, rows, items).astype(np.float64), *self.task.output_range(self.scale))

    def ceiling(self, users: Users, items: slice | Ints) -> Floats:
        return np.maximum(self.predictor.matrix(users, items), 0) + np.float32(1e-5)

    def chance_above(self, users: Users, rows: Ints, items: Ints, threshold: float) -> Floats:
        return np.ones(len(rows))


def is_described(side: Users | Items) -> Bools:
    return has_labels(side.labels) | side.kernel.any(1)
