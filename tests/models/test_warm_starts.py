"""A warm start matches a cold one, or starts cold and says why."""

import json
import shutil
from dataclasses import replace
from functools import cache
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from sparkcf.backends.session import location
from sparkcf.core.setting_groups import Settings
from sparkcf.errors import InputError
from sparkcf.evaluation.in_process import fit_locally
from sparkcf.models.spectral.settings import SpectralSettings
from sparkcf.store import warm_start
from sparkcf.store.folder import ModelFolder
from sparkcf.store.formats import codec
from tests.support import ROOT, generated

FRAMES, TEST = generated(400, 150, 45)
RATINGS = FRAMES.ratings.sample(frac=1, random_state=0)
CASES = {
    "spectral": {"rank": 10, "certificate_steps": 0},
    "pmf": {},
    "matrix-completion": {"rank": 15},
    "lcrbm": {"hidden": 20},
    "lcrbm:item": {"hidden": 20, "side": "item"},
    "blend": {"hidden": 20, "rank": 10, "certificate_steps": 0},
}


def night(case, stop, after=None, start=0.0, **settings):
    return fitted(case, RATINGS[int(start * len(RATINGS)) : int(stop * len(RATINGS))], after, **settings)


def fitted(case, ratings, after, frames=FRAMES, **settings):
    frames = replace(frames, ratings=ratings)
    warm = after and codec.loads(codec.dumps(after.fit.warm))
    return fit_locally(
        case.partition(":")[0], frames, warm, **CASES[case], **settings, exposure_rank=20, exposure_rounds=3
    )


cold = cache(night)


def resumed(model):
    return model.fit.resumed


@pytest.mark.parametrize("case", CASES)
def test_a_tenth_of_the_ratings_is_not_continued_from(case, caplog):
    np.testing.assert_array_equal(night(case, 1, cold(case, 0.1)).predict(TEST), cold(case, 1).predict(TEST))
    assert "the ratings have changed by" in caplog.text


@pytest.mark.parametrize("case", CASES)
def test_a_few_new_ratings_are_caught_up_with(case):
    warm = night(case, 1, cold(case, 0.95))
    assert resumed(warm) and warm.errors(TEST)["rmse"] < cold(case, 1).errors(TEST)["rmse"] + 0.002


@pytest.mark.parametrize("case", CASES)
def test_tonights_ratings_move_the_predictions_for_users_who_gave_none(case):
    """Half the users pan one item. Yesterday's weights, with today's histories folded in, would not know."""
    item = RATINGS.groupby("item_id")["rating"].mean()[RATINGS["item_id"].value_counts() < 60].idxmax()
    lacking = np.setdiff1d(RATINGS["user_id"], RATINGS.loc[RATINGS["item_id"] == item, "user_id"])
    pans = pd.DataFrame({"user_id": lacking[::2], "item_id": item, "rating": 1.0})
    others = pd.DataFrame({"user_id": lacking[1::2], "item_id": item})
    yesterday, tonight = cold(case, 1), pd.concat([RATINGS, pans])
    warm, afresh = (fitted(case, tonight, after) for after in (yesterday, None))
    falls = [yesterday.predict(others).mean() - each.predict(others).mean() for each in (warm, afresh)]
    assert resumed(warm) and falls[1] > 1 and falls[0] == pytest.approx(falls[1], rel=0.25)


def test_small_changes_add_up_to_a_cold_start_which_clears_them():
    model, starts = cold("pmf", 0.8), []
    for stop in (0.84, 0.88, 0.92, 0.96):
        model = night("pmf", stop, model)
        starts.append(resumed(model))
    assert starts == [True, True, False, True]


def test_a_window_that_moves_is_a_change_though_the_count_is_the_same():
    assert resumed(night("pmf", 0.82, cold("pmf", 0.8), start=0.02))
    assert not resumed(night("pmf", 1, cold("pmf", 0.8), start=0.2))


def test_another_scale_is_a_change_though_the_pairs_are_the_same():
    doubled = replace(FRAMES, ratings=RATINGS.assign(rating=2 * RATINGS["rating"]))
    assert not resumed(fit_locally("pmf", doubled, cold("pmf", 1).fit.warm))


@pytest.mark.parametrize(
    ("case", "name", "value"),
    [
        ("spectral", "lambda", 200.0),
        ("spectral", "strength", 2.0),
        ("spectral", "loss", "huber"),
        ("spectral", "penalty", "rank"),
        ("lcrbm", "weight_decay", 300.0),
        ("lcrbm", "epochs", 2),
    ],
)
def test_a_setting_that_was_removed_leaves_no_trace(case, name, value, caplog):
    model = night(case, 1, night(case, 1, **{name: value}))
    np.testing.assert_array_equal(model.predict(TEST), cold(case, 1).predict(TEST))
    assert f"{name} changed from {value} to" in caplog.text


def test_new_attributes_start_cold_and_settings_for_serving_do_not():
    assert not resumed(night("spectral", 1, night("spectral", 1, frames=replace(FRAMES, users=None))))
    assert resumed(night("spectral", 1, cold("spectral", 1), long_tail=0.5, gate_error=1, epochs=5))


@pytest.mark.parametrize("raised", [True, False])
def test_lambda_is_chosen_afresh_when_the_model_trails_the_biases(raised, caplog):
    noise = replace(FRAMES, ratings=RATINGS.assign(rating=np.random.default_rng(0).integers(1, 6, len(RATINGS))))
    first = fit_locally("spectral", noise, strength=0.2)
    warm = (
        first.fit.warm
        if raised
        else replace(first.fit.warm, weights=replace(first.fit.warm.weights, raised=False, strength_ratio=1.0))
    )
    warm = replace(warm, directions=None)  # the spectrum goes on from yesterday's, whatever the model does
    np.testing.assert_array_equal(fit_locally("spectral", noise, warm, strength=0.2).predict(TEST), first.predict(TEST))
    assert "lambda had to be chosen afresh" in caplog.text


@pytest.mark.parametrize("was_warm", [False, True])
def test_a_version_with_no_lineage_is_continued_only_if_it_started_cold(was_warm, spark, tmp_path):
    model = shutil.copytree(ROOT / "tests/store/format-1/spectral", tmp_path / "model")
    (file,) = model.glob("versions/*/manifest.json")
    file.write_text(json.dumps((manifest := json.loads(file.read_text())) | {"warm_start": was_warm}))
    _, warm = warm_start.warm_start(
        "spectral", Settings.of(SpectralSettings, {}), ModelFolder(location(spark, str(model)))
    )
    assert (warm and warm.lineage.ratings) == (None if was_warm else manifest["data"]["ratings"])


def test_damage_starts_cold_but_an_outage_is_raised(monkeypatch, caplog):
    def start(error):
        def read(*_):
            raise error

        monkeypatch.setattr(warm_start, "read_warm_start", read)
        return warm_start.warm_start("spectral", Settings.of(SpectralSettings, {}), SimpleNamespace(served=lambda: "0"))

    assert start(InputError("warm.npz is missing"))[1] is None and "warm.npz is missing" in caplog.text
    with pytest.raises(OSError):
        start(OSError())
