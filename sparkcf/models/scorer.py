"""A predictor made safe to serve: an answer for every pair, newcomers included, and what it rests on."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.special import expit, logit, ndtr

from sparkcf.core.arrays import Bools, Floats, Ints, Strings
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
class Scorer:
    """Its methods take `UNKNOWN` for an item that is not in the catalogue."""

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

    @property
    def was_seen(self) -> Bools:
        """Per item."""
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
        """Someone of whom nothing is known, and who has not been through the model."""
        labels = sp.csr_matrix((1, len(self.user_encoding.names)), dtype=np.float32)
        kernel = np.zeros((1, self.user_kernel_width), np.float32)
        return Users(np.array([""], object), Interactions.none(1, len(self.catalogue)), labels, kernel)

    def informative(self, users: Users) -> Users:
        """Without their ratings of items that the model has learnt nothing about."""
        known = self.item_counts[users.interactions.items] > 0
        return users if known.all() else users.kept(known)

    def with_states(self, users: Users) -> Users:
        return replace(users, states=self.predictor.states(self.informative(users)).astype(np.float32))

    def basis(self, users: Users, rows: Ints, items: Ints, described: Bools | None = None) -> Ints:
        """`described` are items of which a ranker knows more than the model does."""
        by_user, by_item = self._user_basis(users), self._item_basis(items)
        if described is not None:
            by_item = np.maximum(by_item, described[items] * ATTRIBUTES)
        if self.item_seen is not None:
            by_user[np.unique(users.history.rows[self.item_seen[users.history.items]])] = RATINGS
            by_item[self.item_seen[items] & (items != UNKNOWN)] = RATINGS
        return np.minimum(by_user[rows], by_item)

    def predict(self, users: Users, rows: Ints, items: Ints, times: Floats | None = None) -> Floats:
        """On the rating scale, at the times or else for now.

        For a newcomer: the other side's plain mean, plus what its attributes add.
        """
        users, item_basis = self.informative(users), self._item_basis(items)
        predictions = self._pairs(users, rows, items).astype(np.float64)
        shifts = 0 if times is None else self.predictor.shifts(users, rows, items, times)
        new_user, new_item = users.counts[rows] == 0, item_basis != RATINGS
        if (new := new_user | new_item).any():
            rows, items, new_user, new_item = rows[new], items[new], new_user[new], new_item[new]
            item_means = np.where(new_item, self.scale.mean, self.item_means[items])
            plain = np.where(new_user, item_means, self.user_means(users)[rows])
            # Where one side is only a fallback, both predictions use the average for it.
            guessed_user, guessed_item = self._user_basis(users)[rows] == FALLBACK, item_basis[new] == FALLBACK
            average, users = len(users), self._with_average(users)
            own = self._pairs(users, np.where(guessed_user, average, rows), np.where(guessed_item, UNKNOWN, items))
            usual = self._pairs(users, np.where(new_user, average, rows), np.where(new_item, UNKNOWN, items))
            predictions[new] = self._shifted(plain, own, usual)
        predictions += shifts
        return np.clip(predictions, *self.task.output_range(self.scale))

    def ceiling(self, users: Users, items: slice | Ints) -> Floats:
        """(users, items): no prediction is above these."""
        users, item_basis = self.informative(users), self._item_basis(np.arange(len(self.catalogue))[items])
        new_user, new_item, everyone = users.counts == 0, item_basis != RATINGS, self._with_average(users)
        raw, by_user = self.predictor.matrix(everyone, items), self.predictor.average_item().matrix(everyone, slice(1))
        raw[:, item_basis == FALLBACK] = by_user
        matrix, by_item = raw[:-1], raw[-1]
        matrix[self._user_basis(users) == FALLBACK] = by_item
        usual = np.where(new_item, by_user[-1], by_item)
        for_new_users = self._shifted(self.item_means[items], matrix[new_user], usual)
        matrix[:, new_item] = self._shifted(self.user_means(users)[:, None], matrix[:, new_item], by_user[:-1])
        matrix[new_user] = for_new_users
        matrix += self.predictor.matrix_error() * self.scale.deviation
        return np.maximum(matrix, np.float32(self.scale.low + 1e-4 * self.scale.deviation))

    def has_distribution(self) -> bool:
        nothing = np.zeros(0, int)
        return self.predictor.distribution(self.with_states(self.blank_user()), nothing, nothing) is not None

    def distribution(self, users: Users, rows: Ints, items: Ints, times: Floats | None = None) -> Floats | None:
        """The model's own probabilities. For a newcomer or a time they are tilted to have the prediction's mean."""
        users = self.informative(users)
        probabilities = self._ask(lambda model, rows, items: model.distribution(users, rows, items), rows, items)
        new = (users.counts[rows] == 0) | (self._item_basis(items) != RATINGS)
        new |= times is not None and np.isfinite(times)
        if probabilities is not None and new.any():
            means = self.predict(users, rows[new], items[new], None if times is None else times[new])
            probabilities[new] = tilted(probabilities[new], self.scale.levels, means)
        return probabilities

    def chance_above(self, users: Users, rows: Ints, items: Ints, threshold: float) -> Floats:
        probabilities = self.distribution(users, rows, items)
        if probabilities is not None:
            levels = self.scale.levels  # on a continuous scale, the top one stands for all the ratings above it
            return np.minimum(probabilities @ (levels > min(threshold, levels[-2:].mean())), 1)
        predictions = self.predict(users, rows, items)
        if self.predictor.link() == "logit":
            return self.reported(predictions)
        return ndtr((predictions - threshold) / self.noise)

    def reported(self, predictions: Floats) -> Floats:
        """What the `prediction` column holds."""
        if self.predictor.link() == "logit":
            return (predictions - self.scale.low) / (self.scale.high - self.scale.low)
        return predictions

    def user_means(self, users: Users) -> Floats:
        return (users.row_sums(users.interactions.ratings) + MEAN_PRIOR * self.scale.mean) / (users.counts + MEAN_PRIOR)

    def _user_basis(self, users: Users) -> Ints:
        described = is_described(users) & (self.predictor.average_state() is not None)
        return np.where(self.informative(users).counts > 0, RATINGS, described * ATTRIBUTES)

    def _item_basis(self, items: Ints) -> Ints:
        described = self.item_described[items] & self.predictor.reads_item_attributes()
        return np.where(self.item_counts[items] > 0, RATINGS, described * ATTRIBUTES) * (items != UNKNOWN)

    def _pairs(self, users: Users, rows: Ints, items: Ints) -> Floats:
        return self._ask(lambda model, rows, items: model.pairs(users, rows, items), rows, items)

    def _ask(self, question: Callable[[Predictor, Ints, Ints], Floats | None], rows: Ints, items: Ints) -> Any:
        """The average item answers for those that are not in the catalogue."""
        answers, unknown = question(self.predictor, rows, np.maximum(items, 0)), np.flatnonzero(items == UNKNOWN)
        if answers is not None and len(unknown):
            answers[unknown] = question(self.predictor.average_item(), rows[unknown], np.zeros_like(unknown))
        return answers

    def _with_average(self, users: Users) -> Users:
        """These users, and then one who has average attributes and no ratings."""
        nobody, average = self.blank_user(), self.predictor.average_state()
        states = self.predictor.states(nobody) if average is None else average[None]
        return stacked([users, replace(nobody, states=states.astype(np.float32))])

    def _shifted(self, plain: Floats, own: Floats, usual: Floats) -> Floats:
        if self.predictor.link() != "logit":
            return plain + (own - usual)
        plain, own, usual = (logit(np.clip(self.reported(each), 1e-6, 1 - 1e-6)) for each in (plain, own, usual))
        return self.scale.low + (self.scale.high - self.scale.low) * expit(plain + (own - usual))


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
