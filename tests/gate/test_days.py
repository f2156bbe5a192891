"""A bad night is held back however long the log, and an honest one is not."""

from functools import cache
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from benchmarks.nights import CHANGES, night, objections
from benchmarks.protocol import figures, to_find
from sparkcf.core.clock import DAY
from sparkcf.core.setting_groups import DataSettings, GateSettings
from sparkcf.errors import InputError
from sparkcf.evaluation.in_process import Frames, fit_locally
from sparkcf.store.gate.checks import lacking
from sparkcf.store.gate.day_checks import against_past
from tests.gate.damages import DAMAGES, damaged
from tests.gate.nights import all_checks
from tests.support import QUICK, generated, local_lists, manifests, shop_log

FRAMES, TEST = shop_log(2500, 400, 40)
IDS = {"user_id": str, "item_id": str}
LOG = FRAMES.events.astype(IDS).reset_index(drop=True)
AGES = LOG["timestamp"].max() // DAY - LOG["timestamp"] // DAY


@cache
def served(days_ago=3):
    return night(LOG[days_ago <= AGES])


@given(st.lists(st.tuples(st.integers(0, 5), st.integers(0, 5), st.integers(0, 20)), min_size=1, max_size=40))
def test_the_profile_equals_counting_each_day(rows):
    log = pd.DataFrame(
        [*rows, *[(day % 2 + 8, day % 2 + 8, day) for day in range(21)] * 3], columns=["user_id", "item_id", "day"]
    )
    profile = night(log.assign(timestamp=(19_000 + log["day"]) * DAY))[1]
    pairs = log.drop_duplicates()
    pairs = pairs.assign(share=1 / pairs.groupby(["user_id", "day"])["day"].transform("size"))
    firsts = {key: pairs.groupby(list(key))["day"].transform("min") for key in (("user_id",), ("item_id",), tuple(IDS))}
    expected = {
        "users": pairs["share"],
        "pairs": pairs["share"] * 0 + 1,
        "returning_users": pairs["share"] * (firsts["user_id",] < pairs["day"]),
        "on_known_items": pairs["share"] * (firsts["item_id",] <= pairs["day"] - 7),
        "on_own_items": pairs["share"] * (firsts[tuple(IDS)] < pairs["day"]),
    }
    for name, values in expected.items():
        np.testing.assert_allclose(profile.counts[name], values.groupby(pairs["day"]).sum(), atol=1e-9)
    assert (profile.totals["events"], profile.totals["copies"]) == (len(pairs), len(log) - len(pairs))


@pytest.mark.parametrize(
    ("damage", "days", "share", "cause"),
    [
        ("rows lost", 21, 1, "it ends on"),
        ("rows lost", 60, 1, "it ends on"),
        ("rows lost", 400, 0.15, "have gone"),
        ("a new format of user id", 3, 1, "users who were seen before is 0"),
        ("a new format of item id", 3, 1, "item is over a week old is 0"),
        ("items shuffled", 10, 1, "have another user, item or time"),
        ("one item id", 3, 0.6, "one and the same item"),
        ("no user id", 3, 0.9, "have a user and an item"),
        ("purchases lost", 3, 1, 'users with "purchase" events is 0'),
        ("times of 0", 400, 1, "lost their times"),
        ("times in 2099", 400, 0.01, "in the future"),
    ],
)
def test_a_broken_export_is_held_back_with_its_cause(damage, days, share, cause):
    assert cause in "; ".join(objections(night(damaged(LOG, damage, days, share, 0)), served()))


@pytest.mark.parametrize("change", CHANGES)
def test_an_honest_change_passes(change):
    assert not objections(night(change(FRAMES.events.astype({"item_id": str}), np.random.default_rng(0))), served(1))


def test_a_rerun_a_sliding_window_late_rows_and_a_day_just_begun_pass():
    late = LOG[(AGES >= 3) & ((AGES > 6) | (LOG.index % 3 == 0))]
    begun = LOG[(AGES > 0) | (LOG["timestamp"] % DAY < 3000)]
    pairs = [(LOG, LOG), (LOG[AGES < 90], LOG[AGES.between(5, 94)]), (LOG, late), (begun, LOG[AGES > 0])]
    assert [objections(night(new), night(old)) for new, old in pairs] == [[]] * 4


def test_a_change_that_was_served_anyway_is_not_held_back_again():
    log = damaged(LOG, "purchases lost", 25, 1, 0)
    nights = [night(log[AGES[log.index] >= age]) for age in range(24, 4, -2)]
    assert objections(nights[0], served(25))
    assert [objections(new, old) for old, new in pairwise(nights)] == [[]] * 9


def new_season(items):
    """In the last 12 days, 70% of the rows are of so many new items."""
    rng = np.random.default_rng(0)
    is_new = (AGES < 12) & (rng.random(len(LOG)) < 0.7)
    new_items = "new-" + (LOG["item_id"].astype(int) % items).astype(str)
    return LOG.assign(item_id=LOG["item_id"].mask(is_new, new_items))[AGES < 120]


@pytest.mark.parametrize("items", [12, pytest.param(400, marks=pytest.mark.cluster)])
def test_a_season_that_was_served_by_hand_is_accepted_from_then_on(items):
    log = new_season(items)
    nights = [night(log[AGES[log.index] >= age]) for age in (12, 11, 10, 8, 5, 2, 0)]
    assert [bool(objections(new, old)) for old, new in pairwise(nights)] == [True] + [False] * 5


@pytest.mark.parametrize(
    ("damage", "cause"), [("purchases lost", "purchase"), ("a new format of user id", "seen before")]
)
def test_a_broken_export_is_held_back_just_after_a_season_was_accepted(damage, cause):
    log = new_season(400)
    before, after = (log[AGES[log.index] >= age] for age in (11, 8))
    assert cause in "; ".join(objections(night(damaged(after, damage, 3, 1, 0)), night(before)))


def test_a_log_that_is_loaded_twice_is_the_same_log_or_is_held_back_and_the_next_night_passes():
    once, twice = night(LOG), night(pd.concat([LOG, LOG]))
    assert np.array_equal(once[1].sketch, twice[1].sketch) and once[1].totals == twice[1].totals
    by_day = LOG.assign(timestamp=LOG["timestamp"] // DAY * DAY)
    once, twice = night(by_day), night(pd.concat([by_day, by_day]))
    assert "loaded twice" in objections(twice, once)[0] and not objections(once, twice)


def test_the_documented_settings_let_a_loss_through():
    half = night(LOG[::2]).days
    outcomes = [
        all(check.passed for check in against_past(half, served().days, GateSettings(**values)))
        for values in ({}, {"gate_shrink": 0.7}, {"gate_past": 0.7})
    ]
    assert outcomes == [False, True, True]


def test_events_that_are_lost_beside_whole_ratings_are_held_back():
    ratings = generated(300, 120, 25)[0].ratings
    old, new = (fit_locally("bias", Frames(ratings, events=each), epochs=1) for each in (LOG, LOG[::20]))
    assert any(check.passed is False and " events to " in check.finding for check in all_checks(old, new))


def test_a_check_that_the_served_version_passed_must_still_apply():
    check, passed = (
        lacking("gate_lead", "too few users"),
        {"gate": {"checks": [{"setting": "gate_lead", "passed": True}]}},
    )
    cases = (passed, GateSettings()), (passed, GateSettings(gate_lead=100)), ({"gate": None}, GateSettings())
    assert [check.strictly(*case).passed for case in cases] == [False, None, None]


def test_the_newest_rows_after_a_pause_are_the_newest():
    log = LOG[AGES < 40]
    log = pd.concat([log, log[:20].assign(timestamp=log["timestamp"].max() + 8 * DAY + np.arange(20))])
    with Frames(events=log).dataset(DataSettings()) as dataset:
        assert dataset.summary["untimed"] == 0 and dataset.clock.now > LOG["timestamp"].max() + 7 * DAY


@pytest.mark.cluster
def test_the_command_holds_a_stale_export_and_a_first_version_of_row_numbers(cli, tmp_path):
    def train(events, model):
        events.to_parquet(tmp_path / "log", index=False)
        return cli.run("train", "trending", "--events", tmp_path / "log", *QUICK, "--output", tmp_path / model)

    assert train(LOG[AGES < 100], "model").status == 0
    (tmp_path / "model/versions" / manifests(tmp_path / "model")[0]["version"]).chmod(0o750)
    stale = train(LOG[AGES.between(21, 99)], "model")
    assert stale.status == 3 and "it ends on" in stale.err
    assert {version.stat().st_mode & 0o777 for version in tmp_path.glob("model/versions/*")} == {0o750}
    first = train(LOG[:3000].assign(user_id=range(3000)), "first")
    assert first.status == 3 and "row numbers" in first.err
    assert not list(tmp_path.glob("first/serving/*"))


@cache
def trained(days_ago):
    return fit_locally("spectral", Frames(events=LOG[days_ago <= AGES]))


def ndcg(model):
    return figures(local_lists(model), to_find(LOG, TEST.astype(IDS)))["nDCG@10"]


def assert_is_held_or_harmless(damage, days, share, seed, days_ago):
    log, before = damaged(LOG, damage, days, share, seed), trained(days_ago)
    try:
        if objections(night(log), served(days_ago)):
            return
    except InputError:
        return
    model = fit_locally("spectral", Frames(events=log))
    assert any(check.passed is False for check in all_checks(before, model)) or ndcg(model) >= 0.9 * ndcg(trained(0))


HOW_MUCH = {"days": st.sampled_from([1, 3, 10, 60, 400]), "share": st.floats(0.01, 1), "seed": st.integers(0, 99)}


@pytest.mark.cluster
@pytest.mark.parametrize("damage", DAMAGES)
@settings(max_examples=4, phases=[Phase.generate])
@given(days_ago=st.sampled_from([1, 3]), **HOW_MUCH)
def test_every_kind_of_damage_is_held_back_or_harmless(damage, days, share, seed, days_ago):
    assert_is_held_or_harmless(damage, days, share, seed, days_ago)
