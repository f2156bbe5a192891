"""An ensemble is one machine whose logits are the mean of its members'."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from sparkcf.models.rbm.conditional.context import lengths
from sparkcf.models.rbm.conditional.ensemble import members_of, zeros_like
from sparkcf.models.rbm.conditional.machine import Weights, centred_means

ITEMS, SUMS = 7, 4


def drawn_weights(rng, hidden, rank):
    drive = hidden + rank
    shapes = (ITEMS, rank), (ITEMS, 1), (2, rank), (3, drive), (SUMS * rank, drive), (1, drive), (hidden, rank)
    weights = Weights(*(rng.standard_normal(shape, np.float32) for shape in shapes))
    # Rows of one length, so that a history of one item is as long in every member.
    return weights._replace(own=weights.own / np.linalg.norm(weights.own, axis=1, keepdims=True))


def logits_after_first_item(weights):
    sums = np.tile(weights.own[0], (1, SUMS, 1))
    drive = (sums / lengths(sums)).ravel() @ weights.by_context + weights.base[0] + weights.by_user[1]
    field, direct = np.split(drive, [len(weights.coupling)])
    rows = weights.own + weights.shared[0]
    return rows @ (direct + centred_means(field) @ weights.coupling) + weights.bias[:, 0]


@given(seed=st.integers(0, 999), count=st.integers(1, 4), hidden=st.integers(4, 9), rank=st.integers(4, 11))
def test_the_whole_gives_the_mean_of_its_members_and_gives_them_back(seed, count, hidden, rank):
    rng = np.random.default_rng(seed)
    whole = zeros_like(drawn_weights(rng, hidden, rank))
    members = members_of(whole, count)
    alone = [drawn_weights(rng, *member.shape) for member in members]
    for member, weights in zip(members, alone):
        member.add_weights(weights, whole)

    expected = np.mean([logits_after_first_item(weights) for weights in alone], 0)
    np.testing.assert_allclose(logits_after_first_item(whole), expected, atol=1e-3)
    for member, weights in zip(members, alone):
        for found, given_table in zip(member.weights(whole)._replace(bias=weights.bias), weights):
            np.testing.assert_allclose(found, given_table, atol=1e-5)
