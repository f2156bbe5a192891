"""Giving a trained pipeline its order by value.

1. Make the pipeline and the items' values again, without the held-out rows.
2. Choose the power from the held-out users' lists, and measure what it does to their top 10.
3. Fit the items' values on every row.

A warm start that keeps the served order keeps its power too, so that lists do not change without a reason.
"""

import logging
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from sparkcf.backends.resume import remembered_phase
from sparkcf.core.arrays import Floats, Sparse
from sparkcf.core.holdout import Holdout
from sparkcf.core.interactions import Interactions
from sparkcf.core.rank_by import RankBy
from sparkcf.core.users import Users
from sparkcf.dataset.dataset import Dataset
from sparkcf.dataset.timeline import FEWEST_USERS
from sparkcf.errors import InputError
from sparkcf.models.lineage import WarmStart
from sparkcf.models.statistics.trends import Trend, fit_trends
from sparkcf.ranking.candidates import CANDIDATES
from sparkcf.ranking.pipeline import Pipeline
from sparkcf.ranking.rules.rules import ItemSets
from sparkcf.ranking.signals import fit_signals
from sparkcf.ranking.signals.neighbours import NEIGHBOURS
from sparkcf.ranking.signals.signal_set import degrees_of
from sparkcf.ranking.training.holdout_model import ModelBeforeHoldout
from sparkcf.ranking.training.list_validation import ListValidation, on_held_out_users, pipeline_before_holdout
from sparkcf.ranking.training.warm_start import PipelineStart
from sparkcf.ranking.value.item_values import ItemValues, pair_sums, valued_events, values_of
from sparkcf.ranking.value.order import TradeOff, ValueOrder
from sparkcf.ranking.value.power import ListOutcomes, fit_power
from sparkcf.ranking.value.value_fitting import fit_item_values

log = logging.getLogger(__name__)

_UNTESTED_POWER = 0.5  # which gains most of what the best power does, for a small part of the hits
_TOP_K = 10


def with_value_order(
    pipeline: Pipeline,
    order: RankBy,
    dataset: Dataset,
    before_holdout: Callable[[], ModelBeforeHoldout | None],
    warm: WarmStart | None,
) -> Pipeline:
    """Returns the pipeline, able to weigh its default `order` by value if the events have values."""
    if not dataset.has_values:
        return pipeline
    column = dataset.columns["value"][0] if "value" in dataset.columns else None
    values = fit_item_values(dataset, Holdout(seed=dataset.holdout.seed))
    if not values:
        raise InputError(
            f'column "{column}" is blank or 0 in every event that reaches the goal. '
            "Name another with --value-col, or set goal to the kind of event that has the money."
        )
    trade_off = _kept_trade_off(warm, pipeline, column)
    if trade_off:
        log.info(f"Value: keeping the served version's power of {trade_off.power:.2f}")
    else:
        trade_off = remembered_phase("value", lambda: _chosen(pipeline, order, dataset, before_holdout(), column))
        _report(trade_off)
    return replace(pipeline, by_value=ValueOrder(values, trade_off))


def _kept_trade_off(warm: WarmStart | None, pipeline: Pipeline, column: str | None) -> TradeOff | None:
    """Returns the served version's trade-off, if it was chosen for today's order and column."""
    served = warm.pipeline if isinstance(warm, PipelineStart) else None
    if not served or not served.by_value:
        return None
    trade_off = served.by_value.trade_off
    has_same_order = served.serves is pipeline.serves and served.reranker is pipeline.reranker
    return trade_off if has_same_order and trade_off.users and trade_off.column == column else None


def _chosen(
    served: Pipeline, order: RankBy, dataset: Dataset, model: ModelBeforeHoldout | None, column: str | None
) -> TradeOff:
    """Runs the first two steps."""
    untested = TradeOff(column, _UNTESTED_POWER)
    if not model or dataset.holdout.rule == "none":
        return untested
    trend = fit_trends(dataset).past
    values = fit_item_values(dataset, dataset.holdout)
    before = _as_before_holdout(served, dataset, model, trend)
    if not values or not before:
        return untested

    def outcomes(pipeline: Pipeline, places: int) -> ListOutcomes | None:
        measure = partial(_outcomes_of_block, values, places)
        blocks = on_held_out_users(measure, dataset.with_states(model.states), pipeline, trend, order)
        return ListOutcomes(*map(np.concatenate, zip(*blocks))) if blocks else None

    plain = outcomes(before, CANDIDATES)
    if not plain or plain.is_example.any(1).sum() < FEWEST_USERS:
        return untested
    power = fit_power(plain)
    by_value = outcomes(replace(before, by_value=ValueOrder(values, TradeOff(column, power))), _TOP_K)
    assert by_value is not None
    return TradeOff(
        column=column,
        power=power,
        users=len(plain.scales),
        value_gain=_gain(by_value.brought, plain.brought[:, :_TOP_K]),
        hits_gain=_gain(by_value.hits, plain.hits[:, :_TOP_K]),
    )


def _as_before_holdout(served: Pipeline, dataset: Dataset, model: ModelBeforeHoldout, trend: Trend) -> Pipeline | None:
    """Returns the served order with signals that never saw the held-out rows, or None if one needs those rows."""
    signals = served.signals
    if signals:
        fitted = fit_signals(dataset, {*signals.personal, NEIGHBOURS}, dataset.holdout, model.counts, earlier={})
        if any(name not in fitted for name in signals.personal):
            return None
        personal = {name: fitted[name] for name in signals.personal}
        degrees = degrees_of(fitted[NEIGHBOURS], model.spectrum, len(dataset.items))
        signals = replace(signals, personal=personal, trend=trend, degrees=degrees)
    before = pipeline_before_holdout(dataset, model, trend, signals, served.reranker)
    return replace(before, serves=served.serves, fallback=served.fallback)


def _outcomes_of_block(
    values: ItemValues, places: int, pasts: Users, whole: Interactions, wanted: Sparse, validation: ListValidation
) -> ListOutcomes:
    """Returns what the users' lists brought. They are by value if the pipeline has such an order."""
    pipeline = validation.pipeline
    request = replace(validation.request, top_k=places, by_value=pipeline.by_value is not None)
    lists = pipeline.top_items(pasts, request, validation.rules)
    past_events = valued_events(pasts.history, pipeline.scorer.goal)
    all_events = valued_events(whole, pipeline.scorer.goal)

    def money_in(events: Interactions) -> Floats:
        return pair_sums(events, values_of(events), lists.rows, lists.items)

    def by_place(entries: Floats) -> Floats:
        table = np.zeros((len(pasts), places), entries.dtype)
        table[lists.rows, lists.ranks - 1] = entries
        return table

    hits = ItemSets.per_query(wanted).values(lists.rows, lists.items) > 0
    return ListOutcomes(
        scores=by_place(lists.scores.astype(np.float64)),
        expected=by_place(values.expected(past_events, lists.rows, lists.items)),
        hits=by_place(hits),
        brought=by_place(hits * (money_in(all_events) - money_in(past_events))),
        scales=values.user_scales(past_events),
    )


def _gain(new: Floats, old: Floats) -> float | None:
    """Returns by what share the new sum exceeds the old, which may be a loss. It is None if the old is 0."""
    old_sum = float(old.sum())
    return (float(new.sum()) - old_sum) / abs(old_sum) if old_sum else None


def _report(trade_off: TradeOff) -> None:
    chosen = f"Value: --rank-by value multiplies each score by the expected value to the power {trade_off.power:.2f}"
    if trade_off.value_gain is None or trade_off.hits_gain is None:
        log.info(f"{chosen}. Too few held-out users have a hit with a value to show what that gains.")
        return
    log.info(
        f"{chosen}. In the top {_TOP_K} of {trade_off.users:,} held-out users, that changes the value of the hits by "
        f"{trade_off.value_gain:+.1%}, and their number by {trade_off.hits_gain:+.1%}."
    )
