"""What a time column is taken for, and which rows stand for the future."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sparkcf.core.clock import Clock, TimeSketch
from sparkcf.core.holdout import Holdout, to_find
from sparkcf.core.interactions import Interactions

YEAR = 1.7e9 + np.linspace(0, 3e7, 20_000)
EVENTS = st.lists(st.tuples(st.integers(0, 4), st.integers(0, 5), st.integers(0, 3)), min_size=1, max_size=40)
HASHES = np.arange(1, 7, dtype=np.uint64) * np.uint64(0x1234567890ABCDEF)


def clock_of(times):
    return Clock.of(TimeSketch.of(np.asarray(times, float), np.ones(len(times))), None)


def history_of(events):
    users, items, times = np.array(events).T
    return Interactions.ordered(users, items, (5, 6), {"ratings": np.full(len(users), np.nan), "times": times * 1.0})


def test_a_few_dates_far_from_the_others_do_not_move_now():
    clean, soiled = clock_of(YEAR), clock_of(np.r_[YEAR, [0] * 60, [4e9] * 60])
    assert soiled.now == pytest.approx(clean.now, abs=1e5) and soiled.span == pytest.approx(clean.span, rel=0.01)
    assert np.isnan(soiled.without_strays(np.array([0, 4e9]))).all()
    assert not np.isnan(soiled.without_strays(YEAR)).any()


def test_small_numbers_give_only_an_order_and_a_constant_gives_nothing():
    assert [(each.ordered, each.dated) for each in map(clock_of, (YEAR, range(500), [1.7e9] * 500, []))] == [
        (True, True),
        (True, False),
        (False, False),
        (False, False),
    ]


def test_merged_sketches_keep_the_quantiles():
    times = np.random.default_rng(0).lognormal(size=30_000)
    merged = TimeSketch.of(times[:9000], np.ones(9000)).merged(TimeSketch.of(times[9000:], np.ones(21_000)))
    assert len(merged.times) <= 4096
    assert [np.mean(times <= merged.quantile(share)) for share in (0.1, 0.99)] == pytest.approx([0.1, 0.99], abs=1e-3)


@given(EVENTS, st.randoms())
def test_the_order_of_the_rows_changes_no_history(events, random):
    first, second = history_of(events), history_of(random.sample(events, len(events)))
    assert np.array_equal(first.keys, second.keys) and np.array_equal(first.times, second.times)
    assert first.distinct().keys.tolist() == sorted({user * 6 + item for user, item, _ in events})


@given(EVENTS, st.booleans())
def test_the_last_basket_is_held_out_whole_and_what_is_to_find_is_new_unless_repeats(events, repeats):
    history = history_of(events)
    held = Holdout("last").rows(history, HASHES[:5], HASHES)
    times = {user: {time for other, _, time in events if other == user} for user, _, _ in events}
    future = {(user, item) for user, item, time in events if time == max(times[user]) > min(times[user])}
    past = {(user, item) for user, item, time in events if not time == max(times[user]) > min(times[user])}
    wanted = to_find(history, held, np.ones(len(held), bool), repeats)
    assert set(zip(*wanted.nonzero())) == (future if repeats else future - past)


def test_weights_may_be_continued_only_if_they_never_saw_the_new_holdout():
    earlier, later = Holdout("period", since=10), Holdout("period", since=20)
    assert earlier.covers(later) and not later.covers(earlier) and not Holdout().covers(later)
    assert Holdout("random").covers(Holdout("random", user_share=0.5))
    assert not Holdout("random", user_share=0.5).covers(Holdout("random"))
