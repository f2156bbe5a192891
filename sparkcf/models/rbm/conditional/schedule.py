"""How much work a training is, and how it is cut into rounds."""

import numpy as np

from sparkcf.core.budgets import Budgets
from sparkcf.dataset.dataset import Dataset
from sparkcf.models.rbm.conditional.context import Context
from sparkcf.models.rbm.conditional.machine import Weights
from sparkcf.models.rbm.conditional.replicas import Counts
from sparkcf.models.rbm.conditional.worker import Schedule
from sparkcf.models.rbm.settings import RbmSettings

_PASSES = 7  # over the cases, if the budget allows
_FEWEST_ROUNDS = 3
_MOST_ROUNDS = 16
_FEWEST_STEPS = 300  # of each worker
_SMALLEST_BATCH = 32
_RATE = 17  # times the setting, whose default suits ratings

_MOST_DROPOUT = 0.5
_MOST_DECAY = 0.06
_BASKETS_PER_ITEM_AT_HALF = 15  # with this much evidence, dropout and decay are half their most

_WARM_WORK = 0.3
_WARM_RATE = 0.5

# These are for catching up with later rows, beside about as many of the earlier ones.
_CATCH_UP_PASSES = 3
_CATCH_UP_RATE = 0.25


def most_cases(weights: Weights, budgets: Budgets) -> float:
    """Returns how many cases a whole training may have."""
    width = weights.own.shape[1]
    products_per_case = weights.by_context.size + 3 * weights.coupling.size + budgets.drawn_items * width
    return max(budgets.rbm_products / products_per_case, budgets.rbm_cases)


def whole_training(
    dataset: Dataset,
    counts: Counts,
    most: float,
    workers: int,
    members: int,
    context: Context,
    settings: RbmSettings,
    is_warm: bool,
) -> Schedule:
    """Returns the schedule of a training on all the rows, with at most `most` cases."""
    # The cases of one basket share a context, so they are worth fewer passes.
    passes = _PASSES * min(1, (counts.baskets + counts.users) / max(counts.cases, 1)) ** 0.2
    cases = min(passes * counts.cases, most)
    rate = _RATE * settings.learning_rate
    if is_warm:
        cases *= _WARM_WORK
        rate *= _WARM_RATE
    rounds = int(np.clip(cases // dataset.budgets.rbm_cases_per_round, _FEWEST_ROUNDS, _MOST_ROUNDS))
    if settings.epochs < rounds:
        cases *= settings.epochs / rounds
        rounds = settings.epochs
    batch_size = max(int(cases / workers / _FEWEST_STEPS), _SMALLEST_BATCH)
    # Where items have little evidence, the machine would learn its few baskets by heart.
    scarcity = 1 / (1 + counts.baskets / dataset.head / _BASKETS_PER_ITEM_AT_HALF)
    return Schedule(
        number=0,
        rounds=rounds,
        passes=cases / max(counts.cases, 1e-9),
        batch_size=min(batch_size, 8 * settings.batch_size),
        drawn_items=dataset.budgets.drawn_items,
        rate=rate,
        decay=_MOST_DECAY * scarcity * settings.weight_decay,
        dropout=_MOST_DROPOUT * scarcity,
        cd_steps=settings.cd_steps,
        context=context,
        seed=(settings.seed, 0),
        members=members,
    )


def stages(whole: Schedule, trial_share: float) -> list[Schedule]:
    """Returns the schedules of a trial and of the rest, or only `whole` if either would be too short."""
    trial = round(whole.rounds * trial_share)
    rest = whole.rounds - trial
    if min(trial, rest) < _FEWEST_ROUNDS:
        return [whole]
    return [
        whole._replace(rounds=rounds, passes=whole.passes * rounds / whole.rounds, seed=(*whole.seed, number))
        for number, rounds in enumerate((trial, rest))
    ]


def catching_up(whole: Schedule, counts: Counts, most: float, budgets: Budgets, stream: int) -> Schedule:
    """Returns the schedule of a short training on later rows. `stream` gives it random draws of its own."""
    return whole._replace(
        rounds=budgets.rbm_catch_up_rounds,
        passes=min(_CATCH_UP_PASSES, most / 10 / max(counts.cases, 1)),
        rate=_CATCH_UP_RATE * whole.rate,
        seed=(whole.seed[0], stream),
    )


def between(start: Schedule, end: Schedule, share: float) -> Schedule:
    """Returns a schedule whose work and rate lie this share of the way from those of `start` to those of `end`."""

    def mixed(first: float, second: float) -> float:
        return (1 - share) * first + share * second

    return end._replace(
        rounds=round(mixed(start.rounds, end.rounds)),
        passes=mixed(start.passes, end.passes),
        batch_size=round(mixed(start.batch_size, end.batch_size)),
        rate=mixed(start.rate, end.rate),
    )
