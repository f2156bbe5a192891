"""How much work a training is, and how it is cut into rounds."""

import numpy as np

from sparkcf.dataset.dataset import Dataset
from sparkcf.models.rbm.conditional.context import Context
from sparkcf.models.rbm.conditional.machine import Weights
from sparkcf.models.rbm.conditional.replicas import Counts
from sparkcf.models.rbm.conditional.worker import Round, products_per_case
from sparkcf.models.rbm.settings import RbmSettings

# The cases of a whole training: so many passes, but no more than the largest of the three bounds.
_PASSES, _ENOUGH_PRODUCTS, _ENOUGH_CASES_PER_ITEM, _ENOUGH_CASES_PER_PAIR = 7, 3.2e11, 20, 0.125
_CASES_PER_REPLICA, _CASES_PER_ROUND, _ROUNDS = 1_000_000, 60_000, (3, 16)
_FEWEST_STEPS, _SMALLEST_BATCH = 300, 32  # of each worker
_MOST_DROPOUT, _MOST_DECAY, _BASKETS_PER_ITEM_AT_HALF = 0.5, 0.06, 15
_RATE = 17  # times the setting, whose default suits ratings
# Taking in the held-out rows, beside about as many of the others.
_LATE_PASSES, _LATE_ROUNDS, _LATE_RATE = 3, 3, 0.25
_FIRST_STAGE = 0.3
_WARM_WORK, _WARM_RATE = 0.3, 0.5


def budget(dataset: Dataset, weights: Weights, settings: RbmSettings) -> tuple[float, int]:
    """The most cases, and the workers."""
    by_size = max(_ENOUGH_CASES_PER_ITEM * dataset.head, _ENOUGH_CASES_PER_PAIR * dataset.totals.training_counts.sum())
    workers = min(dataset.shards.count, settings.workers or max(2, int(by_size / _CASES_PER_REPLICA)))
    return max(_ENOUGH_PRODUCTS / products_per_case(weights), by_size), workers


def first_round(
    counts: Counts, most: float, replicas: int, context: Context, settings: RbmSettings, head: int, warm: bool
) -> Round:
    # The cases of one basket share a context, so they are worth fewer passes.
    passes = _PASSES * min(1, (counts.baskets + counts.users) / max(counts.cases, 1)) ** 0.2
    cases = min(passes * counts.cases, most) * (_WARM_WORK if warm else 1)
    rounds = int(np.clip(cases // _CASES_PER_ROUND, *_ROUNDS))
    cases, rounds = cases * min(1, settings.epochs / rounds), min(rounds, settings.epochs)
    size = min(8 * settings.batch_size, max(int(cases / replicas / _FEWEST_STEPS), _SMALLEST_BATCH))
    # Where items have little evidence, the machine would learn its few baskets by heart.
    scarcity = 1 / (1 + counts.baskets / head / _BASKETS_PER_ITEM_AT_HALF)
    dropout, decay = _MOST_DROPOUT * scarcity, _MOST_DECAY * scarcity * settings.weight_decay
    rate = _RATE * settings.learning_rate * (_WARM_RATE if warm else 1)
    passes = cases / max(counts.cases, 1e-9)
    return Round(0, rounds, passes, size, rate, decay, dropout, settings.cd_steps, context, (settings.seed, 0))


def stages(whole: Round, is_dear: bool) -> list[Round]:
    """A short training, which shows whether the rest is worth its time."""
    if not is_dear or (first := round(whole.rounds * _FIRST_STAGE)) < _ROUNDS[0]:
        return [whole]
    rounds = first, whole.rounds - first
    return [
        whole._replace(rounds=each, passes=whole.passes * each / whole.rounds, seed=(*whole.seed, number))
        for number, each in enumerate(rounds)
    ]


def taking_in(whole: Round, counts: Counts, most: float, stream: int) -> Round:
    """For later rows. `stream` keeps its random draws apart from those of the other phases."""
    passes, seed = min(_LATE_PASSES, most / 10 / max(counts.cases, 1)), (whole.seed[0], stream)
    return whole._replace(rounds=_LATE_ROUNDS, passes=passes, rate=_LATE_RATE * whole.rate, seed=seed)
