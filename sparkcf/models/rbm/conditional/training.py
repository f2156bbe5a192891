"""Training on the driver: merging the workers' deltas, round after round."""

import logging
import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from sparkcf.backends.backend import Shards
from sparkcf.core.arrays import Floats
from sparkcf.core.budgets import Budgets
from sparkcf.core.progress import History, Progress
from sparkcf.dataset.dataset import Dataset
from sparkcf.errors import InputError
from sparkcf.models.predictor import Fit
from sparkcf.models.rbm.conditional import schedule
from sparkcf.models.rbm.conditional.context import Context
from sparkcf.models.rbm.conditional.ensemble import MEMBER_WIDTH, member_count
from sparkcf.models.rbm.conditional.machine import ConditionalRbm, Weights, item_labels
from sparkcf.models.rbm.conditional.replicas import Replica, Source, replicas_of
from sparkcf.models.rbm.conditional.start import ConditionalWarmStart, Names, initial_ensemble, initial_weights
from sparkcf.models.rbm.conditional.worker import Learner, RoundSums, Schedule, train_on_replica
from sparkcf.models.rbm.settings import RbmSettings
from sparkcf.models.statistics.fitting import Statistics
from sparkcf.models.transport import Transport
from sparkcf.models.validation import SpectrumLists, validate_lists

log = logging.getLogger(__name__)

_MOMENTUM = 0.3
_ROUNDS_PER_VALIDATION = 8
# With a smaller lead the order says little, and more work would add little.
_LEAST_LEAD = 1.3  # over the spectrum's lists, for a training to go on after its trial
_SENT_BITS = 8
_DELTA_STEP = 1 / 2  # of the learning rate


class _Trained(NamedTuple):
    learner: Learner
    predictor: ConditionalRbm
    validation: float | None
    history: History


def fit_conditional_rbm(
    dataset: Dataset, statistics: Statistics, settings: RbmSettings, warm: object, labelled: bool = True
) -> Fit[ConditionalWarmStart]:
    """Trains without the held-out rows, and then catches up with them for the model that is served."""
    settings.require_user_side()
    budgets = dataset.budgets
    totals = dataset.totals
    names = Names.of(dataset, labelled)
    context = Context.of(dataset.goal) if labelled else Context()
    labels = item_labels(dataset.items.tags)[:, : len(names.item_labels)]
    workers = min(dataset.shards.count, settings.workers or budgets.rbm_workers)

    previous = warm if isinstance(warm, ConditionalWarmStart) else None
    initial = partial(initial_weights, statistics.spectrum, names, context, np.random.default_rng(settings.seed))
    rank = _row_width(settings, previous, budgets)
    fresh = initial(settings.hidden, rank)
    carried = previous.carried(fresh, names, context) if previous else None
    resumed = carried is not None
    most_cases = schedule.most_cases(fresh, budgets)

    past_rows = _training_rows(dataset, context, names)
    held_out_since = dataset.holdout.since if dataset.holdout.rule == "period" else None
    earlier_rows_weight = min(totals.held_out / totals.training_counts.sum(), 1)
    replay = 1.0  # without dates, the rows that the previous version has seen cannot be told from the others
    if previous and resumed and previous.since and held_out_since:
        replay = budgets.rbm_replay
        past_rows = past_rows._replace(earlier_rows_weight=max(earlier_rows_weight, replay), since=previous.since)

    # First without the held-out rows. This model is validated, and the reranker learns from it.
    with replicas_of(dataset, past_rows, workers, labels, totals.training_counts) as (replicas, popularity, counts):
        members = previous.members if previous and resumed else member_count(counts.baskets, settings)
        if members > 1 and not resumed:
            rank = settings.row_width or max(rank, members * MEMBER_WIDTH)
            fresh = initial_ensemble(initial(settings.hidden, rank), members, initial)
        whole_of = partial(schedule.whole_training, dataset, counts, most_cases, workers, members, context, settings)
        whole = whole_of(is_warm=False)
        stages = schedule.stages(whole, budgets.rbm_trial_share)
        if resumed:
            only_new_rows = schedule.catching_up(whole, counts, most_cases, budgets, stream=2)
            whole, stages = _warm_schedules(whole, only_new_rows, whole_of(is_warm=True), replay)
        log.debug(f"The conditional RBM has {workers} workers, and the settings give {whole}")
        average_labels = (counts.label_sums / max(counts.users, 1)).astype(np.float32)
        predictor_of = partial(ConditionalRbm.of, labels=labels, context=context, average_labels=average_labels)
        start = Learner.starting(carried or fresh)
        of_past = partial(predictor_of, priors=popularity.latest)
        trained = _train(dataset, statistics, settings, replicas, start, stages, of_past)

    # Then it catches up with the held-out rows. This model is served.
    final = trained.predictor
    if dataset.holds_out_much:
        all_rows = past_rows._replace(clock=dataset.clock, earlier_rows_weight=earlier_rows_weight, since=None)
        with replicas_of(dataset, all_rows, workers, labels, totals.counts) as (replicas, all_popularity, all_counts):
            stage = schedule.catching_up(whole, all_counts, most_cases, budgets, stream=1)
            *_, learner = _rounds(replicas, trained.learner, stage, settings, budgets)
        final = predictor_of(learner.weights, priors=all_popularity.latest)
    return Fit(
        predictor=final,
        validated=trained.predictor,
        validation=trained.validation,
        history=trained.history,
        findings={"best_epoch": len(trained.history), "workers": workers},
        warm=ConditionalWarmStart(trained.learner.weights, names, context, held_out_since, members),
        resumed=resumed,
    )


def _warm_schedules(
    cold: Schedule, only_new_rows: Schedule, replaying: Schedule, replay: float
) -> tuple[Schedule, list[Schedule]]:
    """Returns the schedule that the last catching up follows from, and a warm night's one stage.

    By `replay`, that stage lies between catching up with only the new rows and going over all of them again.
    """
    return schedule.between(cold, replaying, replay), [schedule.between(only_new_rows, replaying, replay)]


def _row_width(settings: RbmSettings, previous: ConditionalWarmStart | None, budgets: Budgets) -> int:
    if settings.row_width:
        return settings.row_width
    if previous:  # a catalogue that has grown is no reason to start cold
        return previous.weights.own.shape[1]
    return budgets.row_width


def _training_rows(dataset: Dataset, context: Context, names: Names) -> Source:
    return Source(
        holdout=dataset.holdout,
        item_hashes=dataset.items.vocabulary.hashes,
        context=context,
        clock=dataset.holdout.clock_before(dataset.clock),
        head=dataset.head,
        user_labels=len(names.user_labels),
        follows_time=dataset.follows_time,
    )


def _train(
    dataset: Dataset,
    statistics: Statistics,
    settings: RbmSettings,
    replicas: Shards[Replica],
    start: Learner,
    stages: list[Schedule],
    predictor_of: Callable[[Weights], ConditionalRbm],
) -> _Trained:
    """Runs the stages in turn, for as long as the RBM leads the spectrum after each."""
    progress = Progress("RBM", sum(stage.rounds for stage in stages), dataset.task.metric)
    for stage in stages:
        for number, learner in enumerate(_rounds(replicas, start, stage, settings, dataset.budgets), 1):
            validation = None
            if number == stage.rounds or number % _ROUNDS_PER_VALIDATION == 0:
                predictor = predictor_of(learner.weights)
                validation = validate_lists(dataset, [predictor])[0]
            progress.epoch(validation)
        if stage is not stages[-1] and not _leads_spectrum(validation, dataset, statistics):
            log.debug("The order of the events says little more than who saw what, so the RBM stops here.")
            break
        start = learner
    return _Trained(learner, predictor, validation, progress.finish())


def _leads_spectrum(validation: float | None, dataset: Dataset, statistics: Statistics) -> bool:
    plain = validate_lists(dataset, [SpectrumLists(*statistics.spectrum.list_factors())])[0]
    return validation is None or plain is None or validation > _LEAST_LEAD * plain


def _rounds(
    replicas: Shards[Replica], learner: Learner, stage: Schedule, settings: RbmSettings, budgets: Budgets
) -> Iterator[Learner]:
    """Yields the learner after each round of a stage.

    The driver moves by the merged delta, with Nesterov's momentum. The rate falls to 0 over the last two thirds.
    """
    workers = replicas.count
    is_adaptive = settings.merge == "adaptive"
    momentum = _MOMENTUM if is_adaptive and workers > 1 else 0.0
    velocities: list[Floats | float] = [0.0] * len(learner.weights)
    for number in range(stage.rounds):
        share_left = 1 - (number + 0.5) / stage.rounds
        step = stage._replace(number=number, rate=stage.rate * min(1, 1.5 * share_left))
        sums = _one_round(replicas, learner, step, budgets)
        deltas = merged(sums, workers, is_adaptive)
        velocities = [momentum * velocity + delta for velocity, delta in zip(velocities, deltas)]
        moved = [old + delta + momentum * velocity for old, delta, velocity in zip(learner.weights, deltas, velocities)]
        if not all(np.isfinite(each).all() for each in moved):
            raise InputError(f"the weights stopped being finite. Lower learning_rate ({settings.learning_rate:g}).")
        steps = learner.steps + math.ceil(sums.steps / workers)
        learner = Learner(Weights(*moved), _means(sums.squares, workers), steps)
        yield learner


def _one_round(replicas: Shards[Replica], learner: Learner, step: Schedule, budgets: Budgets) -> RoundSums:
    transport = Transport(_SENT_BITS, _DELTA_STEP * step.rate, ("deltas.own",), budgets.spare_bits)
    return transport.aggregate(replicas, train_on_replica, learner, step, tables=[learner.weights.own])


def merged(sums: RoundSums, count: int, adaptive: bool) -> Weights:
    """Returns the mean of the deltas. An item's or a label's row is averaged over only as many workers as agree on it.

    So a row that one worker moved keeps its whole step. See Maleki et al., Scaling Distributed Training with Adaptive
    Summation.
    """

    def by_agreement(total: Floats, squared: Floats) -> Floats:
        squared_total = np.einsum("ij,ij->i", total, total)[:, None]
        return total * np.clip(squared / (squared_total + 1e-12), 1 / count, 1)

    means = _means(sums.deltas, count)
    if not adaptive:
        return means
    return means._replace(
        own=by_agreement(sums.deltas.own, sums.squared_deltas.own),
        shared=by_agreement(sums.deltas.shared, sums.squared_deltas.shared),
    )


def _means(sums: Weights, count: int) -> Weights:
    return Weights(*(each / np.float32(count) for each in sums))
