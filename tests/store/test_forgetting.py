import itertools
import os
import shutil
from unittest.mock import patch

import pandas as pd
import pytest

import sparkcf
from sparkcf.api import training
from sparkcf.backends.classic.hadoop import HadoopLocation
from sparkcf.backends.session import location
from sparkcf.store.folder import ModelFolder
from sparkcf.store.stored_version import read_warm_start
from tests.support import ROOT, manifests, saved, snapshot

pytestmark = pytest.mark.cluster


def stored_users(model):
    return {user for part in model.rglob("part-*.parquet") for user in pd.read_parquet(part)["user"]}


def test_forgetting_takes_the_checkpoints_of_a_first_training_that_was_killed(cli, shop, tmp_path):
    train = "train", "bias", "--ratings", shop / "ratings", "--output", tmp_path / "model"
    with patch("sparkcf.cli.train.publish", side_effect=KeyboardInterrupt):
        assert cli.run(*train).status == 130
    assert os.listdir(tmp_path / "model" / "_resume")
    cli("forget", "--model", tmp_path / "model", "--users", saved(tmp_path / "gone", user_id=[5]))
    assert not (tmp_path / "model" / "_resume").exists()
    assert "Resuming" not in cli(*train).out


def test_forgetting_removes_users_from_every_version_and_changes_no_other_list(cli, spark, served, tmp_path):
    shutil.copytree(served("lcrbm:item"), model := tmp_path / "model")
    sparkcf.load(model).save(model, gate=False)
    (model / "_resume").mkdir()
    (model / "_resume" / f"{'0' * 32}.dataset").write_text("histories")
    before, first = sparkcf.load(model).recommend(2).toPandas(), manifests(model)[0]
    gone = [5, int(first["data"]["example_user"])]
    assert (
        cli("forget", "--model", model, "--users", saved(tmp_path / "gone", user_id=[*gone, 9999])).out.count(" 2\n")
        == 2
    )
    after = sparkcf.load(model).recommend(2).toPandas()
    assert len(after.merge(before, on=["user_id", "item_id", "rank"])) == len(after) == len(before) - 4
    assert stored_users(model) == set(map(str, after["user_id"])) and not (model / "_resume").exists()
    assert all(int(each["data"]["example_user"]) not in gone for each in manifests(model))
    assert read_warm_start(folder := ModelFolder(location(spark, str(model))), folder.served())[1] is None
    assert first["version"][:18] in cli("rollback", "--model", model).out
    assert sparkcf.load(model, first["version"]).manifest["replaces"] == first["version"]
    assert "id formats" in cli.refused(
        "forget", "--model", model, "--users", saved(tmp_path / "odd", user_id=["0007", "0008"])
    )


@pytest.mark.parametrize("name", [None, "golden"])
def test_forgetting_that_is_killed_at_any_write_leaves_a_whole_model_and_the_next_run_ends_it(
    cli, served, tmp_path, name
):
    class Killed(BaseException):
        pass

    def until(steps):
        def counted(action):
            def step(self, *arguments):
                if ("/versions/" in self.uri or "/serving/" in self.uri) and not next(left, False):
                    raise Killed
                return action(self, *arguments)

            return step

        left = iter([True] * steps)
        return patch.multiple(
            HadoopLocation, upload=counted(HadoopLocation.upload), delete=counted(HadoopLocation.delete)
        )

    for steps in itertools.count():
        shutil.copytree(served("bias"), model := tmp_path / str(steps))
        if name:
            next(model.glob("versions/*")).rename(model / "versions" / name)
            cli("rollback", "--model", model, "--version", name)
        try:
            with until(steps):
                sparkcf.forget(model, [5])
            break
        except Killed:
            assert sparkcf.load(model).manifest["data"]["users"] in (399, 400)
        sparkcf.forget(model, [5, 6])
        assert (
            len(os.listdir(model / "versions")) == 1
            and len(stored_users(model) - {"5", "6"}) == len(stored_users(model)) == 398
        )
        assert sparkcf.load(model).manifest["data"]["users"] == 398
        assert not name or os.listdir(model / "versions") == [name]
    assert steps >= 8


@pytest.mark.parametrize(
    "folder",
    sorted((ROOT / "tests/store").glob("format-[12]/*/versions"))[::9],
    ids=lambda each: f"{each.parts[-3]}-{each.parts[-2]}",
)
def test_a_model_of_a_released_format_forgets_too(spark, folder, tmp_path):
    shutil.copytree(folder.parent, model := tmp_path / "model")
    before = sparkcf.load(model).recommend(1).toPandas()
    assert list(sparkcf.forget(model, [before.iloc[0, 0]]).values()) == [1]
    after = sparkcf.load(model).recommend(1).toPandas()
    assert len(after.merge(before, on=list(before)[:3])) == len(after) == len(before) - 1


@pytest.fixture
def model(spark, served, tmp_path):
    return shutil.copytree(served("bias"), tmp_path / "model")


def test_versions_that_a_user_keeps_forget_too_and_keep_their_names_and_files(cli, model):
    (first,) = (model / "versions").iterdir()
    shutil.copytree(first, model / "versions/golden")
    (first / "notes.txt").write_text("approved")
    (model / "_scratch").mkdir()
    (model / "_scratch/mine.txt").write_text("mine")
    assert sparkcf.forget(model, [5]) == {first.name: 1, "golden": 1}
    assert sorted(os.listdir(model / "versions")) == [first.name, "golden"]
    assert (first / "notes.txt").read_text() == "approved" and (model / "_scratch/mine.txt").exists()
    cli("rollback", "--model", model, "--version", "golden")
    listed = set(sparkcf.load(model).recommend(1).toPandas()["user_id"])
    assert 5 not in listed and 6 in listed and "5" not in stored_users(model)


def add_version(model, shop, spell):
    ratings = pd.read_parquet(shop / "ratings")
    sparkcf.train("popularity", ratings.assign(user_id=ratings["user_id"].map(spell))).save(model, gate=False)


def test_a_version_that_spells_an_id_as_a_float_forgets_it(model, shop):
    add_version(model, shop, "{}.0".format)
    assert list(sparkcf.forget(model, [17]).values()) == [1, 1]
    assert stored_users(model) & {"17", "17.0", "18", "18.0"} == {"18", "18.0"}


def test_one_id_that_one_version_spells_otherwise_is_refused_until_both_spellings_are_given(model, shop):
    add_version(model, shop, "{:03d}".format)
    before = snapshot(model)
    with pytest.raises(sparkcf.InputError, match='add "017" to the table'):
        sparkcf.forget(model, ["17", "117", "118"])
    assert snapshot(model) == before
    assert list(sparkcf.forget(model, ["17", "017", "117", "118"]).values()) == [3, 3]
    assert list(sparkcf.forget(model, ["18"], tables={"users": {"exact_ids": True}}).values()) == [1, 0]


@pytest.mark.parametrize("shape", [[], ["--format", "csv"], ["--format", "json", "--nested"]])
def test_scores_in_the_folder_are_named_until_they_are_made_again(cli, model, tmp_path, shape):
    scoring = ["recommend", "--model", model, "--top-k", 1, "--output", model / "scores", "--overwrite", *shape]
    forgetting = ["forget", "--model", model, "--users", saved(tmp_path / "gone", user_id=[5])]
    cli(*scoring)
    before = snapshot(model / "scores")
    assert f"{model}/scores/part-" in cli.refused(*forgetting)
    assert snapshot(model / "scores") == before
    cli(*scoring)
    cli(*forgetting)


def test_a_bundle_in_the_folder_is_named_until_it_is_made_again(cli, model, tmp_path):
    bundling = ["bundle", "--model", model, "--output", model / "bundle", "--overwrite"]
    forgetting = ["forget", "--model", model, "--users", saved(tmp_path / "gone", user_id=[5])]
    cli(*bundling)
    before = snapshot(model / "bundle")
    assert f"{model}/bundle/users.bin" in cli.refused(*forgetting)
    assert snapshot(model / "bundle") == before
    cli(*bundling)
    cli(*forgetting)

    (model / "bundle/bundle.npz").unlink()  # no one can now tell whose rows are left
    assert f"{model}/bundle/users.bin" in cli.refused(*forgetting)


def test_a_training_that_overlaps_forgetting_saves_nothing(cli, model, shop, monkeypatch):
    fit_version = training.fit_version

    def fit_while_forgetting(*arguments):
        sparkcf.forget(model, [5])
        (model / "_resume").mkdir()
        (model / "_resume" / f"{'0' * 32}.dataset").write_text("histories")
        return fit_version(*arguments)

    monkeypatch.setattr(training, "fit_version", fit_while_forgetting)
    assert "`forget` erased users" in cli.refused(
        "train", "popularity", "--ratings", shop / "ratings", "--output", model
    )
    assert len(manifests(model)) == 1 and "5" not in stored_users(model) and not (model / "_resume").exists()
