"""Where the weights start: at the spectrum, or where the served version's ended."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from sparkcf.core.stored import stored
from sparkcf.core.vocabulary import Vocabulary
from sparkcf.dataset.dataset import Dataset
from sparkcf.models.predictor import carried_over
from sparkcf.models.rbm.conditional.context import Context
from sparkcf.models.rbm.conditional.ensemble import members_of, zeros_like
from sparkcf.models.rbm.conditional.machine import Weights
from sparkcf.models.statistics.spectrum import Spectrum

_ROW_LENGTH = 0.5
_NOISE = 0.03


@stored("rbm.conditional.names", "items item_labels user_labels")
@dataclass(frozen=True)
class Names:
    """The names of the weights' rows."""

    items: Vocabulary
    item_labels: Vocabulary
    user_labels: Vocabulary

    @classmethod
    def of(cls, dataset: Dataset, labelled: bool) -> "Names":
        item_labels = dataset.tag_encoding.names if labelled else []
        user_labels = dataset.user_encoding.names if labelled else []
        return cls(
            items=Vocabulary(dataset.items.ids[: dataset.head]),
            item_labels=Vocabulary(np.array(item_labels, object)),
            user_labels=Vocabulary(np.array(user_labels, object)),
        )


@stored("rbm.conditional.warm_start", "weights names context since members")
@dataclass(frozen=True)
class ConditionalWarmStart:
    weights: Weights
    names: Names
    context: Context
    since: float | None = None  # where the period starts that they have not seen
    members: int = 1  # of the ensemble that they are

    def carried(self, fresh: Weights, names: Names, context: Context) -> Weights | None:
        """Returns these weights in the rows that today's names have, or None if their shapes no longer fit."""
        old = self.weights
        if old.by_context.shape != fresh.by_context.shape or self.context.kinds != context.kinds:
            return None
        items = self.names.items.numbers(names.items.ids)
        item_labels = self.names.item_labels.numbers(names.item_labels.ids)
        user_labels = self.names.user_labels.numbers(names.user_labels.ids)
        return old._replace(
            own=carried_over(old.own, items, np.zeros_like(fresh.own)),  # today's spectrum has another basis
            bias=carried_over(old.bias, items, fresh.bias),
            shared=carried_over(old.shared, item_labels, fresh.shared),
            by_user=carried_over(old.by_user, user_labels, fresh.by_user),
        )


def initial_ensemble(whole: Weights, count: int, initial: Callable[[int, int], Weights]) -> Weights:
    """Returns weights of the same shape, for so many members. `initial` gives one's, by its hidden units and rank."""
    ensemble = zeros_like(whole)
    for member in members_of(whole, count):
        member.add_weights(initial(*member.shape), ensemble)
    return ensemble


def initial_weights(
    spectrum: Spectrum, names: Names, context: Context, rng: np.random.Generator, hidden: int, rank: int
) -> Weights:
    """Returns weights whose items' rows are the spectrum's directions.

    The direct term starts as the sum of the contexts, so that from the first step a history points to its like.
    """
    head = len(names.items)

    def noise(rows: int, columns: int, size: float = _NOISE) -> np.ndarray:
        return rng.standard_normal((rows, columns), np.float32) * np.float32(size)

    directions = (spectrum.vectors * spectrum.squares**0.25)[:, 1 : rank + 1]
    directions *= _ROW_LENGTH / (np.linalg.norm(directions, axis=1, keepdims=True) + 1e-9)
    spread = np.linalg.qr(noise(rank, rank))[0][: directions.shape[1]]
    own = (directions @ spread + noise(head, rank)) * (spectrum.counts > 0)[:, None]
    direct = np.tile(np.eye(rank, dtype=np.float32), (len(context), 1)) + noise(len(context) * rank, rank)
    return Weights(
        own=own.astype(np.float32),
        bias=np.zeros((head, 1), np.float32),
        shared=np.zeros((len(names.item_labels), rank), np.float32),
        by_user=np.zeros((len(names.user_labels), hidden + rank), np.float32),
        by_context=np.hstack([noise(len(direct), hidden, len(context) ** -0.5), direct]),
        base=np.zeros((1, hidden + rank), np.float32),
        coupling=noise(hidden, rank, 2 * _NOISE),
    )
