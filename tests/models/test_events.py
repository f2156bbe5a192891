"""The models of events: their maths against brute force, and what each must do."""

from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit, softmax

from sparkcf.core.task import EVENTS
from sparkcf.evaluation.in_process import Frames, fit_locally
from sparkcf.models.rbm.cases import Cases
from sparkcf.models.rbm.machine import Weights
from sparkcf.models.rbm.softmax_divergence import gradient, sampled_columns
from sparkcf.models.rbm.softmax_machine import SoftmaxRbm
from sparkcf.models.rbm.units import LabelUnits
from sparkcf.models.registry import names_of
from sparkcf.models.spectral.penalties import Mixture
from sparkcf.models.spectral.shrinkage import Subspace, shrink
from tests.models.test_contract import lowest_values
from tests.support import hits, local_lists, shop_log

IN_ONE_PROCESS = names_of(lambda model: EVENTS in model.fits and not model.needs_spark)
RNG = np.random.default_rng(0)
NO_LABELS = LabelUnits.of(np.zeros(0, int), np.zeros(0))


def camps():
    """Each user keeps to the items of their camp, which their attribute and the items' both show."""
    users, items = np.nonzero((np.arange(240)[:, None] % 4 == np.arange(80) % 4) & (RNG.random((240, 80)) < 0.5))
    events = pd.DataFrame({"user_id": users, "item_id": items}).sample(frac=1, random_state=0)
    tables = (pd.DataFrame({"id": range(count), "camp": list("abcd") * (count // 4)}) for count in (244, 84))
    return Frames(pd.DataFrame(), *tables, events=events[400:]), events[:400]


CAMPS, CAMPS_TEST = camps()


@cache
def on_camps(name):
    return fit_locally(name, CAMPS, ranker="exposure", epochs=4, **({"rank": 4} if name == "spectral" else {}))


@pytest.mark.parametrize("penalty", [Mixture(1, 0), Mixture(0, 1), Mixture(1, 0.3)])
def test_the_shrunk_spectrum_minimises_the_papers_objective(penalty):
    matrix, features = RNG.random((9, 4)) @ RNG.random((4, 7)), (RNG.random((9, 2)), RNG.random((7, 3)))
    right = np.linalg.svd(matrix)[2][:4].T
    columns = np.c_[matrix @ right, features[0]], np.c_[right, features[1]]
    sides = [Subspace.of(each.T @ each, 4, 0.6) for each in columns]
    factors = shrink(*sides, penalty, 0.5, 9)
    users, items = (
        each @ side.basis @ (half * side.roots[:, None]) for each, side, half in zip(columns, sides, factors)
    )

    roots = [np.c_[np.sqrt(0.6) * np.eye(len(each)), each] for each in features]
    alpha, step = np.zeros((11, 10)), 1 / np.prod([np.linalg.norm(each, 2) ** 2 for each in roots])
    for _ in range(4000):
        left, values, back = np.linalg.svd(
            alpha + step * roots[0].T @ (matrix - roots[0] @ alpha @ roots[1].T) @ roots[1], False
        )
        alpha = left * penalty.shrink(values, 0.5 * step) @ back
    np.testing.assert_allclose(users @ items.T, roots[0] @ alpha @ roots[1].T, atol=0.02)
    feature_rows = sides[0].feature_map(factors.users) @ sides[1].feature_map(factors.items).T
    np.testing.assert_allclose(feature_rows, alpha[9:, 7:], atol=0.02)


def test_with_dirac_kernels_a_prediction_is_the_soft_thresholded_matrix():
    model = fit_locally("spectral", Frames(events=CAMPS.events), ranker="exposure", validation=0, rank=80, lambda_=1.5)
    seen = model.users[:-1].interactions.pattern().toarray()
    scale = np.outer(seen.sum(1), seen.sum(0)) ** 0.25
    left, values, right = np.linalg.svd(seen / scale, full_matrices=False)
    expected = np.tanh(left * np.maximum(values - 1.5, 0) @ right * scale)
    np.testing.assert_allclose(
        model.pipeline.scorer.predictor.matrix(model.users[:-1], slice(None)), expected, atol=5e-3
    )


def test_cd_1_has_the_mean_that_summing_over_every_hidden_state_gives():
    table, seen, popularity = RNG.normal(size=(5, 2)).astype("f"), np.array([1, 0, 1, 1, 0.0]), np.full(5, 0.2, "f")
    machine = SoftmaxRbm(Weights(table, np.zeros((0, 2), "f"), np.array([0.3, -0.2], "f")), popularity, NO_LABELS)
    batch = Cases(sp.csr_matrix(np.tile(seen, (20_000, 1)), dtype="f"), sp.csr_matrix((20_000, 0)))

    def phase(visible):
        centred = (visible - 3 * popularity) / np.sqrt(3)
        return np.outer(centred, (hidden := expit(machine.weights.hidden + centred @ table)) - 0.5), hidden

    expected, active = phase(seen)
    np.testing.assert_allclose(expit(machine.drive(batch[:1]))[0], active, atol=1e-5)
    for state in np.array([[0, 0], [0, 1], [1, 0], [1, 1]]):
        chance = np.prod(np.where(state, active, 1 - active))
        expected = expected - chance * phase(3 * softmax(table @ (state - 0.5) + np.log(popularity)))[0]
    pull, _ = gradient(machine, batch, np.arange(5), np.ones(5), 1, RNG)
    np.testing.assert_allclose(pull.rating / 20_000, expected, atol=5e-3)


def test_a_sampled_softmax_has_the_whole_catalogues_sum():
    shares = 0.2 / np.arange(1, 20_001) ** 0.7
    seen = sp.csr_matrix(RNG.random((128, 20_000)) < shares)
    columns, chances = sampled_columns(seen, shares, RNG)
    assert len(columns) < 8000 and (shares[columns] / chances).sum() == pytest.approx(shares.sum(), rel=0.05)


@pytest.mark.parametrize("name", sorted(set(IN_ONE_PROCESS) - {"popularity", "trending", "buy-again"}))
def test_a_model_alone_finds_structure_that_popularity_cannot(name):
    found, usual = (hits(local_lists(on_camps(each), rank_by="rating"), CAMPS_TEST) for each in (name, "popularity"))
    assert found > 2 * usual


@pytest.mark.parametrize("name", ["lcrbm", "spectral"])
def test_attributes_place_a_newcomer(name):
    for_camp_a = on_camps(name).predict(pd.DataFrame({"user": 240, "item": range(80)})).reshape(20, 4).mean(0)
    assert for_camp_a[0] > 2 * for_camp_a[1:].max()
    if name == "spectral":
        new_items = on_camps(name).predict(pd.DataFrame({"user": 0, "item": range(80, 84)}))
        assert new_items[0] > 2 * new_items[1:].max()


def test_a_warm_start_continues_the_machine_unless_it_has_seen_the_holdout(caplog):
    frames = shop_log(300, 100)[0]
    earlier = replace(frames, events=frames.events.nsmallest(int(0.96 * len(frames.events)), "timestamp"))
    first = fit_locally("lcrbm", earlier, ranker="exposure", epochs=3)
    second = fit_locally("lcrbm", frames, first.fit.warm, ranker="exposure", epochs=1)
    assert second.fit.resumed
    assert not fit_locally("lcrbm", earlier, second.fit.warm, ranker="exposure", epochs=1).fit.resumed
    assert "have seen events that are held out now" in caplog.text


def assert_serves_everyone(model, events):
    predictions = model.predict(events)
    assert ((predictions >= 0) & (predictions <= 1)).all()
    for rank_by in ("relevance", "rating"):
        lists = local_lists(model, 1, model.users, rank_by=rank_by, include_seen=True)
        assert len(lists) == len(model.users) and np.isfinite(lists["score"]).all()


@pytest.mark.parametrize("name", IN_ONE_PROCESS)
@settings(max_examples=8)
@given(
    rows=st.lists(st.tuples(st.integers(0, 3), st.integers(0, 3), st.integers(0, 2)), min_size=1, max_size=12),
    start=st.sampled_from([0, 1.7e9]),
    repeats=st.booleans(),
)
def test_a_model_survives_a_tiny_log(name, rows, start, repeats):
    events = pd.DataFrame(rows, columns=["user", "item", "timestamp"]).eval(f"timestamp = timestamp + {start}")
    assert_serves_everyone(fit_locally(name, Frames(events=events), epochs=1, repeats=repeats, shards=3), events)


@pytest.mark.parametrize("name", IN_ONE_PROCESS)
def test_a_model_survives_the_low_end_of_its_settings(name):
    frames, values = shop_log(40, 20, 10)[0], lowest_values(name) | {"max_driver_gb": 8}
    assert_serves_everyone(fit_locally(name, frames, **values), frames.events)
