from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from sklearn import metrics

from sparkcf.evaluation.metrics import curve_areas, list_metrics
from sparkcf.evaluation.papers.rbm_table import table_one
from sparkcf.evaluation.papers.runs import mean_over_folds, random_folds
from sparkcf.evaluation.tune import search
from tests.support import generated


@given(st.lists(st.tuples(st.booleans(), st.integers(0, 5)), min_size=2))
def test_auc_and_aupr_are_scikit_learns_ties_included(rows):
    truth, scores = map(np.array, zip(*rows))
    assume(0 < truth.mean() < 1)
    areas = curve_areas(*pd.crosstab(truth, scores).to_numpy())
    assert areas["auc"] == pytest.approx(metrics.roc_auc_score(truth, scores))
    assert areas["aupr"] == pytest.approx(metrics.average_precision_score(truth, scores))


@given(st.lists(st.booleans(), min_size=2, max_size=30).filter(any), st.integers(1, 12))
def test_ndcg_is_scikit_learns(hits, cutoff):
    ranks = np.arange(len(hits)) + 1
    found = list_metrics(np.zeros(len(hits), int), ranks, np.array(hits), np.array([sum(hits)]), cutoff)
    assert found["ndcg"][0] == pytest.approx(metrics.ndcg_score([hits], [-ranks], k=cutoff))


def test_the_search_finds_a_minimum_past_failed_trials_and_drops_a_useless_kernel():
    def run(wave):
        return [
            {"settings": each, "failed": "no"}
            if each["strength"] > 0.6
            else {"settings": each, "validation_rmse": 1 + abs(each["strength"] - 0.3)}
            for each in wave
        ]

    best, trials = search({"eta": 0.05, "strength": 0.55}, 20, run)
    assert best["settings"] == {"eta": 0, "strength": 0.3}
    assert len(trials) <= 20 and any("failed" in trial for trial in trials)


def test_an_experiment_that_fails_leaves_the_others(spark):
    found = mean_over_folds(spark, [1, 3], lambda fold, case: {"share": fold / case}, [0, 2])
    assert found == [{}, {"share": 1.0}]


def test_table_one_runs_every_row_and_the_recipe(spark):
    frames, _ = generated(60, 40, 15)
    outcome = table_one(spark, "100K", random_folds(replace(frames, ratings=frames.ratings.iloc[:, :3]))[:1])
    assert [row["our RMSE"] < 1.3 for row in outcome.figures] == [True] * 7
    assert sum(row["recipe RMSE"] is not None for row in outcome.figures) == 5
