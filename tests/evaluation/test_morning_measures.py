"""The morning report's figures, against lists that are judged with pandas."""

from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest

from sparkcf.backends.local import LocalBackend
from sparkcf.dataset.shop_features.feature import ITEM, Feature
from sparkcf.dataset.shop_features.rows import rows_of_shard
from sparkcf.evaluation.in_process import Frames, feature_tables, fit_locally
from sparkcf.evaluation.morning import measures
from sparkcf.evaluation.morning.features import SampledFeatures
from sparkcf.evaluation.morning.measures import Sample, measured
from sparkcf.evaluation.reports.nights import in_words
from sparkcf.ranking.shop_features.columns import ShopFeatures
from sparkcf.store.nights import Night
from tests.ranking.test_shop_features import trained as trained_with_offers
from tests.support import local_lists, shop_log, sittings

PAIR = ["user_id", "item_id"]
UNMEASURED = Night("new", "2027-01-01T00:00:00+00:00", False, "old")


@cache
def events():
    frames, later = shop_log(users=200, items=80, per_user=20)
    return frames.events, later


@cache
def ratings():
    table, _ = sittings()
    is_later = table["timestamp"] > table["timestamp"].quantile(0.9)
    return table[~is_later & (table["user_id"] > 20)], table[is_later]  # some of the later users are newcomers


def trained(rows, name=None, **settings):
    frames = Frames(rows) if "rating" in rows else Frames(events=rows)
    model = fit_locally(name or "spectral", frames, ranker="exposure", epochs=1, exposure_rounds=1, **settings)
    manifest = {"model": name or "spectral", "task": model.pipeline.scorer.task.name, "data": model.summary}
    return model, Sample(model.pipeline, {**manifest, "settings": settings}, model.users[:-1])


def night_of(before, after, name="trending", **settings):
    (_, previous), (_, new) = (trained(rows, name, **settings) for rows in (before, after))
    return measured(UNMEASURED, previous, new, len(new.users))


def ndcg(lists, wanted):
    wanted = wanted[PAIR].astype(str).drop_duplicates()
    hits = lists.merge(wanted)
    gains = (1 / np.log2(hits["rank"] + 1)).groupby(hits["user_id"]).sum()
    ideals = wanted.groupby("user_id").size().map(lambda count: (1 / np.log2(np.arange(min(count, 10)) + 2)).sum())
    return pytest.approx((gains / ideals).fillna(0).mean())


@pytest.mark.parametrize(
    ("settings", "baseline"), [({}, "trending"), ({"repeats": True}, "buy-again"), ({"goal": "purchase"}, "trending")]
)
def test_the_figures_are_those_of_the_old_lists_on_the_new_events(settings, baseline):
    past, later = events()
    old, previous = trained(past, **settings)
    tonight, new = trained(pd.concat([past, later]), **settings)
    night = measured(UNMEASURED, previous, new, len(new.users))

    repeats = "repeats" in settings
    wanted = later[later["user_id"].isin(past["user_id"])]
    if "goal" in settings:
        wanted = wanted[wanted["event"] == "purchase"]
    if not repeats:
        wanted = wanted[~pd.MultiIndex.from_frame(wanted[PAIR]).isin(pd.MultiIndex.from_frame(past[PAIR]))]
    old_lists = local_lists(old, include_seen=repeats)
    simple_lists = local_lists(trained(past, baseline, **settings)[0], rank_by=baseline, include_seen=repeats)
    assert night.ranked_users == wanted["user_id"].nunique()
    assert night.ndcg_at_10 == ndcg(old_lists, wanted)
    assert (night.baseline, night.baseline_ndcg_at_10) == (baseline, ndcg(simple_lists, wanted))
    assert night.lead_low < night.ndcg_at_10 - night.baseline_ndcg_at_10 < night.lead_high

    new_lists = local_lists(tonight, include_seen=repeats)
    new_lists = new_lists[new_lists["user_id"].isin(old_lists["user_id"])]
    assert night.changed == pytest.approx(1 - len(new_lists.merge(old_lists, on=PAIR)) / len(new_lists))


def test_on_ratings_the_good_ones_are_to_be_found_by_newcomers_too():
    past, later = ratings()
    old, previous = trained(past, "popularity")
    _, new = trained(pd.concat([past, later]), "popularity")
    night = measured(UNMEASURED, previous, new, len(new.users))
    good = later[later["rating"] >= 4]
    of_a_stranger = local_lists(old, users=old.users[-1:], rank_by="popularity")
    strangers = [of_a_stranger.assign(user_id=str(user)) for user in set(good["user_id"]) - set(past["user_id"])]
    assert strangers and night.ranked_users == good["user_id"].nunique()
    assert night.ndcg_at_10 == ndcg(pd.concat([local_lists(old, rank_by="popularity"), *strangers]), good)
    assert (night.baseline, night.baseline_ndcg_at_10) == ("popularity", night.ndcg_at_10)


def test_a_row_from_next_month_and_a_sliding_window_change_no_figure():
    past, later = events()
    newcomer = past.tail(1).assign(user_id=10**6, timestamp=later["timestamp"].max() + 30 * 86_400)
    plain = night_of(past, pd.concat([past, later]), "popularity")
    window = pd.concat([past[past["timestamp"] > past["timestamp"].median()], later])
    assert night_of(past, window, "popularity").ndcg_at_10 == pytest.approx(plain.ndcg_at_10)
    with_stray = night_of(pd.concat([past, newcomer]), pd.concat([past, later, newcomer]), "popularity")
    assert (with_stray.ranked_users, with_stray.first_row) == (plain.ranked_users, plain.first_row)


def test_the_same_rows_again_are_not_new_and_change_no_list():
    past, _ = events()
    assert night_of(past, past, repeats=True) == replace(UNMEASURED, changed=0.0, not_measured="there are no new rows")


@pytest.mark.parametrize(
    ("change", "reason", "is_compared"),
    [
        (lambda rows: rows.drop(columns="timestamp"), "no dates", True),
        (lambda rows: rows.assign(user_id=rows["user_id"] + 10**6), "share no user", False),
        (lambda rows: rows.assign(item_id=rows["item_id"] + 10**6), "share no item", False),
        (lambda rows: rows.assign(rating=2 * rows["rating"]), "another scale", True),
        (lambda rows: rows.drop(columns="rating"), "the other from events", True),
    ],
)
def test_a_night_that_cannot_be_measured_says_why(change, reason, is_compared):
    past, later = ratings()
    night = night_of(past, change(pd.concat([past, later])), "popularity")
    assert reason in night.not_measured and night.ndcg_at_10 is None
    assert (night.changed is not None) == is_compared


def test_it_names_the_features_that_have_no_times_or_are_missing():
    past, later = events()
    stock = pd.DataFrame({"item_id": range(80), "stock": 1.0})
    (_, previous), (_, new) = trained(past), trained(pd.concat([past, later]))
    learnt = ShopFeatures([Feature(ITEM, "stock", centre=0.0, spread=1.0, changes=False)])
    signals = replace(
        trained_with_offers("offers").pipeline.signals, shop_features=learnt
    )  # only its features are read
    previous = replace(previous, pipeline=replace(previous.pipeline, signals=signals))

    def night_with(table):
        tables, schemas = feature_tables([table])
        features = SampledFeatures.of(LocalBackend().shard(tables, 2).map(rows_of_shard, schemas), new.users)
        return measured(UNMEASURED, replace(previous, features=features), replace(new, features=features), 10)

    assert "tonight's values stood in for item feature stock" in in_words(night_with(stock))
    timed = night_with(stock.assign(timestamp=past["timestamp"].min()))
    assert timed.ndcg_at_10 and timed.untimed_features is None
    assert "lacks the item feature stock" in night_with(stock.rename(columns={"stock": "price"})).not_measured


def test_only_newcomers_events_leave_nothing_to_find():
    past, later = events()
    night = night_of(past, pd.concat([past, later.head(20).assign(user_id=10**6)]))
    assert "nothing for its lists to find" in night.not_measured


@pytest.mark.parametrize(("budget", "value", "users"), [("JUDGED_USERS", 7, 7), ("_JUDGED_ROWS", (1, 1), 1)])
def test_the_judged_users_are_bounded(budget, value, users, monkeypatch):
    monkeypatch.setattr(measures, budget, value)
    past, later = events()
    assert night_of(past, pd.concat([past, later])).ranked_users == users
