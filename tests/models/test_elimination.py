"""Each user's own row, by the plain batches and by the compiled loop, against a direct solve."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sparkcf.core.numerics.batches import fill, lay_out
from sparkcf.evaluation.in_process import fit_locally
from sparkcf.models.spectral import predictor
from sparkcf.models.spectral.factored import elimination
from sparkcf.models.spectral.factored.elimination import Block, Coordinates, solve_users
from sparkcf.models.spectral.losses import Squared
from sparkcf.models.spectral.problem import Problem, Side, Solution, Units, compiles
from sparkcf.models.spectral.settings import SpectralSettings
from tests.support import generated

ITEMS, OFFSET = 50, 0.25


@pytest.mark.parametrize("compiled", [False, True])
@given(
    counts=st.lists(st.integers(0, 70), max_size=8),
    rank=st.integers(1, 9),
    dirac=st.sampled_from([0.0, 0.4, 1.0]),
    biases=st.booleans(),
    seed=st.integers(0, 99),
)
def test_a_users_row_is_their_ridge_regression(compiled, counts, rank, dirac, biases, seed):
    rng, indptr = np.random.default_rng(seed), np.cumsum([0, *counts])
    rated, targets = rng.integers(ITEMS, size=indptr[-1], dtype=np.int32), rng.standard_normal(indptr[-1], np.float32)
    layout, source = lay_out(indptr)
    block = Block(layout, fill(rated, source, ITEMS), fill(targets, source, 0), np.float32(counts)[layout.rows], None)
    items, shared = (0.5 * rng.standard_normal((rows, rank + 1), np.float32) for rows in (ITEMS, len(layout.rows)))
    problem = Problem(Units(None, 0, 1, OFFSET, 0), Squared(), Side(None, 0, dirac), None, biases, 1.0, compiled)
    prior, scale = np.diag(rng.uniform(1, 5, rank + 1)), problem.column_scale(problem.users, rank)
    coordinates = Coordinates.of(problem, Solution(items, None, None, None, prior), np.ones(ITEMS))

    solved, loss = solve_users(block, shared, problem, items, coordinates, 1e-5), 0.0

    for place, user in enumerate(layout.rows):
        mine = slice(indptr[user], indptr[user + 1])
        design = np.c_[items[rated[mine], :-1], np.ones(counts[user])]
        wanted, scaled = targets[mine] - OFFSET - items[rated[mine], -1] - design @ shared[place], design * scale
        own = np.linalg.solve(scaled.T @ scaled + prior, scaled.T @ wanted)
        slopes, found = scaled @ own - wanted, solved.slopes[layout.indptr[place] : layout.indptr[place + 1]]
        np.testing.assert_allclose(solved.own[place], own, atol=1e-3)
        np.testing.assert_allclose(solved.factors[place], shared[place] + scale * own, atol=1e-3)
        np.testing.assert_allclose(found, np.pad(slopes, (0, len(found) - len(slopes))), atol=1e-3)
        np.testing.assert_allclose(solved.pull[place], design.T @ slopes, atol=1e-2)
        loss += slopes @ slopes / 2
    assert solved.loss == pytest.approx(loss, rel=1e-3, abs=1e-4)


@pytest.mark.parametrize("has_numba", [True, False])
def test_compiled_trains_the_same_model_with_numba_or_without(has_numba, monkeypatch):
    frames, test = generated(200, 80, 20)
    chosen = {"solver": "factored", "epochs": 6, "ranker": "exposure"}
    plain = fit_locally("spectral", frames, compiled=False, **chosen).predict(test)
    monkeypatch.setattr(predictor, "_FEWEST_RATINGS_TO_COMPILE", 0)
    if has_numba:
        monkeypatch.delattr(elimination, "_solve_batches")
    else:
        monkeypatch.setattr(elimination, "compiled", lambda loop: None)
    np.testing.assert_allclose(fit_locally("spectral", frames, compiled=True, **chosen).predict(test), plain, atol=2e-3)


@pytest.mark.parametrize(
    ("chosen", "ratings", "users", "expected"),
    [
        ({}, 10**7, 10**5, True),
        ({}, 10**6, 10**4, False),
        ({}, 10**7, 10**6, False),
        ({"rank": 12}, 10**7, 10**6, True),
        ({"compiled": False}, 10**7, 10**5, False),
        ({"compiled": True}, 100, 50, True),
    ],
)
def test_the_loop_is_for_large_data_with_long_histories_unless_it_is_named(chosen, ratings, users, expected):
    assert compiles(SpectralSettings(**chosen), ratings, users) is expected
