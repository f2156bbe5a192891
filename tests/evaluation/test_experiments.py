import pytest

from sparkcf.cli.config import read_config
from sparkcf.core.metrics import RMSE
from sparkcf.evaluation.in_process import fit_locally
from sparkcf.evaluation.papers.rbm_table import table_one
from sparkcf.evaluation.papers.runs import mean_over_folds, random_folds
from sparkcf.evaluation.tune import Trial, ladders, search
from tests.support import ROOT, two_camps


def test_the_search_finds_a_minimum_past_failed_trials_and_drops_a_useless_kernel():
    def run(wave):
        return [
            Trial(each, failure="no") if each["strength"] > 0.6 else Trial(each, 1 + abs(each["strength"] - 0.3))
            for each in wave
        ]

    best, trials = search({"eta": 0.05, "strength": 0.55}, ladders("spectral"), RMSE, 20, run)
    assert best.settings == {"eta": 0, "strength": 0.3}
    assert len(trials) <= 20 and any(trial.failure for trial in trials)


def test_an_experiment_that_fails_leaves_the_others(spark):
    found = mean_over_folds(spark, [1, 3], lambda fold, case: {"share": fold / case}, [0, 2])
    assert found == [{}, {"share": 1.0}]


def test_table_one_runs_every_row_and_the_recipe(spark):
    frames = two_camps()[0]
    training, test = fold = random_folds(frames)[0]
    outcome = table_one(spark, "100K", [fold])
    of_the_mean = frames.ratings["rating"].std()
    assert [row["our RMSE"] < 0.5 * of_the_mean for row in outcome.figures] == [True] * 7
    recipe = read_config(str(ROOT / "conf/lcrbm-paper.toml"))[1]
    rbms = [(name, side) for side in ("item", "user") for name in ("lcrbm", "sparse-lcrbm")] + [("rbm", "user")]
    expected = [fit_locally(name, training, side=side, **recipe).errors(test)["rmse"] for name, side in rbms]
    found = [row["recipe RMSE"] for row in outcome.figures]
    assert found[:5] == pytest.approx(expected, rel=1e-4) and found[5:] == [None, None]
