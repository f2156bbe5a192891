import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from sparkcf.core.interactions import Interactions
from sparkcf.core.numerics.sorting import order_by_time, stable_argsort


@given(keys=st.lists(st.sampled_from([0, 1, 7, 2**58, 2**62])))
def test_the_order_is_numpys_stable_one(keys):
    keys = np.array(keys, np.int64)
    np.testing.assert_array_equal(stable_argsort(keys), np.argsort(keys, kind="stable"))


@given(seed=st.integers(0, 999), count=st.sampled_from([0, 1, 20, 200]))
def test_entries_are_sorted_by_their_pair_and_then_their_values(seed, count):
    rng = np.random.default_rng(seed)
    rows, items = rng.integers(0, 3, (2, count))
    ratings, times = rng.choice([1, 2, np.nan], (2, count))
    found = Interactions.ordered(rows, items, (3, 3), {"times": times, "ratings": ratings})
    order = np.lexsort((times, ratings, items, rows))
    np.testing.assert_equal(
        (found.rows, found.items, found.ratings, found.times), (rows[order], items[order], ratings[order], times[order])
    )


@given(
    st.lists(st.tuples(st.integers(0, 3), st.sampled_from([-np.inf, -5, 0, 1, 1.7e9, np.inf]))),
    st.sampled_from([1, 0.5, 1e6]),
)
def test_the_order_by_time_is_that_of_lexsort(entries, unit):
    rows, times = np.array(entries, float).reshape(-1, 2).T
    np.testing.assert_array_equal(order_by_time(rows.astype(int), unit * times), np.lexsort((times, rows)))
