"""How a log is understood."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from sparkcf.core.setting_groups import DataSettings
from sparkcf.errors import InputError
from sparkcf.evaluation.in_process import Frames
from tests.support import generated, shop_log

EVENTS = shop_log(200, 60, 20)[0].events.drop_duplicates()
RATINGS = generated(60, 30, 10)[0].ratings


def understood(frames, **settings):
    with frames.dataset(DataSettings(**settings)) as dataset:
        return dataset


def test_returns_are_left_out_whatever_their_share_and_kinds_ignore_letter_case():
    returns = pd.concat([EVENTS.assign(quantity=-1), EVENTS.assign(quantity=-2, item_id=999)]).assign(event="purchase")
    shouted = EVENTS.assign(event=EVENTS["event"].mask(EVENTS.index % 2 == 0, " " + EVENTS["event"].str.upper()))
    summary = understood(Frames(events=pd.concat([shouted, returns])), goal="Purchase").summary
    assert (summary["events"]["events"], summary["events"]["returns"]) == (len(EVENTS), len(returns))
    assert summary["events"]["kinds"] == EVENTS["event"].value_counts().to_dict()
    assert summary["items"] == EVENTS["item_id"].nunique()


def test_a_bot_is_capped_and_moves_neither_now_nor_the_holdout():
    moments = EVENTS["timestamp"].max() - np.arange(50_000) / 14
    bot = pd.DataFrame({"user_id": -1, "item_id": np.arange(50_000) % 60, "timestamp": moments, "event": "view"})
    clean, crawled = (understood(Frames(events=each)) for each in (EVENTS, pd.concat([EVENTS, bot])))
    assert crawled.summary["events"]["capped_users"] == 1 and crawled.summary["events"]["capped_events"] > 39_000
    assert crawled.clock.span == pytest.approx(clean.clock.span, rel=0.01)
    assert crawled.holdout.rule == "period" and crawled.holdout.users > 0.8 * clean.holdout.users


def test_stray_dates_are_counted():
    times = EVENTS["timestamp"].mask(np.arange(len(EVENTS)) < 4, 4_102_444_800 + EVENTS.index)
    assert understood(Frames(events=EVENTS.assign(timestamp=times))).summary["untimed"] == 4


@pytest.mark.parametrize(
    ("times", "rule"),
    [(EVENTS["timestamp"], "period"), (EVENTS.groupby("user_id").cumcount(), "last"), (1.7e9, "random")],
)
def test_the_holdout_follows_what_the_times_can_tell(times, rule):
    assert understood(Frames(events=EVENTS.assign(timestamp=times))).holdout.rule == rule


def test_a_shard_whose_dates_are_ambiguous_follows_the_others():
    events = pd.DataFrame({"user_id": range(12), "item_id": 1, "timestamp": pd.date_range("2024-03-02", periods=12)})
    plain, day_first = (
        understood(Frames(events=events.assign(timestamp=events["timestamp"].dt.strftime(form))), shards=8)
        for form in ("%F", "%d/%m/%Y")
    )
    assert day_first.clock == replace(plain.clock, day_first=True)


@pytest.mark.parametrize(
    ("columns", "settings", "cause"),
    [
        ({}, {"goal": "purchse"}, 'Did you mean "purchase"'),
        ({"quantity": "many"}, {}, '"many", which is not a number'),
        ({"timestamp": "yesterday"}, {}, '"yesterday", which is no time'),
        ({"timestamp": "03/04/2024"}, {}, "events.day_first"),
        ({"timestamp": 1.7e9}, {"holdout": "period"}, "no usable time column"),
        ({"quantity": -1, "event": "purchase"}, {}, "has no events"),
        ({"timestamp": 4e9 + EVENTS.index}, {}, "lie in the future"),
        ({}, {"kinds": {"purchse": 2}}, 'Did you mean "purchase"'),
        ({}, {"kinds": {"purchase": 0}, "goal": "purchase"}, "counts as no interest"),
        ({"item_id": "A7"}, {}, 'the item "A7" has'),
        ({"user_id": np.where(EVENTS.index % 10, 777, EVENTS["user_id"])}, {}, "missing_ids=777"),
        ({"user_id": np.where(EVENTS.index % 20, EVENTS["user_id"], "Guest")}, {}, "missing_ids=Guest"),
        ({"event": np.arange(len(EVENTS)).astype(str)}, {}, "too many for kinds"),
        ({"item_id": None}, {}, "lack an item"),
    ],
)
def test_a_bad_log_is_refused_with_its_cause(columns, settings, cause):
    events = EVENTS.astype({"item_id": str}).assign(**columns)
    with pytest.raises(InputError, match=cause):
        understood(Frames(events=events.fillna("")), **settings)


@pytest.mark.parametrize(("time", "cause"), [("yesterday", "which is no time"), ("03/04/2024", "ratings.day_first")])
def test_an_unreadable_time_in_ratings_is_refused(time, cause):
    with pytest.raises(InputError, match=cause):
        understood(Frames(RATINGS.assign(timestamp=time)))


def test_ratings_with_a_constant_time_train_as_with_none():
    assert understood(Frames(RATINGS.assign(timestamp=1.7e9))).holdout == understood(Frames(RATINGS)).holdout


def test_events_beside_ratings_count_towards_a_jobs_size(monkeypatch):
    monkeypatch.setattr("sparkcf.core.setting_groups._ROWS_WORTH_COMPILING", len(RATINGS) + len(EVENTS))
    both, alone = understood(Frames(RATINGS, events=EVENTS)), understood(Frames(events=EVENTS))
    assert (both.all_rows, both.compiles) == (len(RATINGS) + len(EVENTS), True)
    assert both.active_users == EVENTS["user_id"].nunique() > both.summary["raters"]
    assert (alone.all_rows, alone.compiles) == (len(EVENTS), False)


def test_one_valued_ratings_and_a_goal_with_no_events_name_the_flag():
    for frames, settings in ((Frames(RATINGS.assign(rating=1.0)), {}), (Frames(RATINGS), {"goal": "view"})):
        with pytest.raises(InputError, match="--events"):
            understood(frames, **settings)
