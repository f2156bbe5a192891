"""A predictor made safe to serve: an answer for every pair, newcomers included, and what it rests on."""

from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse as sp
from scipy.special import expit, logit, ndtr

from sparkcf.arrays import Bools, Floats, Ints, Strings
from sparkcf.data.encoding import Encoding, has_labels
from sparkcf.data.scale import Scale
from sparkcf.data.users import Items, Users, kept_entries, stacked
from sparkcf.models.exposure import Exposure
from sparkcf.models.predictor import Predictor, before_last

BASES = ("fallback", "attributes", "ratings")  # weakest first
FALLBACK, ATTRIBUTES, RATINGS = range(3)
# A plain mean is taken over the ratings and this many more at the global mean.
MEAN_PRIOR = 3.0


@dataclass(frozen=True)
class Scorer:
    predictor: Predictor
    exposure: Exposure
    scale: Scale
    noise: float
    item_ids: Strings
    item_counts: Floats  # these three end with item -1
    item_means: Floats
    item_described: Bools
    user_encoding: Encoding
    item_encoding: Encoding
    user_kernel_width: int
    item_kernel_width: int

    def with_items(self, items: Items) -> "Scorer":
        return replace(
            self,
            predictor=self.predictor.with_items(items),
            exposure=self.exposure.with_items(items.labels),
            item_ids=np.concatenate([self.item_ids, items.ids]),
            item_counts=before_last(self.item_counts, len(items)),
            item_means=before_last(self.item_means, len(items)),
            item_described=before_last(self.item_described, is_described(items)),
        )

    def informative(self, users: Users) -> Users:
        """Without their ratings of items that the model has learnt nothing about."""
        known = self.item_counts[users.ratings.indices] > 0
        return users if known.all() else replace(users, ratings=kept_entries(users.ratings, known))

    def with_states(self, users: Users) -> Users:
        return replace(users, states=self.predictor.states(self.informative(users)).astype(np.float32))

    def basis(self, users: Users, rows: Ints, items: Ints) -> Ints:
        return np.minimum(self._user_basis(users)[rows], self._item_basis()[items])

    def predict(self, users: Users, rows: Ints, items: Ints) -> Floats:
        """On the rating scale. For a newcomer: the other side's plain mean, plus what its attributes add."""
        users = self.informative(users)
        predictions = self.predictor.pairs(users, rows, items).astype(np.float64)
        new_user, new_item = users.counts[rows] == 0, self.item_counts[items] == 0
        if (new := new_user | new_item).any():
            rows, items, new_user, new_item = rows[new], items[new], new_user[new], new_item[new]
            plain = np.where(new_user, self.item_means[items], self.user_means(users)[rows])
            # Where one side is only a fallback, both predictions use the average for it.
            guessed_user, guessed_item = (
                self._user_basis(users)[rows] == FALLBACK,
                self._item_basis()[items] == FALLBACK,
            )
            users = self._with_average(users)
            own = self.predictor.pairs(users, np.where(guessed_user, -1, rows), np.where(guessed_item, -1, items))
            usual = self.predictor.pairs(users, np.where(new_user, -1, rows), np.where(new_item, -1, items))
            predictions[new] = self._shifted(plain, own, usual)
        return np.clip(predictions, self.scale.low, self.scale.high)

    def ceiling(self, users: Users) -> Floats:
        """(users, items): no prediction is above these."""
        users = self.informative(users)
        new_user, new_item = users.counts == 0, self.item_counts == 0
        raw = self.predictor.matrix(self._with_average(users))
        matrix, usual = raw[:-1], raw[-1]
        matrix[self._user_basis(users) == FALLBACK] = usual
        matrix[:, self._item_basis() == FALLBACK] = matrix[:, -1:]
        for_new_users = self._shifted(self.item_means, matrix[new_user], np.where(new_item, usual[-1], usual))
        matrix[:, new_item] = self._shifted(self.user_means(users)[:, None], matrix[:, new_item], matrix[:, -1:])
        matrix[new_user] = for_new_users
        matrix += self.predictor.matrix_error() * self.scale.deviation
        return np.maximum(matrix[:, :-1], np.float32(self.scale.low + 1e-4 * self.scale.deviation))

    def distribution(self, users: Users, rows: Ints, items: Ints) -> Floats | None:
        """The model's own probabilities. A newcomer's are tilted, so that their mean is the prediction."""
        users = self.informative(users)
        probabilities = self.predictor.distribution(users, rows, items)
        new = (users.counts[rows] == 0) | (self.item_counts[items] == 0)
        if probabilities is not None and new.any():
            means = self.predict(users, rows[new], items[new])
            probabilities[new] = _tilted(probabilities[new], self.scale.levels, means)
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
        return (users.row_sums(users.ratings.data) + MEAN_PRIOR * self.scale.mean) / (users.counts + MEAN_PRIOR)

    def _user_basis(self, users: Users) -> Ints:
        described = is_described(users) & (self.predictor.average_state() is not None)
        return np.where(self.informative(users).counts > 0, RATINGS, described * ATTRIBUTES)

    def _item_basis(self) -> Ints:
        described = self.item_described & self.predictor.reads_item_attributes()
        return np.where(self.item_counts > 0, RATINGS, described * ATTRIBUTES)

    def _with_average(self, users: Users) -> Users:
        """These users and then user -1, who has average attributes and no ratings."""
        nobody = blank_users(np.array([""], object), self)
        average = self.predictor.average_state()
        states = self.predictor.states(nobody) if average is None else average[None]
        return stacked([users, replace(nobody, states=states.astype(np.float32))])

    def _shifted(self, plain: Floats, own: Floats, usual: Floats) -> Floats:
        if self.predictor.link() != "logit":
            return plain + (own - usual)
        plain, own, usual = (logit(np.clip(self.reported(each), 1e-6, 1 - 1e-6)) for each in (plain, own, usual))
        return self.scale.low + (self.scale.high - self.scale.low) * expit(plain + (own - usual))


def is_described(side: Users | Items) -> Bools:
    return has_labels(side.labels) | side.kernel.any(1)


def blank_users(ids: Strings, scorer: Scorer) -> Users:
    return Users(
        ids,
        sp.csr_matrix((len(ids), len(scorer.item_ids)), dtype=np.float32),
        sp.csr_matrix((len(ids), len(scorer.user_encoding.names)), dtype=np.float32),
        np.zeros((len(ids), scorer.user_kernel_width), np.float32),
    )


def _tilted(probabilities: Floats, levels: Floats, means: Floats) -> Floats:
    """The distributions with these means that are nearest in relative entropy, by bisection on the tilt."""
    logits, steps = np.log(np.maximum(probabilities, 1e-12)), (levels - levels.mean()) / np.ptp(levels)
    tilt = np.zeros((len(means), 1))
    for width in 100 * 0.5 ** np.arange(28):
        tilted = np.exp(logits + tilt * steps)
        tilted /= tilted.sum(1, keepdims=True)
        tilt += np.where(tilted @ levels < means, width, -width)[:, None]
    return tilted
