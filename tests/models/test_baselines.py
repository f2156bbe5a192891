import numpy as np
import scipy.sparse as sp

from sparkcf.models.baselines.alternating import lasso
from sparkcf.models.baselines.factors import normal_equations


def test_batched_normal_equations_equal_each_rows_own():
    targets, design = sp.random(20, 15, 0.3, "csr", random_state=0), np.random.default_rng(0).random((15, 4))
    for row, gram, right in zip(targets, *normal_equations(targets, design)):
        mine = design[row.indices]
        np.testing.assert_allclose(gram, mine.T @ mine, atol=1e-5)
        np.testing.assert_allclose(right, mine.T @ row.data, atol=1e-5)


def test_the_lasso_meets_its_optimality_conditions():
    rng = np.random.default_rng(0)
    design, rights = rng.standard_normal((30, 20, 4)), rng.normal(0, 3, (30, 4))
    grams = design.transpose(0, 2, 1) @ design
    solution = lasso(grams, rights, np.zeros((30, 4)), np.full(4, 2.0))
    pull = rights - np.einsum("nij,nj->ni", grams, solution)
    assert 0.2 < np.mean(solution == 0) < 0.8 and np.abs(pull).max() < 2 + 1e-6
    np.testing.assert_allclose(pull[solution != 0], 2 * np.sign(solution[solution != 0]), atol=1e-6)
