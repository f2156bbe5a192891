"""The interval between the arms of an experiment."""

import numpy as np
import pytest
from scipy import stats

from sparkcf.evaluation.intervals import unpaired_interval
from sparkcf.evaluation.metrics import USER_GROUPS, sums_by


def arm(rng, values):
    return sums_by(rng.integers(0, USER_GROUPS, len(values)), USER_GROUPS, values)


def test_the_interval_is_welchs_on_the_users_own_values():
    rng = np.random.default_rng(0)
    large, small = rng.beta(1, 4, 9000), rng.beta(1, 3.5, 1000)
    found = unpaired_interval(arm(rng, large), arm(rng, small))
    margin = 1.96 * np.hypot(stats.sem(large), stats.sem(small))
    assert found["difference"] == pytest.approx(large.mean() - small.mean())
    assert [found["difference"] - found["low"], found["high"] - found["difference"]] == pytest.approx([margin] * 2, 0.1)


@pytest.mark.parametrize("small", [15, 100])
def test_equal_arms_with_rare_hits_are_told_apart_at_most_one_time_in_twenty(small):
    rng = np.random.default_rng(0)
    gaps = [unpaired_interval(*(arm(rng, rng.random(size) < 0.04) for size in (900, small))) for _ in range(400)]
    assert np.mean([not gap["low"] <= 0 <= gap["high"] for gap in gaps]) <= 0.05
