import shutil

import numpy as np
import pandas as pd
import pytest

from sparkcf.cli.config import read_config
from sparkcf.cli.parser import parse
from sparkcf.cli.reference import markdown
from sparkcf.core.setting_groups import Settings
from sparkcf.evaluation.papers.rbm_table import AGE_EDGES, RECIPE
from sparkcf.models.registry import entry
from tests.support import ROOT, manifests, saved, snapshot, table_flags


def test_training_says_what_it_read_how_it_goes_and_what_comes_next(cli, shop, tmp_path):
    out = cli("train", "lcrbm", *table_flags(shop), "--output", tmp_path / "m", "--set", "epochs=2").out
    assert "region: category of 6 values" in out and "genres: set of 10 values" in out
    assert "epoch 2/2: validation RMSE" in out and "s left" in out
    assert f"Next: sparkcf recommend --model {tmp_path / 'm'}" in out


def test_a_dry_run_shows_the_memory_and_writes_nothing(cli, shop, tmp_path):
    out = cli("train", "spectral", *table_flags(shop), "--output", tmp_path / "m", "--dry-run").out
    assert "age: number in 8 bins" in out and "GB in the Python driver" in out
    assert not list(tmp_path.iterdir())


GOOD = {"user_id": [1, 1, 2, 2], "item_id": [1, 2, 1, 2], "rating": [1.0, 2, 3, 4]}


@pytest.mark.parametrize(
    ("change", "flags", "cause"),
    [
        ({}, ["--users", "nowhere"], "nowhere (--users) does not exist"),
        ({}, ["--rating-col", "score"], "no rating column named 'score'"),
        ({name: np.zeros(0, int) for name in GOOD}, [], "is empty"),
        ({"rating": ["1", "2", "good", "4"]}, [], '"good", which is not a number'),
        ({"rating": [1, 2, np.inf, 4]}, [], "must be finite"),
        ({"rating": [1.0] * 4}, [], "as --events"),
        ({"rating": [1, 2, None, None]}, [], "max_dropped"),
        ({"user_id": [1.5, 1, 2, 2]}, [], "no exact id"),
        ({}, ["--set", "hiden=3"], 'Did you mean "hidden"?'),
        ({}, ["--set", "good_rating=6"], "none would be good"),
        ({}, ["--set", "hidden=0"], "from 1 to 10000"),
        ({}, ["--set", "max_driver_gb=0.01", "--side", "item"], "Lower hidden, raise min_evidence"),
        ({}, ["--set", "merge_rate=1e38", "--set", "validation=0"], "stopped being finite"),
    ],
)
def test_bad_input_gets_one_message_and_leaves_the_model_alone(change, flags, cause, cli, served, tmp_path):
    model, ratings = served("lcrbm"), saved(tmp_path / "ratings", **GOOD | change)
    before = snapshot(model)
    assert cause in cli.refused("train", "lcrbm", "--ratings", ratings, "--output", model, *flags)
    assert snapshot(model) == before


def test_attributes_that_share_no_id_with_the_ratings_are_refused(cli, shop, tmp_path):
    users = saved(tmp_path / "users", user_id=["U-1", "U-2"], age=[20, 30])
    message = cli.refused("train", "lcrbm", "--ratings", shop / "ratings", "--users", users, "--dry-run")
    assert 'e.g. "U-' in message and "id formats agree" in message


def test_an_output_that_is_in_use_or_unwritable_is_found_before_any_data_is_read(cli, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    assert "not a model folder" in cli.refused("train", "bias", "--ratings", "nowhere", "--output", tmp_path)
    assert "cannot write" in cli.refused("train", "bias", "--ratings", "nowhere", "--output", tmp_path / "notes.txt/m")


@pytest.mark.parametrize(
    ("flags", "kernel", "cause"),
    [
        (["--set", "eta=1.5"], None, "from 0 to 1"),
        (["--set", "loss=logistic"], None, "exactly two values"),
        ([], {"a": ["x"], "b": ["y"], "s": [0.5]}, "no id in the --item-kernel"),
        ([], {"a": [1], "b": [2], "s": [np.nan]}, "not finite"),
    ],
)
def test_bad_spectral_input_is_refused(flags, kernel, cause, cli, tmp_path):
    flags = [*flags, *(["--item-kernel", saved(tmp_path / "kernel", **kernel)] if kernel else [])]
    ratings = saved(tmp_path / "ratings", **GOOD)
    assert cause in cli.refused("train", "spectral", "--ratings", ratings, "--output", tmp_path / "m", *flags)


@pytest.mark.cluster
def test_a_kernel_table_lets_interactions_be_predicted_for_a_drug_with_none(cli, tmp_path):
    target, drug = np.divmod(np.arange(20 * 30), 30)
    binds = (target % 2 == drug % 2).astype(int)
    ratings = saved(tmp_path / "ratings", target=target[drug < 28], drug=drug[drug < 28], binds=binds[drug < 28])
    first, second = np.divmod(np.arange(900), 30)
    similarity = (first % 2 == second % 2) * np.where(first < second, 0.9, 1)
    pd.DataFrame({"a": first, "b": second, "s": similarity}).to_csv(tmp_path / "kernel.csv", index=False)
    names = ["--user-col", "target", "--item-col", "drug", "--rating-col", "binds", "--set", "loss=logistic"]
    kernel = ["--item-kernel", tmp_path / "kernel.csv"]
    result = cli("train", "spectral", "--ratings", ratings, *kernel, *names, "--output", tmp_path / "m")
    assert "is asymmetric" in result.err
    pairs = saved(tmp_path / "pairs", target=target[drug >= 28], drug=drug[drug >= 28], binds=binds[drug >= 28])
    cli("predict", "--model", tmp_path / "m", "--pairs", pairs, "--output", tmp_path / "out")
    scores = pd.read_parquet(tmp_path / "out")
    assert set(scores["basis"]) == {"attributes"}
    assert ((scores["prediction"] > 0.5) == scores["binds"]).all()


@pytest.mark.cluster
def test_a_warm_start_copes_with_new_and_vanished_ids_and_categories(cli, served, shop, tmp_path):
    model = shutil.copytree(served("lcrbm"), tmp_path / "m")
    for name in ("ratings", "users", "items"):
        table = pd.read_parquet(shop / name).replace(
            {"user_id": {3: 999}, "item_id": {5: 999}, "region": {"east": "x"}}
        )
        table.to_parquet(tmp_path / name)
    cli("train", "lcrbm", *table_flags(tmp_path), "--output", model, "--warm-start", "--seed", 7, "--set", "epochs=1")
    old, new = manifests(model)
    assert new["warm_start"] and new["seed"] == old["seed"]


def test_a_flag_beats_the_config_file_which_beats_the_default(tmp_path):
    (tmp_path / "c.toml").write_text('ratings = "a"\nusers = "b"\nseed = 1\n[settings]\nhidden = 7\nepochs = 3\n')
    _, call = parse(["train", "lcrbm", "--config", str(tmp_path / "c.toml"), "--ratings", "c", "--set", "epochs=9"])
    assert (call.get("ratings"), call.get("users"), call.get("items")) == ("c", "b", None)
    assert call.settings == {"seed": 1, "hidden": 7, "epochs": 9}


@pytest.mark.parametrize("name", ["lcrbm", "spectral"])
def test_the_commented_config_files_hold_the_defaults(name):
    kind = entry(name).settings
    assert Settings.of(kind, read_config(str(ROOT / f"conf/{name}.toml"))[1]) == Settings.of(kind, {})


def test_the_papers_config_file_is_the_recipe_that_reproduce_runs():
    _, settings, tables = read_config(str(ROOT / "conf/lcrbm-paper.toml"))
    assert (settings, tables["users"]["attributes"]["age"]) == (RECIPE, AGE_EDGES)


def test_the_settings_page_is_current():
    assert (ROOT / "docs/settings.md").read_text() == markdown(), "run `make docs`"
