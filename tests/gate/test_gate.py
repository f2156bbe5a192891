"""Broken exports are held back, and honest changes are not."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest

import sparkcf
from sparkcf.core.setting_groups import GateSettings
from sparkcf.evaluation.in_process import Frames, fit_locally
from sparkcf.store.gate import version_checks as gate
from tests.gate.nights import checks_against
from tests.support import generated, manifests, shop_log

RNG = np.random.default_rng(0)
RATINGS = generated(600, 300, 40, test_share=0)[0].ratings.drop(columns="latent")
YESTERDAY = RATINGS.sample(frac=0.6, random_state=0)
QUICK = ("--set", "exposure_rounds=2", "--set", "epochs=1", "--set", "ranker=exposure")

BROKEN = {
    "shuffled items": (YESTERDAY.assign(item_id=RNG.permutation(YESTERDAY["item_id"])), "gate_changed"),
    "inverted ratings": (YESTERDAY.assign(rating=6 - YESTERDAY["rating"]), "gate_drift"),
    "renumbered items": (YESTERDAY.assign(item_id=RNG.permutation(300)[YESTERDAY["item_id"]]), "gate_lists"),
    "row numbers": (YESTERDAY.assign(user_id=np.arange(len(YESTERDAY))), "gate_history"),
    "doubled ratings": (YESTERDAY.assign(rating=2 * YESTERDAY["rating"]), "gate_scale"),
    "other user ids": (YESTERDAY.assign(user_id=YESTERDAY["user_id"] + 10_000), "gate_users"),
    "other item ids": (YESTERDAY.assign(item_id=YESTERDAY["item_id"] + 10_000), "gate_items"),
}


@pytest.fixture(scope="module")
def healthy(cli, tmp_path_factory):
    folder = tmp_path_factory.mktemp("healthy")
    YESTERDAY.to_parquet(folder / "ratings", index=False)
    cli("train", "bias", "--ratings", folder / "ratings", *QUICK, "--output", folder / "model")
    return folder / "model"


@pytest.fixture
def model(healthy, tmp_path):
    return shutil.copytree(healthy, tmp_path / "model")


@pytest.fixture
def train(cli, model, tmp_path):
    def run(ratings, *flags, name="bias"):
        ratings.to_parquet(tmp_path / "ratings", index=False)
        return cli.run("train", name, "--ratings", tmp_path / "ratings", *QUICK, "--output", model, *flags)

    return run


def in_one_process(ratings):
    return fit_locally("bias", Frames(ratings), epochs=1, exposure_rounds=2)


@pytest.mark.parametrize("export", BROKEN)
def test_each_kind_of_broken_export_fails_its_own_check(export):
    ratings, setting = BROKEN[export]
    old, new = map(in_one_process, (YESTERDAY, ratings))
    assert checks_against(old, new)[setting] is False


@pytest.mark.parametrize("export", ["shuffled items", "doubled ratings"])
def test_a_broken_export_is_held_back(export, train, model, tmp_path):
    ratings, setting = BROKEN[export]
    result = train(ratings, "--status-file", tmp_path / "status.json")
    first, second = (manifest["version"] for manifest in manifests(model))
    assert result.status == 3 and f"past {setting}" in result.err and f"--version {second}" in result.err
    assert sparkcf.load(model).manifest["version"] == first
    status = json.loads((tmp_path / "status.json").read_text())
    assert (status["status"], status["version"]) == (3, second) and setting in status["message"]


def test_a_new_season_with_other_settings_and_no_validation_passes(train):
    season = RATINGS.drop(YESTERDAY.index)
    arrivals = YESTERDAY.assign(user_id=YESTERDAY["user_id"] + 600, item_id=YESTERDAY["item_id"] + 300)[::2]
    flags = ["--seed", 5, "--set", "long_tail=0.8", "--set", "good_rating=5", "--set", "validation=0"]
    result = train(pd.concat([season, arrivals]), *flags)
    assert result.status == 0 and "gate_error cannot apply" in result.out, result.err
    assert "7 checks passed" in result.out


def test_popularity_is_not_held_back_for_its_error(train, model):
    assert train(RATINGS, name="popularity").status == 0
    manifest = manifests(model)[1]
    assert manifest["gate"].keys() >= {"served", "seconds", "checks"}
    assert manifest["gate"]["checks"][0].keys() >= {"setting", "passed", "finding"}
    assert manifest["validation_rmse"] > 1.02 * manifest["baseline_rmse"]


def test_a_first_version_is_served_with_a_warning_even_if_it_trails(train, model):
    shutil.rmtree(model)
    result = train(YESTERDAY, "--set", "biases=false", "--set", "certificate_steps=0", name="spectral")
    assert result.status == 0 and "because it is the folder's first" in result.err


def test_save_is_gated_unless_told_otherwise(model, spark):
    broken = sparkcf.train(
        "bias", spark.createDataFrame(BROKEN["doubled ratings"][0]), epochs=1, exposure_rounds=2, ranker="exposure"
    )
    first = sparkcf.load(model).manifest["version"]
    with pytest.raises(sparkcf.InputError, match="gate_scale"):
        broken.save(model)
    assert sparkcf.load(model).manifest["version"] == first
    assert broken.save(model, gate=False) == sparkcf.load(model).manifest["version"]


def test_lists_may_move_once_the_ratings_have_doubled():
    assert checks_against(*map(in_one_process, (RATINGS[::3], RATINGS)))["gate_lists"] is None
    assert checks_against(*map(in_one_process, (YESTERDAY, RATINGS)))["gate_lists"] is True


def test_a_log_with_shuffled_items_is_held_back_and_a_later_window_or_a_move_from_ratings_is_not():
    events = shop_log()[0].events.sort_values("timestamp")
    earlier, later = events[: len(events) * 2 // 3], events[len(events) // 3 :]
    served, window, shuffled = (
        fit_locally("trending", Frames(events=each))
        for each in (earlier, later, earlier.assign(item_id=RNG.permutation(earlier["item_id"])))
    )
    assert checks_against(served, shuffled)["gate_lead"] is False
    assert set(checks_against(served, window).values()) == {True}
    assert False not in checks_against(in_one_process(RATINGS), served).values()


def trained(error, model="als"):
    return {
        "model": model,
        "task": "ratings",
        "validation_rmse": error,
        "baseline_rmse": 1.0,
        "settings": {"validation": 0.05},
    }


@pytest.mark.parametrize(
    ("error", "served", "passes"),
    [
        (1.01, trained(0.9), True),
        (1.03, trained(0.9), False),
        (1.03, trained(1.015), False),
        (float("nan"), trained(0.9), False),
        (1.06, trained(1.05), True),
        (1.08, trained(1.05), False),
        (1.06, trained(1.05, "knn"), False),
        (None, trained(0.9), None),
    ],
)
def test_the_gate_wants_a_finite_error_near_the_baselines_or_no_further_behind(error, served, passes):
    assert gate.against_baseline(trained(error), served, GateSettings()).passed is passes
