"""Drivers that are killed, and jobs that overlap."""

import json
import shutil
import signal

import pytest

import sparkcf
from tests.support import manifests, read, table_flags

pytestmark = pytest.mark.cluster
QUICK = ("--set", "epochs=8", "--set", "gate_error=1", "--verbose")


@pytest.fixture
def model(served, tmp_path):
    return shutil.copytree(served("lcrbm"), tmp_path / "model")


def appears(folder, pattern):
    before = set(folder.glob(pattern))
    return lambda: set(folder.glob(pattern)) - before


def assert_complete(scores, top_ks):
    summary, rows = json.loads((scores / "_summary.json").read_text()), read(scores)
    assert len(rows) == summary["rows"] and len(rows) in [400 * top_k for top_k in top_ks]


@pytest.mark.parametrize(
    "moment",
    [
        "held out for validation",
        "epoch 2/",
        "versions/*/users",
        "versions/*/users/_SUCCESS",
        "versions/*/parameters.npz",
        "versions/*/manifest.json",
        "serving/*.json",
    ],
)
def test_a_training_killed_at_any_moment_leaves_a_whole_model(moment, submit, cli, model, shop):
    flags = [*table_flags(shop), *QUICK, "--output", model]
    reached = moment if " " in moment else appears(model, moment)
    training = submit("train_lcrbm.py", *flags)
    training.until(reached)
    assert training.kill() == -signal.SIGKILL

    assert sparkcf.load(model).recommend(3).count() == 1200
    cli("train", "lcrbm", *flags)
    assert sparkcf.load(model).manifest["version"] == max(path.name for path in model.glob("versions/*"))


@pytest.mark.parametrize("moment", ["_claim", "new/_temporary", "new/_SUCCESS", "mid-swap", "swapped"])
def test_a_scoring_killed_at_any_moment_leaves_complete_scores(moment, submit, cli, model, tmp_path):
    scores, previous = tmp_path / "scores", tmp_path / ".scores.sparkcf-previous"
    flags = ["--model", model, "--output", scores, "--overwrite"]
    cli("recommend", *flags, "--top-k", 3)
    old_part, swapped = next(scores.glob("part-*")), appears(scores, "part-*")
    staged = appears(tmp_path, f".scores.sparkcf-staging-*/{moment}")
    scoring = submit("score.py", *flags, "--top-k", 5)
    scoring.until(swapped if moment == "swapped" else lambda: staged() or not old_part.exists())
    assert scoring.kill() == -signal.SIGKILL

    assert_complete(scores if scores.exists() else previous, [3, 5])
    cli("recommend", *flags, "--top-k", 4)
    assert_complete(scores, [4])
    assert [path.name for path in tmp_path.glob("*scores*")] == ["scores"]


def test_two_trainings_at_once_both_end_whole_and_a_reader_keeps_its_version(submit, cli, model, shop):
    reader = sparkcf.load(model)
    before = reader.recommend(3).collect()
    flags = [*table_flags(shop), *QUICK, "--output", model]
    trainings = [submit(job, *flags) for job in ("train_lcrbm.py", "train_spectral.py")]
    trainings[0].until("epoch 2/")
    assert reader.recommend(3).collect() == before
    for training in trainings:
        training.finish()

    assert reader.recommend(3).collect() == before
    assert sorted(manifest["model"] for manifest in manifests(model)) == ["lcrbm", "lcrbm", "spectral"]
    assert "unusable" not in cli("inspect", "--model", model).out
    assert sparkcf.load(model).manifest["version"] != reader.manifest["version"]


def test_a_killed_write_leaves_the_old_catalog_table(submit, model, tmp_path):
    """Each job opens the metastore in its working folder afresh."""
    table, warehouse = (
        ["--model", model, "--output", "table:default.scores", "--overwrite"],
        tmp_path / "spark-warehouse",
    )
    submit("score.py", *table, "--top-k", 3).finish()
    scoring = submit("score.py", *table, "--top-k", 100)
    scoring.until(appears(warehouse, "*staging*/_temporary"))
    assert scoring.kill() == -signal.SIGKILL

    submit("audience.py", *table[:2], "--for-items", "table:default.scores", "--output", "audiences").finish()
    assert set(read(tmp_path / "audiences")["item_id"]) == set((old := read(warehouse / "scores"))["item_id"])
    assert len(old) == 1200
    submit("score.py", *table, "--top-k", 4).finish()
    assert [path.name for path in warehouse.iterdir()] == ["scores"] and len(read(warehouse / "scores")) == 1600
