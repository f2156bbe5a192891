"""Tiny data with the budgets of a billion rows, which runs what a large job runs."""

from dataclasses import asdict, replace
from functools import cache

import numpy as np
import pytest

from sparkcf.core.budgets import Budgets, Sizes
from sparkcf.evaluation.in_process import Frames, fit_locally
from sparkcf.models.rbm.conditional import schedule
from sparkcf.store.formats import codec
from tests.models.test_conditional_rbm import NEXT_STEPS, WALKS
from tests.models.test_events import CAMPS, CAMPS_TEST
from tests.models.test_self_tuning import QUICK, low_rank
from tests.support import OF_A_BILLION_ROWS, generated, hits, local_lists, shop_log


def cold_and_warm(name, frames, **settings):
    cold = fit_locally(name, frames, budgets=OF_A_BILLION_ROWS, **settings)
    warm = fit_locally(name, frames, codec.loads(codec.dumps(cold.fit.warm)), budgets=OF_A_BILLION_ROWS, **settings)
    assert warm.fit.resumed
    return cold, warm


@cache
def ratings():
    return generated(600, 150)


def test_a_few_more_rows_move_no_budget_by_more_than_a_step():
    rows = np.geomspace(1e3, 1e10, 3000).astype(int).tolist()
    records = [asdict(Budgets.of(Sizes(each, each, each // 50, each // 100))) for each in rows]
    for name in records[0]:
        values = np.array([record[name] for record in records])
        whole_step = {"row_width": 8}.get(name, 1) if isinstance(records[0][name], int) else 0
        assert (np.abs(np.diff(values)) <= 0.15 * values.max() + whole_step).all(), name


@pytest.mark.parametrize(
    ("name", "settings"),
    [("spectral", {"rank": 8}), ("lcrbm", {"hidden": 16}), ("lcrbm", {"hidden": 16, "side": "item"})],
)
def test_on_ratings_the_error_is_about_that_of_its_own_budgets(name, settings):
    frames, test = ratings()
    usual = fit_locally(name, frames, **settings).errors(test)["rmse"]
    for model in cold_and_warm(name, frames, **settings):
        assert model.errors(test)["rmse"] < 1.02 * usual


@pytest.mark.parametrize(
    ("name", "frames", "test", "settings"),
    [
        ("spectral", CAMPS, CAMPS_TEST, {"rank": 4}),
        ("lcrbm", CAMPS, CAMPS_TEST, {"epochs": 4}),
        ("lcrbm", Frames(events=WALKS), NEXT_STEPS, {"hidden": 8}),
    ],
    ids=["spectral", "rbm-with-no-order", "conditional-rbm"],
)
def test_on_events_the_lists_find_about_as_much_as_with_its_own_budgets(name, frames, test, settings):
    usual = fit_locally(name, frames, ranker="exposure", **settings)
    wanted = hits(local_lists(usual, rank_by="rating"), test)
    for model in cold_and_warm(name, frames, ranker="exposure", **settings):
        assert hits(local_lists(model, rank_by="rating"), test) > 0.95 * wanted


def test_a_low_rank_is_found_early_and_a_warm_start_keeps_it():
    frames, test = low_rank(0.3)
    cold, warm = cold_and_warm("spectral", frames, **QUICK | {"rank": 12})
    assert len(cold.fit.history) < 25
    for model in (cold, warm):
        assert model.fit.predictor.item_vectors().shape[1] in (3, 4) and model.errors(test)["rmse"] < 0.33


def test_noisy_ratings_keep_every_factor_and_the_trace_norm():
    frames, test = low_rank(1.0, signal=0.05)
    auto = fit_locally("spectral", frames, budgets=OF_A_BILLION_ROWS, penalty="auto", **QUICK)
    trace = fit_locally("spectral", frames, budgets=OF_A_BILLION_ROWS, penalty="trace", **QUICK)
    assert auto.fit.findings["concavity"] == 0 and auto.fit.predictor.item_vectors().shape[1] == QUICK["rank"]
    assert auto.errors(test)["rmse"] == pytest.approx(trace.errors(test)["rmse"], abs=0.002)


@pytest.mark.parametrize("has_order", [True, False])
def test_the_conditional_rbm_goes_on_only_where_the_order_tells(has_order, monkeypatch):
    monkeypatch.setattr(schedule, "_MOST_ROUNDS", 10)
    budgets = replace(OF_A_BILLION_ROWS, rbm_cases_per_round=1)
    events = WALKS
    if not has_order:
        events = CAMPS.events.assign(timestamp=np.random.default_rng(0).permutation(len(CAMPS.events)))
    model = fit_locally("lcrbm", Frames(events=events), budgets=budgets, hidden=8, row_width=24, ranker="exposure")
    assert len(model.fit.history) == (10 if has_order else 3)


@pytest.mark.parametrize("replay", [0, 0.5])
def test_a_warm_night_catches_up_and_keeps_its_row_width(replay):
    frames = shop_log(300, 100)[0]
    earlier = replace(frames, events=frames.events.nsmallest(int(0.96 * len(frames.events)), "timestamp"))
    first = fit_locally("lcrbm", earlier, hidden=8, ranker="exposure")
    budgets = replace(OF_A_BILLION_ROWS, rbm_replay=replay)
    second = fit_locally("lcrbm", frames, first.fit.warm, budgets=budgets, hidden=8, ranker="exposure")
    assert second.fit.resumed and len(second.fit.history) == (2 if replay else 1)
    assert second.fit.predictor.table.shape[1] == first.fit.predictor.table.shape[1] != OF_A_BILLION_ROWS.row_width
