"""A tiny RBM against sums over all of its states."""

from itertools import product

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.special import logsumexp, softmax

from sparkcf.core.numerics.compiled import compiling
from sparkcf.core.scale import Scale
from sparkcf.evaluation.in_process import fit_locally
from sparkcf.features.encoding import CHOICE, PRESENT, SWITCH
from sparkcf.models.rbm import user_weights
from sparkcf.models.rbm.cases import Cases
from sparkcf.models.rbm.divergence import Batch, Step, compiled_update, update
from sparkcf.models.rbm.machine import Architecture, Weights, hidden_drive, rating_distribution
from sparkcf.models.rbm.parameter_server import ParameterServer
from sparkcf.models.rbm.settings import RbmSettings
from sparkcf.models.rbm.units import LabelUnits, level_basis
from tests.support import two_camps

LEVELS, HIDDEN = np.array([1.0, 2.0, 3.0]), 3
RNG = np.random.default_rng(0)
UNITS = LabelUnits.of(np.array([PRESENT, CHOICE, CHOICE, PRESENT, SWITCH]), np.array([10, 3, 7, 10, 4]))
LOGITS = RNG.normal(0, 0.5, (3, 3)).astype(np.float32)
MACHINE = Architecture(Scale.of(1, 3, 2, 1, LEVELS), level_basis(LEVELS), UNITS, np.zeros(3), LOGITS)
WEIGHTS = Weights(*(RNG.normal(0, 0.8, shape).astype(np.float32) for shape in ((3, 3, HIDDEN), (3, HIDDEN), HIDDEN)))
OFFSETS = np.array([0.3, -0.2, 0.1], np.float32)
# The case rated columns 0 and 1 at levels 2 and 0, is in the first category, and has the flag.
RATED, LABELS = {0: 2, 1: 0}, np.array([1, 0, 1])
ENCODED = np.array([[1, 1, 0, 1, 1]], np.float32)


def log_weight(weights, rated, labels):
    """log of the sum over hidden states of exp(-energy)."""
    states = np.array(list(product([-0.5, 0.5], repeat=HIDDEN)))
    field = weights.hidden + (labels - UNITS.rate) @ weights.label
    field = field + sum(MACHINE.basis[level] @ weights.rating[column] for column, level in rated.items())
    bias = sum(MACHINE.column_logits[column, level] + OFFSETS[level] for column, level in rated.items())
    label_bias = np.log(np.where(UNITS.exclusive, UNITS.rate, UNITS.rate / (1 - UNITS.rate)))
    return logsumexp(states @ field) + bias + labels @ label_bias


def log_likelihood(weights):
    everything = product(range(3), range(3), ([1, 0], [0, 1]), (0, 1))
    weighted = [log_weight(weights, {0: a, 1: b}, np.array([*choice, flag])) for a, b, choice, flag in everything]
    return log_weight(weights, RATED, LABELS) - logsumexp(weighted)


def test_equation_13_equals_summing_over_every_hidden_state():
    case = Cases(sp.csr_matrix([[3.0, 1.0, 0.0]]), sp.csr_matrix(ENCODED))
    drive, logits = hidden_drive(WEIGHTS, MACHINE, case), (MACHINE.column_logits[2] + OFFSETS)[None]
    found = rating_distribution(drive, np.array([0]), WEIGHTS.rating, np.array([2]), MACHINE.basis, logits)
    expected = softmax([log_weight(WEIGHTS, {**RATED, 2: level}, LABELS) for level in range(3)])
    np.testing.assert_allclose(found[0], expected, atol=1e-5)


def test_cd_k_for_large_k_is_the_exact_gradient():
    copies, rate = 40_000, 1e-5
    # The third slot is padding, which must change nothing.
    columns, levels = np.tile(np.int32([0, 1, 0]), (copies, 1)), np.tile([2, 0, 3], (copies, 1))
    batch = Batch(columns, levels, np.tile(OFFSETS, (copies, 1)), np.tile(ENCODED, (copies, 1)))
    moved = Weights(*(value.copy() for value in WEIGHTS))
    step = Step(WEIGHTS, np.ones(3, np.float32), 0, 0, 1, None)
    update(moved, MACHINE, batch, step, RbmSettings(cd_steps=25, learning_rate=rate), np.random.default_rng(0))
    for name, value in WEIGHTS._asdict().items():
        exact = np.zeros(value.shape)
        for place in np.ndindex(value.shape):
            nudge = np.zeros(value.shape)
            nudge[place] = 1e-4
            ahead, behind = (log_likelihood(WEIGHTS._replace(**{name: value + sign * nudge})) for sign in (1, -1))
            exact[place] = (ahead - behind) / 2e-4
        assert np.abs(exact).max() > 0.05
        np.testing.assert_allclose((getattr(moved, name) - value) / rate / copies, exact, atol=0.008)


def test_the_average_merge_applies_the_mean_delta():
    settings = RbmSettings(merge="average", weight_decay=0, label_decay=0)
    server = ParameterServer(WEIGHTS, settings, shards=4, parts=1, levels=3)
    server.step(Weights(*(np.full_like(value, 2) for value in WEIGHTS)))
    for name, value in WEIGHTS._asdict().items():
        assert getattr(server.served, name) == pytest.approx(value + 0.5, abs=1e-6)


def test_the_compiled_update_equals_the_plain_one():
    rng, settings = np.random.default_rng(1), RbmSettings(learning_rate=0.01)
    levels = np.sort(rng.integers(0, 4, (50, 4)).astype(np.uint8))  # the padding comes last
    levels[:, 0] %= 3
    batch = Batch(rng.integers(0, 3, (50, 4), np.int32), levels, np.tile(OFFSETS, (50, 1)), np.tile(ENCODED, (50, 1)))
    step, results = Step(WEIGHTS, np.float32([3, 1.5, 0.2]), 0, 0, 1, None), []
    for move in (update, compiled_update):
        moved = Weights(*(value.copy() for value in WEIGHTS))
        with compiling(True):
            results.append([move(moved, MACHINE, batch, step, settings, np.random.default_rng(0)), *moved])
    assert np.abs(results[0][1] - WEIGHTS.rating).max() > 0.05
    for plain, fast in zip(*results):
        np.testing.assert_allclose(fast, plain, atol=1e-5)


def test_sums_over_shards_of_users_give_each_items_drive_and_each_users_gradient():
    rng = np.random.default_rng(2)
    ratings = sp.csr_matrix(rng.integers(0, 4, (3, 5)).astype(np.float32))  # three users are the columns of five items
    seen = MACHINE.basis[ratings.data.astype(int) - 1]
    by_shard = (
        user_weights.item_drive(
            ratings[user], seen[slice(*ratings.indptr[user : user + 2])], WEIGHTS.rating[user : user + 1]
        )
        for user in range(3)
    )
    bare = Weights(WEIGHTS.rating, 0 * WEIGHTS.label, 0 * WEIGHTS.hidden)
    expected = hidden_drive(bare, MACHINE, Cases(ratings.T.tocsr(), sp.csr_matrix((5, 5))))
    np.testing.assert_allclose(sum(by_shard), expected, atol=1e-5)

    dreamt, positive, negative, nudge = (rng.normal(size=each) for each in (seen.shape, (5, 3), (5, 3), (3, 3, 3)))
    drives = (user_weights.item_drive(ratings, each, nudge) for each in (seen, dreamt))
    change = sum(np.vdot(drive, phase) for drive, phase in zip(drives, (positive, -negative)))
    assert np.vdot(user_weights.gradient(ratings, seen, dreamt, positive, negative), nudge) == pytest.approx(change)


@pytest.mark.parametrize("values", [{}, {"cd_steps": 2}, {"min_evidence": 88}])
def test_the_item_side_learns_as_well_with_the_users_weights_in_their_shards(values):
    frames, test = two_camps()
    driver, shards = (
        fit_locally(
            "lcrbm", frames, side="item", hidden=50, patience=0, user_weights=place, exposure_rounds=1, **values
        )
        for place in ("driver", "shards")
    )
    assert shards.errors(test)["rmse"] < driver.errors(test)["rmse"] * 1.02
    assert shards.errors(test)["rmse"] < fit_locally("bias", frames).errors(test)["rmse"] * 0.8
