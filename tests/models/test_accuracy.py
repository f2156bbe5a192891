"""Default settings on generated data, in one process."""

from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest

from sparkcf.evaluation.in_process import fit_locally
from tests.support import generated

MAIN = ("lcrbm", "spectral")
SCALES = {
    "half stars": lambda latent: np.clip(np.rint(2 * latent) / 2, 0.5, 5),
    "0 to 10": lambda latent: np.clip(np.rint(2.2 * latent - 1), 0, 10),
    "0 to 2": lambda latent: np.clip(np.rint(0.7 * latent - 1.2), 0, 2),
    "thumbs": lambda latent: np.sign(latent - 3.2),
    "continuous": lambda latent: 4 * latent - 15,
}
SIZES = {"tiny": (60, 80, 24), "very sparse": (4000, 500, 3.5)}


def rmse(name, frames, test, **settings):
    return fit_locally(name, frames, **settings).errors(test)["rmse"]


@cache
def attribute_driven():
    return generated(3000, 150, 10, attribute_share=0.95, noise=0.4)


@pytest.mark.parametrize("case", [*SCALES, *SIZES])
def test_no_scale_or_size_leaves_a_model_behind_the_biases(case):
    frames, test = generated(*SIZES.get(case, (500, 200, 30)))
    if case in SCALES:
        ratings, test = (table.assign(rating=SCALES[case](table["latent"])) for table in (frames.ratings, test))
        frames = replace(frames, ratings=ratings)
    bias = rmse("bias", frames, test)
    assert {name: error for name in MAIN if (error := rmse(name, frames, test) / bias) > 1.01} == {}


@pytest.mark.cluster
def test_labels_help_when_they_drive_taste_and_cost_little_when_shuffled():
    frames, test = attribute_driven()
    shuffled = replace(frames, users=frames.users.assign(user_id=np.random.default_rng(0).permutation(3000)))
    plain = rmse("rbm", frames, test)
    assert rmse("lcrbm", frames, test) < 0.95 * plain
    assert rmse("lcrbm", shuffled, test) < 1.005 * plain


@pytest.mark.parametrize("side", ["user", "item"])
@pytest.mark.parametrize("name", MAIN)
def test_attributes_predict_for_newcomers_better_than_the_other_sides_mean(name, side):
    frames, _ = generated(1500, 400, 30, attribute_share=0.95, noise=0.4)
    is_new, other = frames.ratings[f"{side}_id"] % 5 == 0, "item_id" if side == "user" else "user_id"
    known, test = frames.ratings[~is_new], frames.ratings[is_new]
    plain = test[other].map(known.groupby(other)["rating"].mean()).fillna(known["rating"].mean())
    settings = {"side": side} if name == "lcrbm" else {}
    assert rmse(name, replace(frames, ratings=known), test, **settings) < 0.9 * np.sqrt(
        np.mean((plain - test["rating"]) ** 2)
    )


@pytest.mark.cluster
def test_the_rbm_barely_depends_on_the_shards_or_on_what_the_ids_are_called():
    frames, test = generated(1000, 200, 40)
    errors = [rmse("lcrbm", frames, test, shards=shards) for shards in (1, 16)]
    assert errors[0] == pytest.approx(errors[1], abs=0.003)

    def renamed(table):
        return table.assign(
            **{name: "id-" + table[name].astype(str) for name in ("user_id", "item_id") if name in table}
        )

    other = replace(frames, ratings=renamed(frames.ratings), users=renamed(frames.users), items=renamed(frames.items))
    assert rmse("lcrbm", other, renamed(test)) == pytest.approx(errors[0], rel=0.01)


def test_the_sparse_rbm_has_at_most_half_the_activity():
    frames, _ = generated()
    dense, sparse = (fit_locally(name, frames).fit.findings["hidden_activity"] for name in ("lcrbm", "sparse-lcrbm"))
    assert sparse <= dense / 2


@pytest.mark.parametrize("name", MAIN)
def test_a_user_who_rated_everything_and_an_item_that_everyone_rated_break_nothing(name):
    frames, test = generated(500, 200, 30)
    stars = np.random.default_rng(0).integers(2, 6, 700)
    extra = pd.DataFrame({"user_id": np.r_[[-1] * 200, :500], "item_id": np.r_[:200, [-1] * 500], "rating": stars})
    assert rmse(name, replace(frames, ratings=pd.concat([frames.ratings, extra])), test) < 1.02 * rmse(
        name, frames, test
    )


@pytest.mark.parametrize("name", MAIN)
@pytest.mark.cluster
def test_a_warm_start_matches_a_cold_one_in_far_fewer_epochs(name):
    frames, test = generated(1500, 300, 50)
    yesterday = fit_locally(name, replace(frames, ratings=frames.ratings.sample(frac=0.95, random_state=0)))
    cold, warm = fit_locally(name, frames), fit_locally(name, frames, yesterday.fit.warm)
    assert warm.errors(test)["rmse"] < cold.errors(test)["rmse"] + 0.002
    assert len(warm.fit.history) <= len(cold.fit.history) / 3


@pytest.mark.parametrize("name", ["pmf", "sparse-mf", "matrix-completion", "lcmf", "lcmc", "knn", "blend"])
def test_the_comparison_models_beat_the_biases(name):
    frames, test = generated(600, 150, 45)
    assert rmse(name, frames, test) < 0.99 * rmse("bias", frames, test)


def test_a_blend_scores_when_the_exact_solver_changes_rank_while_finishing():
    frames, test = generated(60, 50, 20)
    model = fit_locally("blend", frames, epochs=6, strength=0.3, validation=0.2, hidden=5)
    fit = model.fit
    assert fit.predictor.first.item_vectors().shape != fit.validated.first.item_vectors().shape
    assert np.isfinite(model.predict(test)).all()
