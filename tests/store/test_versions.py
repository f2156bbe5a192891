import io
import json
import shutil

import numpy as np
import pandas as pd
import pytest

import sparkcf
from sparkcf.settings import Settings
from sparkcf.store import codec, gate
from sparkcf.store.folder import ModelFolder
from sparkcf.store.output import Output
from tests.support import manifests


@pytest.fixture
def model(served, tmp_path):
    return shutil.copytree(served("bias"), tmp_path / "model")


def served_version(model):
    return sparkcf.load(model).manifest["version"]


def test_a_version_on_shrunken_data_is_kept_but_not_served(cli, model, shop, tmp_path):
    first = served_version(model)
    pd.read_parquet(shop / "ratings")[::2].to_parquet(tmp_path / "half")
    result = cli.run("train", "bias", "--ratings", tmp_path / "half", "--output", model)
    assert result.status == 3 and "shrank" in result.err
    second = manifests(model)[1]["version"]
    assert served_version(model) == first
    assert sparkcf.load(model, second).manifest["version"] == second
    assert "held back" in cli("inspect", "--model", model).out

    cli("rollback", "--model", model, "--version", second)
    assert served_version(model) == second
    cli("rollback", "--model", model)
    assert served_version(model) == first
    assert "no earlier" in cli.refused("rollback", "--model", model)


def test_a_first_version_is_served_with_a_warning_even_if_it_trails(cli, shop, tmp_path):
    command = ["train", "popularity", "--ratings", shop / "ratings", "--output", tmp_path / "m"]
    assert "because it is the folder's first" in cli(*command).err
    assert cli.run(*command).status == 3


@pytest.mark.parametrize(("error", "passes"), [(1.01, True), (1.03, False), (float("nan"), False)])
def test_the_gate_wants_a_finite_error_near_the_baselines_or_better(error, passes):
    manifest = {"validation_rmse": error, "baseline_rmse": 1.0, "data": {"ratings": 100}}
    assert (gate.objection(manifest, manifest, Settings()) is None) == passes


def test_pruning_never_takes_the_served_version(model, spark):
    folder, first = ModelFolder(spark, str(model)), served_version(model)
    for number in range(5):
        shutil.copytree(model / "versions" / first, model / "versions" / f"9{number}")
    folder.prune(3)
    assert folder.version_names() == [first, "93", "94"] and served_version(model) == first


def test_a_torn_serving_record_is_passed_over(model):
    before = served_version(model)
    (model / "serving/0000000002-abcd.json").write_text('{"version": "2')
    assert served_version(model) == before


@pytest.mark.parametrize("name", ["parameters.npz", "users/*.parquet", "manifest.json"])
def test_a_damaged_file_is_named(name, cli, model, tmp_path):
    file = next(model.glob(f"versions/*/{name}"))
    file.write_bytes(file.read_bytes()[:-9])
    message = cli.refused("recommend", "--model", model, "--output", tmp_path / "out")
    assert "damaged" in message and file.name in message


def test_a_newer_format_asks_for_an_upgrade(cli, model, tmp_path):
    next(model.glob("versions/*/manifest.json")).write_text(json.dumps({"format_version": 99}))
    assert "Upgrade sparkcf" in cli.refused("recommend", "--model", model, "--output", tmp_path / "out")


def test_a_file_can_hold_neither_a_pickle_nor_a_class_of_its_choosing():
    def file(index):
        buffer = io.BytesIO()
        np.savez(buffer, index=np.frombuffer(json.dumps(index).encode(), np.uint8), held=np.array([{}], object))
        return buffer.getvalue()

    with pytest.raises(ValueError, match="allow_pickle"):
        codec.loads(file({"is": "array", "name": "held"}))
    with pytest.raises(KeyError):
        codec.loads(file({"is": "collections.Counter"}))


def test_the_next_run_puts_back_scores_that_a_kill_left_in_mid_swap(spark, tmp_path):
    (tmp_path / "out.sparkcf-previous").mkdir()
    (tmp_path / "out.sparkcf-previous/part-0.parquet").write_text("old")
    (tmp_path / "out.sparkcf-staging-1").mkdir()
    with pytest.raises(RuntimeError), Output(spark, str(tmp_path / "out"), overwrite=True).staged():
        raise RuntimeError
    assert [path.name for path in tmp_path.iterdir()] == ["out"]
    assert (tmp_path / "out/part-0.parquet").read_text() == "old"


def test_overwrite_never_takes_an_input_or_a_folder_of_other_files(cli, model, tmp_path):
    assert "would replace the input" in cli.refused("recommend", "--model", model, "--output", tmp_path, "--overwrite")
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/thesis.txt").touch()
    assert "did not write" in cli.refused("recommend", "--model", model, "--output", tmp_path / "mine", "--overwrite")
