"""A size sets a budget, so data just under it and just over it give much the same."""

import logging

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from sparkcf.backends.local import LocalBackend
from sparkcf.core.setting_groups import DataSettings
from sparkcf.dataset.inputs import Inputs
from sparkcf.dataset.reading import read_dataset
from sparkcf.evaluation import tune
from sparkcf.features import kernels
from sparkcf.io.reader import TableReader
from tests.support import generated


def test_one_id_past_those_held_whole_barely_changes_a_kernel_of_full_rank(monkeypatch, caplog):
    monkeypatch.setattr(kernels, "MOST_IDS_HELD_WHOLE", 399)
    ids = np.arange(400)
    chain = pa.table({"first": ids[:-1], "second": ids[1:], "similarity": np.full(399, 0.5)})
    root = kernels.kernel_root(LocalBackend().shard({"kernel": chain}, 2), "the kernel", 0).rows(ids.astype(str))
    matrix = np.eye(400) + 0.5 * np.eye(400, k=1) + 0.5 * np.eye(400, k=-1)
    assert root.shape[1] < 400
    np.testing.assert_allclose(root @ root.T, matrix, atol=1e-3)
    assert not caplog.text


def test_one_more_id_moves_a_roots_width_by_three_at_most():
    widths = [kernels.root_width(ids) for ids in range(1, 20_000)]
    assert np.abs(np.diff(widths)).max() <= 3
    assert (max(widths), widths[-1]) == (kernels.MOST_IDS_HELD_WHOLE, kernels.ROOT_WIDTH)


@pytest.mark.parametrize(("level", "is_shown"), [(logging.DEBUG, True), (logging.INFO, False)])
def test_only_a_verbose_log_shows_the_budgets(spark, caplog, level, is_shown):
    events = pd.DataFrame({"user_id": [1, 1, 2], "item_id": [1, 2, 1]})
    inputs = Inputs.read(TableReader(spark), {"events": events})
    with caplog.at_level(level, "sparkcf"), read_dataset(inputs, DataSettings()) as dataset:
        assert (f"overrides one: {dataset.budgets}" in caplog.text) == is_shown


@pytest.mark.cluster
def test_trials_give_the_same_figures_in_a_task_as_on_the_shards(spark, monkeypatch):
    ratings = generated(200, 60, 20)[0].ratings[["user_id", "item_id", "rating"]]
    fixed = {"epochs": 3, "exposure_rounds": 1}
    with Inputs.read(TableReader(spark), {"ratings": ratings}).dataset(DataSettings(validation=0.15)) as dataset:
        _, in_tasks, _ = tune.tune("spectral", dataset, fixed, 2)
        monkeypatch.setattr(tune, "MOST_RATINGS_IN_A_TASK", 0)
        _, on_shards, _ = tune.tune("spectral", dataset, fixed, 2)
    assert [each.settings for each in in_tasks] == [each.settings for each in on_shards]
    assert [each.validation for each in in_tasks] == pytest.approx([each.validation for each in on_shards], rel=1e-6)
