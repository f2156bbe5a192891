"""A training that is run again reads back what it had computed, and gives the same model."""

import os
import pickle
import shutil
from functools import wraps

import pandas as pd
import pytest

from sparkcf.backends import resume
from sparkcf.io.outputs.folder_output import Output
from sparkcf.models.rbm import training
from sparkcf.ranking.training import steps as learning
from sparkcf.store import saved_dataset
from sparkcf.training import steps as fitting
from tests.support import log_flags, read, table_flags


@pytest.fixture
def everything_is_kept(monkeypatch):
    for module, name, value in (
        (resume, "_SHORTEST_TRAINING", 0),
        (resume, "_BUDGET", 1),
        (saved_dataset, "_WORTH_SAVING", 0),
    ):
        monkeypatch.setattr(module, name, value)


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
        ("lcrbm:events", learning, "fit_peers"),
        ("lcrbm", fitting, "scorer_of"),
        ("spectral", learning, "choose"),
        ("spectral:events", learning, "choose"),
    ],
)
def test_a_resumed_training_gives_the_same_lists(
    name, module, last, cli, served, log, shop, everything_is_kept, monkeypatch, tmp_path
):
    model, _, of_events = name.partition(":")
    command = ["train", model, *(log_flags(log) if of_events else table_flags(shop)), "--output", tmp_path / "model"]
    command += ["--set", "epochs=3", "--set", "exposure_rounds=1"]
    interrupted(cli, monkeypatch, module, last, *command)
    printed = cli(*command).out
    assert "The tables are as they were" in printed and "Resuming" in printed
    assert "epoch" not in printed.replace("epochs", "") and " again, since" not in printed
    pd.testing.assert_frame_equal(
        *(lists_of(cli, each, tmp_path / "lists") for each in (tmp_path / "model", served(name)))
    )
    assert sorted(os.listdir(tmp_path / "model")) == ["serving", "versions"]


@pytest.mark.cluster
def test_rounds_of_an_unfinished_model_are_read_back_but_never_for_other_data(
    cli, shop, everything_is_kept, monkeypatch, tmp_path
):
    ratings = shutil.copy(shop / "ratings", tmp_path)
    command = ["train", "lcrbm", "--ratings", ratings, "--set", "epochs=4", "--set", "ranker=exposure", "--output"]
    cli(*command, tmp_path / "plain")
    interrupted(cli, monkeypatch, training.Newcomers, "of", *command, tmp_path / "model")
    shutil.copytree(tmp_path / "model", tmp_path / "other")
    with monkeypatch.context() as patch:
        patch.setattr(training, "train_on_shard", wraps(training.train_on_shard)(lambda *_: 1 / 0))
        cli(*command, tmp_path / "model")
    pd.testing.assert_frame_equal(*(lists_of(cli, tmp_path / each, tmp_path / "lists") for each in ("model", "plain")))
    pd.read_parquet(ratings).assign(rating=lambda table: 6 - table["rating"]).to_parquet(ratings, index=False)
    assert "did not finish" not in cli(*command, tmp_path / "other").out


@pytest.mark.parametrize("code", [os.system, eval, Output, resume.forget_trainings])
def test_an_entry_can_name_no_code(code):
    with pytest.raises(pickle.UnpicklingError, match="is not data"):
        resume.load_data(pickle.dumps(code))
