import io
import json
import os
import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from pyspark.sql import functions as F

import sparkcf
from sparkcf.backends.session import location
from sparkcf.store.folder import ModelFolder
from sparkcf.store.formats import codec
from tests.support import QUICK, manifests, saved, snapshot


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


def old_name(number):
    return f"2020010{number}T000000000-abcdef"


def test_pruning_never_takes_the_served_version(model, spark):
    folder, first = ModelFolder(location(spark, str(model))), served_version(model)
    later = [old_name(number).replace("2020", "2999") for number in range(5)]
    for name in later:
        shutil.copytree(model / "versions" / first, model / "versions" / name)
    folder.prune(3)
    assert folder.versions.names() == [first, *later[2:]] and served_version(model) == first


def test_pruning_goes_by_a_versions_name_and_takes_only_what_we_wrote(model, spark):
    folder, versions = ModelFolder(location(spark, str(model))), model / "versions"
    first, being_written = served_version(model), folder.new_version()
    for name in ("golden", *map(old_name, (1, 2, 3, 5))):
        shutil.copytree(versions / first, versions / name)
    (versions / old_name(1) / "notes.txt").write_text("mine")
    for name in ("v1", being_written, old_name(4)):
        (versions / name).mkdir()
        (versions / name / "warm.npz").write_text("bytes")
    for name in ("v1", "golden", being_written):
        os.utime(versions / name, (0, 0))
    folder.prune(2)
    assert set(os.listdir(versions)) == {first, being_written, "golden", "v1", *map(old_name, (1, 3, 5))}


def test_a_folder_that_only_happens_to_have_versions_is_no_model_folder(cli, shop, tmp_path):
    (tmp_path / "versions/v1").mkdir(parents=True)
    (tmp_path / "versions/v1/contract.pdf").write_text("signed")
    before = snapshot(tmp_path)
    assert "not a model folder" in cli.refused("train", "bias", "--ratings", shop / "ratings", "--output", tmp_path)
    assert snapshot(tmp_path) == before


def make_unreadable(file):
    """Reading it then fails with an I/O error, even for root."""
    file.unlink()
    file.symlink_to("/proc/self/mem")


needs_proc = pytest.mark.skipif(not os.path.exists("/proc/self/mem"), reason="the read fault comes from Linux's /proc")


@needs_proc
@pytest.mark.parametrize("name", ["serving/*2-*.json", "versions/*/manifest.json", "versions/*/parameters.npz"])
def test_an_outage_is_status_1_and_is_never_taken_for_damage(name, cli, model, shop, tmp_path):
    cli("rollback", "--model", model, "--version", served_version(model))
    make_unreadable(next(model.glob(name)))
    scoring = cli.run("recommend", "--model", model, "--output", tmp_path / "out")
    assert scoring.status == 1 and "error: cannot read" in scoring.err and not (tmp_path / "out").exists()
    assert cli.run("train", "bias", "--ratings", shop / "ratings", "--output", model, *QUICK).status == 1
    assert len(list(model.glob("versions/*"))) == 1 and len(list(model.glob("serving/*"))) == 2


@needs_proc
def test_an_outage_of_an_input_is_status_1(cli, tmp_path):
    make_unreadable(saved(tmp_path / "ratings", user_id=[1]))
    assert cli.run("train", "bias", "--ratings", tmp_path / "ratings", "--dry-run").status == 1


def test_a_damaged_served_version_does_not_keep_its_successor_out(cli, model, shop):
    next(model.glob("versions/*/parameters.npz")).write_text("torn")
    result = cli("train", "bias", "--ratings", shop / "ratings", "--output", model, *QUICK)
    assert "cannot apply, because the model is damaged" in result.err
    assert served_version(model) == manifests(model)[1]["version"]


def test_a_model_that_cannot_score_is_never_served(served, model):
    whole, before = sparkcf.load(served("spectral"))._version, snapshot(model)
    broken = replace(whole, users=whole.users.withColumn("state", F.substring("state", 1, 8)))
    with pytest.raises(sparkcf.InputError, match="cannot score"):
        sparkcf.Model(broken).save(model)
    assert snapshot(model) == before


def test_a_model_whose_users_stayed_on_the_workers_is_not_served(model, parts_stay_on_the_workers):
    before = snapshot(model)
    with pytest.raises(sparkcf.InputError, match="every executor share"):
        sparkcf.load(model).save(model)
    assert snapshot(model) == before


@pytest.mark.parametrize("name", ["shop{a}[1]", "models/2026-12-26T03:00:00 {50%}"])
def test_a_path_may_hold_what_hadoop_takes_for_a_pattern_or_a_scheme(name, cli, shop, tmp_path):
    place = tmp_path / name
    (place / "ratings").mkdir(parents=True)
    shutil.copy(shop / "ratings", place / "ratings/part-0.parquet")
    (place / "deny.csv").write_text("item_id\n1\n")
    cli("train", "bias", "--ratings", place / "ratings", "--output", place / "model", *QUICK)
    result = cli("recommend", "--model", place / "model", "--deny", place / "deny.csv", "--output", place / "scores")
    assert "Scored 399 users in 3,990 rows" in result.out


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
