"""Ranking by value, with no Spark."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.sparse as sp
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from sparkcf.core.holdout import Holdout
from sparkcf.core.rank_by import RankBy
from sparkcf.core.setting_groups import DataSettings
from sparkcf.errors import InputError
from sparkcf.evaluation.in_process import Frames, fit_locally
from sparkcf.io.cells import parse_numbers
from sparkcf.ranking.reasons import reasons
from sparkcf.ranking.request import Request
from sparkcf.ranking.rules.rules import Caps, ItemSets, Rules
from sparkcf.ranking.training.warm_start import PipelineStart
from sparkcf.ranking.value import order
from sparkcf.ranking.value.item_values import valued_events
from sparkcf.ranking.value.power import ListOutcomes, fit_power
from sparkcf.ranking.value.value_fitting import fit_item_values
from sparkcf.store.formats import codec
from tests.support import local_lists, shop_log

QUICK = {"epochs": 2, "exposure_rounds": 1, "rank": 8}


def priced(events):
    return events.assign(value=2.0 ** (events["item_id"].astype(int) % 5))


@pytest.fixture(scope="module")
def shop():
    frames, test = shop_log()
    return replace(frames, events=priced(frames.events)), priced(test)


@pytest.fixture(scope="module")
def model(shop):
    return fit_locally("spectral", shop[0], **QUICK)


def item_values(rows, **data_settings):
    """By item, from rows of user, item, value and perhaps kind."""
    events = pd.DataFrame(rows, columns=["user_id", "item_id", "value", "event"][: len(rows[0])])
    with Frames(events=events).dataset(DataSettings(validation=0, **data_settings)) as dataset:
        return pd.Series(fit_item_values(dataset, Holdout()).means, dataset.items.ids)


def basket_of_everyone(**prices):
    return [(f"u{user}", item, float(price)) for user in range(40) for item, price in prices.items()]


def test_an_item_that_only_wholesalers_buy_is_not_taken_for_a_dear_one():
    crates = [(f"w{user}", item, 200.0) for user in range(10) for item in ["cheap", "bulk"] * 20]
    values = item_values(basket_of_everyone(cheap=2, dear=8) * 20 + crates)
    assert values["bulk"] < values["dear"] / 1.5  # though its plain mean is 25 times as large
    assert values["cheap"] < values["dear"] / 3  # though its plain mean is 5 times as large


def test_one_mistyped_value_leaves_the_items_in_their_order():
    values = item_values([*basket_of_everyone(a=1, b=2, c=4), ("u0", "a", 1e12)])
    assert values["a"] < values["b"] < values["c"]


def test_blanks_and_prices_on_views_count_for_nothing():
    bought = [(*row, "purchase") for row in basket_of_everyone(a=1, b=4)]
    noise = [(user, "a", value, kind) for user, *_ in bought for value, kind in [(99.0, "view"), (np.nan, "purchase")]]
    assert item_values(bought + noise, goal="purchase").to_dict() == item_values(bought, goal="purchase").to_dict()


@seed(0)
@settings(max_examples=15, deadline=None)
@given(st.lists(st.integers(-50, 500), min_size=12, max_size=12).filter(any), st.sampled_from([0.01, 7, 1e6]))
def test_the_currency_changes_no_items_value(money, rate):
    rows = [(f"u{place % 3}", f"i{place % 4}", float(value)) for place, value in enumerate(money)]
    converted = [(user, item, value * rate) for user, item, value in rows]
    np.testing.assert_allclose(item_values(converted), item_values(rows), atol=1e-4, equal_nan=False)


@pytest.mark.parametrize("power", [0, 0.4, 1])
def test_the_power_is_the_one_that_made_the_money_despite_a_huge_order(power):
    rng = np.random.default_rng(0)
    scores, expected = rng.lognormal(size=(2, 2000, 50))
    hits = rng.random(scores.shape) < 0.02 * scores
    brought = hits * expected**power * rng.lognormal(0, 0.5, scores.shape)
    brought[0, np.argmin(expected[0])] = 1e9
    assert fit_power(ListOutcomes(scores, expected, hits, brought, np.ones(2000))) == pytest.approx(power, abs=0.1)


def test_lists_by_value_earn_more_and_the_default_lists_ignore_values(shop, model):
    frames, test = shop
    spend = test.astype({"user_id": str, "item_id": str})[["user_id", "item_id", "value"]]
    plain = local_lists(model)
    assert local_lists(model, by_value=True).merge(spend)["value"].sum() > 1.2 * plain.merge(spend)["value"].sum()
    trade_off = model.pipeline.by_value.trade_off
    assert trade_off.value_gain > 0.2 and trade_off.hits_gain < 0

    without = fit_locally("spectral", replace(frames, events=frames.events.drop(columns="value")), **QUICK)
    assert without.pipeline.by_value is None
    pd.testing.assert_frame_equal(local_lists(without), plain)


@pytest.mark.parametrize("rank_by", [RankBy.RELEVANCE, RankBy.EXPOSURE, RankBy.BUY_AGAIN, RankBy.RATING])
def test_a_list_equals_sorting_every_admitted_item_by_its_weighed_score(model, rank_by):
    """The last user is blank, and gets the fallback order."""
    pipeline = model.pipeline
    users = model.users[np.r_[:20, len(model.users) - 1]]
    count = len(pipeline.scorer.catalogue)
    boosts = ItemSets(sp.csr_matrix(3.0 * (np.arange(count) % 7 == 0)), np.zeros(len(users), int))
    rules = Rules(eligible=np.arange(count) % 3 > 0, boosts=(boosts,))
    request = Request(count, rank_by, 0.5, include_seen=True)
    whole = pipeline.top_items(users, request, rules)

    values = pipeline.by_value.values
    expected = values.expected(valued_events(users.history, pipeline.scorer.goal), whole.rows, whole.items)
    weighed = whole.scores * expected**pipeline.by_value.trade_off.power
    best = pd.Series(weighed).groupby(whole.rows).nlargest(10)
    lists = pipeline.top_items(users, replace(request, top_k=10, by_value=True), rules)
    np.testing.assert_allclose(lists.scores, best, rtol=1e-5)


def test_what_a_user_paid_for_an_item_moves_its_value_for_that_user_alone(model):
    values = model.pipeline.by_value.values
    events = valued_events(model.users[:2].history, model.pipeline.scorer.goal)
    item = np.setdiff1d(events[:1].items, events[1:].items)[0]
    rows, items = np.arange(2), np.full(2, item)
    before = values.expected(events, rows, items)
    after = values.expected(replace(events, values=events.values * np.where(events.items == item, 3, 1)), rows, items)
    assert after[0] > 1.5 * before[0]
    assert after[1] == before[1] == values.means[item]


def test_a_long_list_starts_with_the_short_one_and_its_scores_never_rise(model, monkeypatch):
    monkeypatch.setattr(order, "REORDERED_ITEMS", 30)
    long = local_lists(model, 60, model.users[:30], by_value=True)
    short = local_lists(model, 10, model.users[:30], by_value=True)
    pd.testing.assert_frame_equal(long.query("rank <= 10").reset_index(drop=True), short)
    assert long.groupby("user_id")["score"].is_monotonic_decreasing.all()


def test_caps_pins_and_reasons_hold_by_value(model):
    pipeline = model.pipeline
    users = model.users[:30]
    count = len(pipeline.scorer.catalogue)
    groups = sp.csr_matrix(np.eye(5, dtype=np.int16)[np.arange(count) % 5])
    pins = ItemSets(sp.csr_matrix(2.0 * (np.arange(count) == 17)), np.zeros(len(users), int))
    rules = Rules(caps=Caps(groups, np.full(5, 2)), pins=(pins,))
    request = Request(10, RankBy.RELEVANCE, 0.5, include_seen=True, by_value=True)
    lists = pipeline.top_items(users, request, rules)
    assert (lists.items[lists.ranks == 2] == 17).all()
    assert (np.bincount(lists.rows * 5 + lists.items % 5) == 2).all()
    because = reasons(pipeline, users, lists, request, rules)
    is_named = because >= 0
    assert is_named.mean() > 0.5
    assert np.isin(lists.rows[is_named] * count + because[is_named], users.history.keys).all()


def test_items_that_lose_money_leave_the_lists(shop):
    frames, _ = shop
    margins = np.where(frames.events["item_id"] % 2, 5.0, -1.0)
    model = fit_locally("trending", replace(frames, events=frames.events.assign(value=margins)))
    lists = local_lists(model, rank_by=RankBy.TRENDING, by_value=True)
    assert (lists["item_id"].astype(int) % 2).mean() > 0.95


def test_values_that_are_all_alike_change_no_list(shop):
    frames, _ = shop
    model = fit_locally("trending", replace(frames, events=frames.events.assign(value=3.0)))
    by_value = local_lists(model, rank_by=RankBy.TRENDING, by_value=True)
    pd.testing.assert_frame_equal(by_value, local_lists(model, rank_by=RankBy.TRENDING), rtol=1e-5)


def test_with_nothing_held_out_the_power_is_a_half(shop):
    trade_off = fit_locally("trending", shop[0], validation=0).pipeline.by_value.trade_off
    assert (trade_off.power, trade_off.users) == (0.5, 0)


def test_a_warm_night_keeps_the_stored_power(shop, model, caplog):
    caplog.set_level("INFO", "sparkcf")
    served = codec.loads(codec.dumps(model.pipeline))
    trade_off = served.by_value.trade_off._replace(power=0.37)
    served = replace(served, by_value=replace(served.by_value, trade_off=trade_off))
    warm = PipelineStart(**vars(model.fit.warm), pipeline=served, findings=model.ranker)
    tonight = fit_locally("spectral", shop[0], warm, **QUICK).pipeline.by_value
    assert tonight.trade_off == trade_off
    assert "served version's power of 0.37" in caplog.text and "value of the hits" not in caplog.text
    np.testing.assert_array_equal(tonight.values.means, served.by_value.values.means)


def test_a_goal_whose_events_have_no_value_is_refused(shop):
    frames, _ = shop
    events = frames.events.assign(value=frames.events["value"].where(frames.events["event"] != "purchase"))
    with pytest.raises(InputError, match="in every event that reaches the goal"):
        fit_locally("trending", replace(frames, events=events), goal="purchase")


def test_money_is_read_as_people_write_it():
    written = {"$1,234.50": 1234.5, "12,50 €": 12.5, "EUR 3": 3, "USD4.25": 4.25, "CHF 5.-": 5, "6.-": 6, "£.50": 0.5}
    losses = ["-$7.00", "$-7", "(7.00)", "($7.00)", "$(7.00)", "$ (7.00)", "(7,00 €)", "7.00-", "\u22127 kr", "- $7"]
    written |= dict.fromkeys(losses, -7) | {"": np.nan, "N/A": np.nan, "1e3": 1000, "1e-2": 0.01}
    parsed = parse_numbers(pa.chunked_array([list(written)]), "here", ",", is_money=True)
    np.testing.assert_array_equal(parsed, list(written.values()))
    for unreadable in ("free", "12%", "3-5", "5 kg", "#DIV/0!", "$"):
        with pytest.raises(InputError, match="not a number"):
            parse_numbers(pa.chunked_array([[unreadable]]), "here", is_money=True)
