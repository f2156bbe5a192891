"""Training on the driver: how much work there is, and merging the workers' deltas, round after round."""

import logging
import math
from collections.abc import Iterator
from typing import cast

import numpy as np

from sparkcf.backends.backend import Shards
from sparkcf.core.arrays import Floats
from sparkcf.core.progress import Progress
from sparkcf.core.quantising import rounded
from sparkcf.dataset.dataset import Dataset
from sparkcf.errors import InputError
from sparkcf.models.predictor import Fit
from sparkcf.models.rbm.conditional.context import Context
from sparkcf.models.rbm.conditional.machine import ConditionalRbm, Weights, item_labels
from sparkcf.models.rbm.conditional.replicas import Counts, Replica, Source, replicas_of
from sparkcf.models.rbm.conditional.start import ConditionalWarmStart, Names, initial_weights
from sparkcf.models.rbm.conditional.worker import Learner, Round, RoundSums, products_per_case, train_on_replica
from sparkcf.models.rbm.settings import RbmSettings
from sparkcf.models.statistics import Statistics
from sparkcf.models.validation import SpectrumLists, validate_lists

log = logging.getLogger(__name__)

# The cases of a whole training: so many passes, but no more than the largest of the three bounds.
_PASSES, _ENOUGH_PRODUCTS, _ENOUGH_CASES_PER_ITEM, _ENOUGH_CASES_PER_PAIR = 7, 3.2e11, 20, 0.125
_CASES_PER_REPLICA, _CASES_PER_ROUND, _ROUNDS = 1_000_000, 60_000, (3, 16)
_FEWEST_STEPS, _SMALLEST_BATCH = 300, 32  # of each worker
_MOST_DROPOUT, _MOST_DECAY, _BASKETS_PER_ITEM_AT_HALF = 0.5, 0.06, 15
_MOMENTUM, _ROUNDS_PER_VALIDATION = 0.3, 8
_RATE = 17  # times the setting, whose default suits ratings
# Taking in the held-out rows, beside about as many of the others.
_LATE_PASSES, _LATE_ROUNDS, _LATE_RATE = 3, 3, 0.25
_FIRST_STAGE, _LEAD_WORTH_MORE = 0.3, 1.3
_WARM_WORK, _WARM_RATE = 0.3, 0.5


def fit_conditional_rbm(
    dataset: Dataset, statistics: Statistics, settings: RbmSettings, warm: object, labelled: bool = True
) -> Fit[ConditionalWarmStart]:
    settings.require_user_side()
    names, holdout = Names.of(dataset, labelled), dataset.holdout
    context, labels = Context.of(dataset.goal) if labelled else Context(), item_labels(dataset.items.tags)
    labels, clock = labels[:, : len(names.item_labels)], holdout.clock_before(dataset.clock)
    hashes = dataset.items.vocabulary.hashes
    source = Source(holdout, hashes, context, clock, dataset.head, len(names.user_labels), dataset.follows_time)
    weights = initial_weights(statistics.spectrum, names, context, settings)
    carried = warm.carried(weights, names, context) if isinstance(warm, ConditionalWarmStart) else None
    pairs = dataset.totals.training_counts.sum()
    by_size = max(_ENOUGH_CASES_PER_ITEM * dataset.head, _ENOUGH_CASES_PER_PAIR * pairs)
    most = max(_ENOUGH_PRODUCTS / products_per_case(weights), by_size)
    count = min(dataset.shards.count, settings.workers or max(2, int(by_size / _CASES_PER_REPLICA)))

    emphasis = min(dataset.totals.held_out / pairs, 1)
    since = holdout.since if holdout.rule == "period" else None
    if catches_up := bool(
        carried and dataset.is_large and since and isinstance(warm, ConditionalWarmStart) and warm.since
    ):
        source = source._replace(emphasis=emphasis, since=cast(ConditionalWarmStart, warm).since)

    def taking_in(step: Round, counts: Counts, number: int) -> Round:
        passes = min(_LATE_PASSES, most / 10 / max(counts.cases, 1))
        return step._replace(
            rounds=_LATE_ROUNDS, passes=passes, rate=_LATE_RATE * step.rate, seed=(settings.seed, number)
        )

    with replicas_of(dataset, source, count, labels, dataset.totals.training_counts) as (replicas, popularity, counts):
        step = _first_round(counts, most, count, context, settings, dataset.head, bool(carried) and not catches_up)
        step = step._replace(is_rounded=dataset.is_large)
        log.debug(f"The conditional RBM has {count} workers, and the settings give {step}")
        stages = [taking_in(step, counts, 2)] if catches_up else _stages(step, dataset.is_large and not carried)
        average = (counts.label_sums / max(counts.users, 1)).astype(np.float32)
        progress, learner = (
            Progress("RBM", sum(each.rounds for each in stages), dataset.task.metric),
            Learner.starting(carried or weights),
        )
        for stage in stages:
            for number, learner in enumerate(_rounds(replicas, learner, stage, settings), 1):  # noqa: B020
                figure = None
                if number == stage.rounds or not number % _ROUNDS_PER_VALIDATION:
                    validated = ConditionalRbm.of(learner.weights, labels, popularity.latest, context, average)
                    figure = validate_lists(dataset, [validated])[0]
                progress.epoch(figure)
            if stage is not stages[-1] and not _leads(figure, dataset, statistics):
                log.debug("The order of the events says little more than who saw what, so the RBM stops here.")
                break
    final, to_keep = validated, ConditionalWarmStart(learner.weights, names, context, since)
    if dataset.holds_out_much:
        source = source._replace(clock=dataset.clock, emphasis=emphasis, since=None)
        with replicas_of(dataset, source, count, labels, dataset.totals.counts) as (replicas, popularity, late):
            *_, learner = _rounds(replicas, learner, taking_in(step, late, 1), settings)
        final = ConditionalRbm.of(learner.weights, labels, popularity.latest, context, average)
    findings = {"best_epoch": len(progress.history), "workers": count}
    return Fit(final, validated, figure, progress.finish(), findings, to_keep, carried is not None)


def _stages(whole: Round, is_dear: bool) -> list[Round]:
    """A short training, which shows whether the rest is worth its time."""
    if not is_dear or (first := round(whole.rounds * _FIRST_STAGE)) < _ROUNDS[0]:
        return [whole]
    rounds = first, whole.rounds - first
    return [
        whole._replace(rounds=each, passes=whole.passes * each / whole.rounds, seed=(*whole.seed, number))
        for number, each in enumerate(rounds)
    ]


def _leads(figure: float | None, dataset: Dataset, statistics: Statistics) -> bool:
    plain = validate_lists(dataset, [SpectrumLists.of(statistics.spectrum)])[0]
    return figure is None or plain is None or figure > _LEAD_WORTH_MORE * plain


def _first_round(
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


def _rounds(replicas: Shards[Replica], learner: Learner, first: Round, settings: RbmSettings) -> Iterator[Learner]:
    """The rate falls to 0 over the last two thirds. The driver moves by the merged delta, with Nesterov's momentum."""
    velocities: list[Floats | float] = [0.0] * len(learner.weights)
    count, momentum = replicas.count, _MOMENTUM * (replicas.count > 1 and settings.merge == "adaptive")
    for number in range(first.rounds):
        step = first._replace(number=number, rate=first.rate * min(1, 1.5 * (1 - (number + 0.5) / first.rounds)))
        sent = learner.weights._replace(own=rounded(learner.weights.own)) if step.is_rounded else learner.weights
        sums = replicas.aggregate(train_on_replica, learner._replace(weights=sent), step)
        deltas = merged(sums, count, settings.merge == "adaptive")
        velocities = [momentum * velocity + delta for velocity, delta in zip(velocities, deltas)]
        weights = Weights(*(old + delta + momentum * v for old, delta, v in zip(learner.weights, deltas, velocities)))
        if not all(np.isfinite(each).all() for each in weights):
            raise InputError(f"the weights stopped being finite. Lower learning_rate ({settings.learning_rate:g}).")
        squares = Weights(*(each / np.float32(count) for each in sums.squares))
        yield (learner := Learner(weights, squares, learner.steps + math.ceil(sums.steps / count)))


def merged(sums: RoundSums, count: int, adaptive: bool) -> Weights:
    """The mean of the deltas. An item's or a label's row is averaged over only as many workers as agree on it.

    So a row that one worker moved keeps its whole step. See Maleki et al., Scaling Distributed Training with Adaptive
    Summation.
    """

    def by_agreement(total: Floats, squared: Floats) -> Floats:
        return total * np.clip(squared / (np.einsum("ij,ij->i", total, total)[:, None] + 1e-12), 1 / count, 1)

    means, deltas, squared = Weights(*(each / np.float32(count) for each in sums.deltas)), *sums[:2]
    if not adaptive:
        return means
    return means._replace(own=by_agreement(deltas.own, squared.own), shared=by_agreement(deltas.shared, squared.shared))
