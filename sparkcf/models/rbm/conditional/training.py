"""Training on the driver: merging the workers' deltas, round after round."""

import logging
import math
from collections.abc import Iterator

import numpy as np

from sparkcf.backends.backend import Shards
from sparkcf.core.arrays import Floats
from sparkcf.core.numerics.quantising import rounded
from sparkcf.core.progress import Progress
from sparkcf.dataset.dataset import Dataset
from sparkcf.errors import InputError
from sparkcf.models.predictor import Fit
from sparkcf.models.rbm.conditional.context import Context
from sparkcf.models.rbm.conditional.machine import ConditionalRbm, Weights, item_labels
from sparkcf.models.rbm.conditional.replicas import Replica, Source, replicas_of
from sparkcf.models.rbm.conditional.schedule import budget, first_round, stages, taking_in
from sparkcf.models.rbm.conditional.start import ConditionalWarmStart, Names, initial_weights
from sparkcf.models.rbm.conditional.worker import Learner, Round, RoundSums, train_on_replica
from sparkcf.models.rbm.settings import RbmSettings
from sparkcf.models.statistics.fitting import Statistics
from sparkcf.models.validation import SpectrumLists, validate_lists

log = logging.getLogger(__name__)

_MOMENTUM, _ROUNDS_PER_VALIDATION = 0.3, 8
_LEAD_WORTH_MORE = 1.3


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
    (most, count), since = budget(dataset, weights, settings), holdout.since if holdout.rule == "period" else None
    emphasis = min(dataset.totals.held_out / dataset.totals.training_counts.sum(), 1)
    if carried and isinstance(warm, ConditionalWarmStart) and warm.since and since and dataset.is_large:
        source = source._replace(emphasis=emphasis, since=warm.since)  # it only catches up with the rows since then

    with replicas_of(dataset, source, count, labels, dataset.totals.training_counts) as (replicas, popularity, counts):
        step = first_round(counts, most, count, context, settings, dataset.head, bool(carried) and not source.since)
        step = step._replace(is_rounded=dataset.is_large)
        log.debug(f"The conditional RBM has {count} workers, and the settings give {step}")
        planned = [taking_in(step, counts, most, 2)] if source.since else stages(step, dataset.is_large and not carried)
        average = (counts.label_sums / max(counts.users, 1)).astype(np.float32)
        progress = Progress("RBM", sum(each.rounds for each in planned), dataset.task.metric)
        learner = Learner.starting(carried or weights)
        for stage in planned:
            rounds = _rounds(replicas, learner, stage, settings)
            for number, learner in enumerate(rounds, 1):
                figure = None
                if number == stage.rounds or not number % _ROUNDS_PER_VALIDATION:
                    validated = ConditionalRbm.of(learner.weights, labels, popularity.latest, context, average)
                    figure = validate_lists(dataset, [validated])[0]
                progress.epoch(figure)
            if stage is not planned[-1] and not _leads(figure, dataset, statistics):
                log.debug("The order of the events says little more than who saw what, so the RBM stops here.")
                break
    final, to_keep = validated, ConditionalWarmStart(learner.weights, names, context, since)
    if dataset.holds_out_much:
        source = source._replace(clock=dataset.clock, emphasis=emphasis, since=None)
        with replicas_of(dataset, source, count, labels, dataset.totals.counts) as (replicas, popularity, late):
            *_, learner = _rounds(replicas, learner, taking_in(step, late, most, 1), settings)
        final = ConditionalRbm.of(learner.weights, labels, popularity.latest, context, average)
    findings = {"best_epoch": len(progress.history), "workers": count}
    return Fit(final, validated, figure, progress.finish(), findings, to_keep, carried is not None)


def _leads(figure: float | None, dataset: Dataset, statistics: Statistics) -> bool:
    plain = validate_lists(dataset, [SpectrumLists(*statistics.spectrum.list_factors())])[0]
    return figure is None or plain is None or figure > _LEAD_WORTH_MORE * plain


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
