"""Rounded tables travel in few bits, and arrive as they were."""

import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sparkcf.backends.row_blocks import Parcel, Rows, pickled
from sparkcf.core.numerics.quantising import Packed, in_steps, rounded


def table(seed, shape=(2000, 2, 20)):
    rng = np.random.default_rng(seed)
    return (rng.normal(size=shape) * np.exp(rng.normal(0, 2, (shape[0], 1, 1)))).astype(np.float32)


@pytest.mark.parametrize(("bits", "error", "share"), [(8, 2**-7, 0.3), (16, 2**-15, 0.55)])
def test_a_rounded_table_is_near_and_small(bits, error, share):
    near = rounded(exact := table(0), bits)
    assert (np.abs(near - exact).max((1, 2)) <= 1.01 * error * np.abs(exact).max((1, 2))).all()
    for content in (pickled({"table": near}), pickle.dumps({"table": Rows.of(near)})):
        assert len(content) < share * exact.nbytes
    np.testing.assert_array_equal(pickle.loads(pickled({"table": near}))["table"], near)


@given(seed=st.integers(0, 99), odd=st.sampled_from([0.0, 0.1, 1e-44, 3e38, np.inf, np.nan]))
def test_packing_loses_nothing_of_any_row(seed, odd):
    mixed = in_steps(table(seed, (50, 2, 3)), 0.1)
    mixed[1::9, 0, 0] = odd
    packed = Packed.of(mixed)
    np.testing.assert_array_equal(packed.unpacked(), mixed)
    np.testing.assert_array_equal(Rows.of(mixed).dense(), mixed)
    assert len(packed.rest) < 10 and Packed.of(table(seed)) is None


def test_sums_in_steps_do_not_depend_on_their_order():
    parts = [in_steps(table(seed), 0.01) for seed in range(9)]
    np.testing.assert_array_equal(sum(parts), sum(parts[::-1]))
    assert np.abs(parts[0] - table(0)).max() <= 0.005


def test_a_parcel_of_small_steps_takes_a_few_bits_each_and_arrives_as_it_was():
    steps = np.random.default_rng(0).integers(-2, 3, (4000, 50)).astype(np.float32)
    content = pickle.dumps(Parcel({"table": steps}))
    assert len(content) < 0.5 * steps.size
    np.testing.assert_array_equal(pickle.loads(content)["table"], steps)
