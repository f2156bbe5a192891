"""The recipe of conf/lcrbm-paper.toml, against a plain RBM that follows the paper's equations."""

import numpy as np
import pytest
from scipy.special import expit, softmax

from sparkcf.cli.config import read_config
from sparkcf.evaluation.in_process import Frames, fit_locally
from tests.support import ROOT, rating_table

RECIPE = read_config(str(ROOT / "conf/lcrbm-paper.toml"))[1]


def plain_rbm(stars, rng, hidden=100, epochs=100, rate=0.0005, shards=2):
    """The expected rating of each pair after CD-1, from (users, items) of 1 to 5 or NaN."""
    (users, items), levels = stars.shape, np.arange(1, 6)
    rated, data = ~np.isnan(stars)[..., None], (stars[..., None] == levels).astype(np.float32)
    visible_bias = np.log(data.sum(0) + 0.5)
    weights, hidden_bias = rng.normal(0, 0.01, (items * 5, hidden)), np.zeros(hidden)

    def up(visible):
        return expit(hidden_bias + visible.reshape(users, -1) @ weights)

    def down(states):
        return softmax(visible_bias + (states @ weights.T).reshape(users, items, 5), axis=2)

    for _ in range(epochs):
        positive = up(data)
        reconstruction = down(rng.random(positive.shape) < positive) * rated
        negative = up(reconstruction)
        gradient = data.reshape(users, -1).T @ positive - reconstruction.reshape(users, -1).T @ negative
        weights += rate * gradient / shards
        hidden_bias += rate * (positive - negative).sum(0) / shards
    return down(up(data)) @ levels


@pytest.mark.parametrize(("users", "tolerance"), [(120, 0.05), (250, 0.005)], ids=["halfway", "settled"])
def test_the_recipe_learns_as_much_as_the_papers_equations_do(users, tolerance):
    rng = np.random.default_rng(0)
    tastes = np.outer(rng.choice([-1, 1], users), rng.choice([-1, 1], 40))
    stars = np.rint(3 + 1.5 * tastes + rng.normal(0, 0.5, tastes.shape)).clip(1, 5)
    held = rng.random(stars.shape) < 0.2
    training, test = (rating_table(np.where(mask, stars, np.nan)).dropna() for mask in (~held, held))
    miss = (plain_rbm(np.where(held, np.nan, stars), rng) - stars)[held]
    expected = np.sqrt(np.mean(miss**2))
    found = fit_locally("lcrbm", Frames(training), **RECIPE).errors(test)["rmse"]
    assert found == pytest.approx(expected, rel=tolerance) and found < 0.9 * np.nanstd(stars)
