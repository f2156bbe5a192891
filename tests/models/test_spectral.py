"""Both solvers against closed forms, each other and finite differences."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.distance import cdist

import sparkcf
from sparkcf.core.setting_groups import DataSettings, RankerSettings
from sparkcf.core.users import stacked
from sparkcf.evaluation.in_process import Frames, fit_locally
from sparkcf.models.fitting import fit_model
from sparkcf.models.spectral.factored.solver import FactoredSolver
from sparkcf.models.spectral.kernels import history_features
from sparkcf.models.spectral.losses import LOSSES
from sparkcf.models.spectral.problem import item_history_root, set_up
from sparkcf.models.spectral.settings import SpectralSettings
from sparkcf.models.statistics.fitting import fit_statistics
from sparkcf.models.validation import validate
from tests.support import generated, rating_table

PLAIN = {"history": 0, "biases": False, "standardize": False, "validation": 0, "tolerance": 1e-9}
SMALL, SMALL_TEST = generated(40, 30, 14)


def two_valued(frames):
    return replace(frames, ratings=frames.ratings.assign(rating=(frames.ratings["rating"] > 3) * 1.0))


def for_loss(loss):
    return two_valued(SMALL) if LOSSES[loss].two_valued else SMALL


@pytest.mark.parametrize("solver", ["exact", "factored"])
def test_dirac_kernels_on_a_full_matrix_give_the_soft_thresholded_svd(solver):
    matrix = np.random.default_rng(0).standard_normal((12, 9))
    table = rating_table(matrix)
    model = fit_locally("spectral", Frames(table), lambda_=2.0, solver=solver, epochs=150, **PLAIN)
    left, singular, right = np.linalg.svd(matrix, full_matrices=False)
    np.testing.assert_allclose(model.predict(table), (left * (singular - 2).clip(0) @ right).ravel(), atol=3e-3)
    findings = model.fit.findings
    assert findings["effective_rank"] == (singular > 2).sum() and findings["certificate"]["optimal"]


def test_the_certificate_says_when_the_rank_was_the_limit():
    matrix = np.random.default_rng(0).standard_normal((12, 9))
    model = fit_locally(
        "spectral", Frames(rating_table(matrix)), lambda_=2.0, solver="factored", rank=2, epochs=99, **PLAIN
    )
    findings, third = model.fit.findings, np.linalg.svd(matrix)[1][2]
    assert findings["rank_limited"]
    assert findings["certificate"]["dual_norm_over_lambda"] == pytest.approx(third / 2, rel=0.01)


def test_hilbert_schmidt_is_ridge_regression_with_the_kronecker_kernel():
    rng = np.random.default_rng(0)
    users, items = (np.exp(-cdist(x, x, "sqeuclidean")) for x in (rng.random((8, 2)), rng.random((7, 2))))
    table = rating_table(rng.standard_normal((8, 7)))
    seen = rng.random(len(table)) < 0.7
    frames = Frames(table[seen], user_kernel=rating_table(users), item_kernel=rating_table(items))
    model = fit_locally("spectral", frames, penalty="hilbert-schmidt", lambda_=0.5, eta=0.3, zeta=0.6, **PLAIN)
    gram = np.kron(0.6 * users + 0.4 * np.eye(8), 0.3 * items + 0.7 * np.eye(7))
    expected = gram[:, seen] @ np.linalg.solve(gram[seen][:, seen] + 0.5 * np.eye(seen.sum()), table["rating"][seen])
    np.testing.assert_allclose(model.predict(table), expected, atol=1e-3)


@pytest.mark.parametrize(
    ("penalty", "loss", "strength"),
    [
        ("trace", "squared", 4),
        ("trace", "huber", 4),
        ("trace", "logistic", 1.5),
        ("trace", "hinge", 2.5),
        ("elastic", "squared", 4),
        ("rank", "squared", 2),
        ("rank", "logistic", 0.5),
    ],
)
def test_the_two_solvers_reach_the_same_objective(penalty, loss, strength):
    settings = {"penalty": penalty, "loss": loss, "lambda_": strength, "eta": 0.3, "zeta": 0.2, "history": 0.3}
    exact, factored = (
        fit_locally("spectral", for_loss(loss), solver=solver, epochs=epochs, validation=0, tolerance=1e-7, **settings)
        for solver, epochs in (("exact", 30), ("factored", 120))
    )
    assert exact.fit.findings["effective_rank"] > 0
    assert factored.fit.findings["objective"] == pytest.approx(exact.fit.findings["objective"], rel=1e-3)


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("penalty", ["trace", "rank", "hilbert-schmidt", "elastic"])
def test_every_penalty_works_with_every_loss(penalty, loss):
    frames = for_loss(loss)
    fitted, biases_only = (
        fit_locally("spectral", frames, penalty=penalty, loss=loss, lambda_=strength, rank=3, epochs=2)
        for strength in (0.5, 1e6)
    )
    assert fitted.errors(frames.ratings)["rmse"] < 0.9 * biases_only.errors(frames.ratings)["rmse"]


@pytest.mark.parametrize("loss", LOSSES.values(), ids=LOSSES)
def test_a_losss_derivatives_match_finite_differences(loss):
    fitted, targets = np.linspace(-3, 3, 40), np.tile([-1.0, 1.0], 20)
    for function, derivative in ((loss.value, loss.slope), (loss.slope, loss.curvature)):
        change = (function(fitted + 1e-6, targets) - function(fitted - 1e-6, targets)) / 2e-6
        np.testing.assert_allclose(derivative(fitted, targets), change, atol=1e-5)


@pytest.mark.parametrize(("penalty", "loss"), [*(("trace", loss) for loss in LOSSES), ("rank", "squared")])
def test_the_factored_gradient_matches_finite_differences_in_every_block(penalty, loss):
    settings = SpectralSettings(penalty=penalty, loss=loss, rank=3, eta=0.3, zeta=0.3, history=0.3)
    rng = np.random.default_rng(0)
    with for_loss(loss).dataset(DataSettings()) as dataset:
        statistics = fit_statistics(dataset, RankerSettings(exposure_rank=5))
        problem, features = set_up(dataset, statistics, settings)
        solver = FactoredSolver(dataset, statistics, problem, features, len(problem.users.kernel.columns), settings)
        solver.inner_tolerance = 1e-5
        solver.aim(1.0)
        point = rng.normal(0, 0.3, solver._point.shape).astype(np.float32)
        gradient = solver.evaluate(point)[1]
        for number in range(4):
            direction = np.zeros_like(point)
            solver._blocks(direction)[number][:] = np.sign(solver._blocks(gradient)[number]) * 1e-3
            change = (solver.evaluate(point + direction)[0] - solver.evaluate(point - direction)[0]) / 2
            assert change == pytest.approx(gradient @ direction, rel=5e-3)


def test_roots_built_on_the_shards_match_the_dense_gram_matrices():
    settings = SpectralSettings(attribute_kernel="gaussian", zeta=1)
    with SMALL.dataset(DataSettings(shards=4, validation=0)) as dataset:
        statistics = fit_statistics(dataset, RankerSettings())
        kernel, users = (
            set_up(dataset, statistics, settings)[0].users.kernel,
            stacked([s.users for s in dataset.shards.collect()]),
        )
    rows, seen = kernel.unit_rows(users.labels).toarray(), (users.ratings.toarray() > 0) * 1.0
    weighted = (seen / np.maximum(seen.sum(1, keepdims=True), 1) ** 0.25).T
    for root, gram in (
        (kernel.features(users).toarray(), np.exp(-kernel.sharpness * cdist(rows, rows, "sqeuclidean"))),
        (history_features(users.ratings, 1).toarray(), np.nan_to_num(1 - cdist(seen, seen, "cosine"))),
        (item_history_root(statistics.spectrum), np.nan_to_num(1 - cdist(weighted, weighted, "cosine"))),
    ):
        np.testing.assert_allclose(root @ root.T, gram, atol=2e-3)


@pytest.mark.parametrize(("eta", "zeta"), [(0, 0), (0, 1), (1, 0), (1, 1)])
def test_the_corners_of_the_square_agree_between_the_solvers(eta, zeta):
    settings = {
        "eta": eta,
        "zeta": zeta,
        "history": 0,
        "lambda_": 3.0,
        "validation": 0,
        "epochs": 80,
        "tolerance": 1e-8,
    }
    exact, factored = (fit_locally("spectral", SMALL, solver=solver, **settings) for solver in ("exact", "factored"))
    np.testing.assert_allclose(factored.predict(SMALL_TEST), exact.predict(SMALL_TEST), atol=0.02)


def test_the_shard_count_and_the_unit_of_the_ratings_change_only_the_rounding():
    frames, test = generated(600, 200, 30)
    usual = fit_locally("spectral", frames).predict(test)
    np.testing.assert_allclose(fit_locally("spectral", frames, shards=7).predict(test), usual, atol=1e-3)
    scaled = replace(frames, ratings=frames.ratings.assign(rating=20 * frames.ratings["rating"]))
    np.testing.assert_allclose(fit_locally("spectral", scaled).predict(test) / 20, usual, atol=1e-3)


def test_a_researchers_own_penalty_and_loss_are_used():
    class Doubled(sparkcf.Penalty):
        def value(self, singular_values):
            return 2 * singular_values.sum()

        def shrink(self, singular_values, step):
            return np.maximum(singular_values - 2 * step, 0)

    class Halved(sparkcf.Loss):
        def value(self, fitted, targets):
            return (fitted - targets) ** 2 / 4

        def slope(self, fitted, targets):
            return (fitted - targets) / 2

    own = fit_locally("spectral", SMALL, penalty=Doubled(), loss=Halved(), lambda_=1.0, **PLAIN)
    built_in = fit_locally("spectral", SMALL, lambda_=4.0, **PLAIN)
    np.testing.assert_allclose(own.predict(SMALL_TEST), built_in.predict(SMALL_TEST), atol=0.01)


def test_what_neither_solver_can_hold_is_refused():
    with pytest.raises(sparkcf.InputError, match="at most 2,000 users"):
        fit_locally("spectral", generated(2100, 20, 3)[0], penalty="hilbert-schmidt")


def test_a_run_that_overfits_keeps_its_best_iterate():
    frames, _ = generated(1500, 300, 50)
    fit = fit_locally("spectral", frames, strength=0.1, validation=0.1).fit
    errors = [epoch["validation_rmse"] for epoch in fit.history if "validation_rmse" in epoch]
    assert fit.findings["stopped_early"] and len(fit.history) < 30
    assert fit.validation == min(errors) < errors[-1]
    with frames.dataset(DataSettings(validation=0.1)) as dataset:
        assert validate(dataset, fit.validated) == pytest.approx(fit.validation, abs=1e-3)


@pytest.mark.parametrize("epochs", [1, 2, 3])
@pytest.mark.parametrize("validation", [0, 0.05])
def test_the_fewest_epochs_leave_the_random_start(epochs, validation):
    settings = SpectralSettings(solver="factored", epochs=epochs, lambda_=5.0)
    with SMALL.dataset(DataSettings(validation=validation)) as dataset:
        statistics = fit_statistics(dataset, RankerSettings())
        start = FactoredSolver(dataset, statistics, *set_up(dataset, statistics, settings), 0, settings).solution()
        fit = fit_model("spectral", dataset, statistics, settings)
    assert len(fit.history) == epochs and not np.allclose(fit.validated.solution.items, start.items)
    if validation and epochs > 1:
        assert not np.allclose(fit.predictor.solution.items, fit.validated.solution.items)
