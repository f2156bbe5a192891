import itertools
import os
import shutil
from unittest.mock import patch

import pandas as pd
import pytest

import sparkcf
from sparkcf.backends.classic.hadoop import HadoopLocation
from sparkcf.store.folder import ModelFolder
from sparkcf.store.version import read_warm_start
from tests.support import ROOT, manifests, saved

pytestmark = pytest.mark.cluster


def stored_users(model):
    return {user for part in model.rglob("part-*.parquet") for user in pd.read_parquet(part)["user"]}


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
    assert read_warm_start(folder := ModelFolder(spark, str(model)), folder.served())[1] is None
    assert first["version"][:18] in cli("rollback", "--model", model).out
    assert sparkcf.load(model, first["version"]).manifest["replaces"] == first["version"]
    assert "id formats" in cli.refused(
        "forget", "--model", model, "--users", saved(tmp_path / "odd", user_id=["0007", "0008"])
    )


def test_forgetting_that_is_killed_at_any_write_leaves_a_whole_model_and_the_next_run_ends_it(spark, served, tmp_path):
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
