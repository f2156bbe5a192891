"""Time in ratings."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import sparkcf
from sparkcf.evaluation.in_process import Frames, fit_locally
from sparkcf.models.drift import _AROUND, Drift, _Errors
from sparkcf.models.predictor import tilted
from sparkcf.samples.shop import START
from tests.support import local_lists, sittings

QUICK = {"epochs": 4, "exposure_rounds": 2, "validation": 0.15}


TRAIN, TEST = sittings()


@cache
def fitted(name):
    return fit_locally(name, Frames(TRAIN), **QUICK)


@pytest.mark.parametrize("name", ["spectral", "lcrbm", "blend"])
def test_a_pairs_time_lowers_the_error(name):
    timeless = fit_locally(name, Frames(TRAIN.iloc[:, :3]), **QUICK)
    assert fitted(name).errors(TEST)["rmse"] < 0.8 * timeless.errors(TEST)["rmse"]


def test_times_that_tell_nothing_leave_the_model_as_it_is():
    assert not isinstance(fit_locally("spectral", Frames(sittings(0, 0)[0]), **QUICK).fit.predictor, Drift)


def test_with_no_time_a_prediction_is_for_now():
    train = sittings(moods=0.2)[0]
    pairs = pd.MultiIndex.from_product([range(300), range(100)]).to_frame()
    timed, timeless = (fit_locally("spectral", Frames(each), **QUICK) for each in (train, train.iloc[:, :3]))
    moved = (timed.predict(pairs) - timeless.predict(pairs)).reshape(300, 100)
    assert moved[1::2].mean() > 0.05 and moved[::2].mean() < -0.05
    assert moved[:, 0].mean() > moved[:, 1:].mean(0).max()
    lists = local_lists(timed, 3, rank_by="rating", include_seen=True)
    best = np.sort(timed.predict(pairs).reshape(300, 100))[:, -1]
    np.testing.assert_allclose(lists.groupby(lists["user_id"].astype(int))["score"].max(), best, atol=1e-5)


def test_a_windows_mean_is_of_that_users_errors_in_it():
    drift, users = fitted("spectral").fit.predictor, fitted("spectral").users[:20]
    inner, pairs = drift._inner(users), users.interactions
    errors = pd.Series(pairs.ratings - drift.model.pairs(inner, pairs.rows, pairs.items))
    errors, gaps = errors - errors.groupby(pairs.rows).transform("mean"), pairs.times - pairs.times[:, None]
    inside = (
        (pairs.rows == pairs.rows[:, None]) & (gaps >= _AROUND[0, :, None, None]) & (gaps < _AROUND[1, :, None, None])
    )
    found = _Errors.of(drift.model, inner, drift.deviation).means(pairs.rows, pairs.times, _AROUND)
    np.testing.assert_allclose(found.T, inside @ errors.to_numpy() / (inside.sum(2) + 10), atol=1e-5)


@given(st.lists(st.floats(0, 1), min_size=5, max_size=5).filter(lambda each: sum(each) > 0.1), st.floats(1.01, 4.99))
def test_a_tilted_distribution_has_the_wanted_mean(masses, mean):
    moved = tilted(np.array([masses]) / sum(masses), np.arange(1.0, 6), np.array([mean]))
    assert moved.sum() == pytest.approx(1) and moved[0] @ np.arange(1, 6) == pytest.approx(mean, abs=1e-4)


@pytest.mark.cluster
def test_predict_and_evaluate_read_the_pairs_times(cli, tmp_path):
    sparkcf.train("lcrbm", TRAIN, ranker="exposure", **QUICK).save(str(tmp_path / "model"))
    model, local = sparkcf.load(str(tmp_path / "model")), fitted("lcrbm")
    pairs = pd.concat([TEST[:200], TEST[:200].assign(timestamp=START), TEST[:5], TEST[:5].assign(timestamp=np.nan)])
    pairs["expected"] = local.predict(pairs)
    spelt = pd.to_datetime(pairs["timestamp"], unit="s").dt.strftime("%Y-%m-%d %H:%M:%S")
    pairs.assign(timestamp=spelt).to_csv(tmp_path / "pairs.csv", index=False)
    rows = model.predict(str(tmp_path / "pairs.csv"), probabilities=True).toPandas()
    assert len(rows) == len(pairs)
    np.testing.assert_allclose(rows["prediction"], rows["expected"].astype(float), atol=1e-3)
    means = [sum(level * chance for level, chance in dict(each).items()) for each in rows["probabilities"]]
    np.testing.assert_allclose(means, rows["prediction"], atol=1e-3)
    assert model.evaluate(TEST)["rmse"] == pytest.approx(local.errors(TEST)["rmse"], abs=1e-3)
    TEST[:3].assign(timestamp="soon").to_csv(tmp_path / "vague.csv", index=False)
    command = ["predict", "--model", tmp_path / "model", "--pairs", tmp_path / "vague.csv"]
    command += ["--output", tmp_path / "now"]
    assert '"soon", which is no time' in cli.run(*command).err
    cli(*command, "--set", "pairs.ignore=timestamp")
    for_now = local.predict(TEST[:3].drop(columns="timestamp"))
    assert sorted(pd.read_parquet(tmp_path / "now")["prediction"]) == pytest.approx(sorted(for_now), abs=1e-3)
