"""A training that is run again skips the phases that it had finished, and gives the same model."""

import os
import pickle
import shutil

import pandas as pd
import pytest

from sparkcf.backends import resume
from sparkcf.backends.arrow_files import ArrowLocation
from sparkcf.io.outputs.folder_output import FolderOutput
from sparkcf.ranking.training import ranker_steps as learning
from sparkcf.training import models
from sparkcf.training import steps as fitting
from tests.support import log_flags, read, table_flags


def interrupted(cli, monkeypatch, module, name, *command):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(module, name, interrupt)
        assert cli.run(*command).status == 130


def lists_of(cli, model, folder):
    cli("recommend", "--model", model, "--output", folder, "--overwrite")
    return read(folder)


@pytest.mark.cluster
@pytest.mark.parametrize(
    ("name", "module", "last"),
    [
        ("lcrbm:events", learning, "fit_trending_among_peers"),
        ("lcrbm", fitting, "scorer_of"),
        ("spectral", learning, "fit_and_choose"),
        ("spectral:events", learning, "fit_and_choose"),
    ],
)
def test_a_resumed_training_gives_the_same_lists(name, module, last, cli, served, log, shop, monkeypatch, tmp_path):
    model, _, of_events = name.partition(":")
    command = ["train", model, *(log_flags(log) if of_events else table_flags(shop)), "--output", tmp_path / "model"]
    command += ["--set", "epochs=3", "--set", "exposure_rounds=1"]
    interrupted(cli, monkeypatch, module, last, *command)
    printed = cli(*command).out
    assert "Resuming" in printed
    assert "epoch" not in printed.replace("epochs", "") and " again, since" not in printed
    pd.testing.assert_frame_equal(
        *(lists_of(cli, each, tmp_path / "lists") for each in (tmp_path / "model", served(name)))
    )
    assert sorted(os.listdir(tmp_path / "model")) == ["serving", "versions"]


@pytest.mark.cluster
def test_a_model_that_was_cut_short_starts_again_and_other_data_reads_nothing_back(cli, shop, monkeypatch, tmp_path):
    ratings = shutil.copy(shop / "ratings", tmp_path)
    command = ["train", "lcrbm", "--ratings", ratings, "--set", "epochs=4", "--set", "ranker=exposure", "--output"]
    cli(*command, tmp_path / "plain")
    interrupted(cli, monkeypatch, models, "fit_model", *command, tmp_path / "model")
    shutil.copytree(tmp_path / "model", tmp_path / "other")
    with monkeypatch.context() as patch:
        patch.setattr(models, "fit_statistics", lambda *_: 1 / 0)
        cli(*command, tmp_path / "model")
    pd.testing.assert_frame_equal(*(lists_of(cli, tmp_path / each, tmp_path / "lists") for each in ("model", "plain")))
    pd.read_parquet(ratings).assign(rating=lambda table: 6 - table["rating"]).to_parquet(ratings, index=False)
    assert "did not finish" not in cli(*command, tmp_path / "other").out


def run_phases(folder, computed):
    def phase(name, compute=lambda: ""):
        def recorded():
            result = compute() + name
            computed.append(name)
            return result

        return resume.remembered_phase("phase", recorded)

    with resume.resuming(resume.Checkpoints(ArrowLocation(None, str(folder)), "0" * 32)):
        return phase("a"), phase("c", lambda: phase("b")), phase("d")


@pytest.mark.parametrize(
    ("torn", "again"), [([], []), (["phase-2"], ["c"]), (["phase-2", "phase-2.phase-1"], ["b", "c"])]
)
def test_only_a_phase_whose_checkpoint_is_torn_is_computed_again(torn, again, tmp_path):
    assert run_phases(tmp_path, []) == ("a", "bc", "d")
    for name in torn:
        file = tmp_path / f"{'0' * 32}.{name}"
        file.write_bytes(file.read_bytes()[:-1])
    computed = []
    assert run_phases(tmp_path, computed) == ("a", "bc", "d") and computed == again


def test_forgetting_takes_every_releases_checkpoints_and_nothing_else(tmp_path):
    run_phases(tmp_path, [])
    (tmp_path / f"{'1' * 32}.shards").mkdir()
    for name in ("notes.txt", f"{'1' * 32}.dataset", f"{'1' * 32}.{'a' * 16}", f"{'1' * 32}.shards/part-0.parquet"):
        (tmp_path / name).write_text("")
    resume.forget_trainings(ArrowLocation(None, str(tmp_path)))
    assert os.listdir(tmp_path) == ["notes.txt"]


@pytest.mark.parametrize("code", [os.system, eval, FolderOutput, resume.forget_trainings])
def test_an_entry_can_name_no_code(code):
    with pytest.raises(pickle.UnpicklingError, match="is not data"):
        resume.load_data(pickle.dumps(code))
