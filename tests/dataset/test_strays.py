"""Ratings that are not on the scale of the others."""

import re
from functools import partial

import numpy as np
import pandas as pd
import pytest

import sparkcf
from sparkcf.core.scale import extremes
from sparkcf.core.setting_groups import DataSettings
from sparkcf.dataset.cleaning.markers import require_one_scale
from sparkcf.dataset.cleaning.ratings import RatingSchema
from sparkcf.dataset.cleaning.strays import stray_ratings
from sparkcf.errors import InputError
from sparkcf.evaluation.in_process import Frames, fit_locally
from tests.support import QUICK, generated, manifests

STARS = [1, 2, 3, 4, 5] * 1000
RNG = np.random.default_rng(0)


def refused(ratings, unrated=None):
    """The values that the message would declare unrated."""
    ends = extremes(pd.Series(ratings, dtype=np.float32).value_counts())
    try:
        require_one_scale(ends, len(ratings), [], RatingSchema(unrated=unrated))
    except InputError as error:
        return [float(each) for each in re.search(r"--set ratings.unrated=(\S+)", str(error))[1].split(",")]
    return []


@pytest.mark.parametrize(
    ("usual", "odd"),
    [
        *((STARS, [stray]) for stray in (55, 99, -1, 0.05, 7, 10, 5.5)),
        (STARS, [-99, 7, 12, 44, 55]),
        (STARS, [55] * 30),
        (STARS, [55] * 300),
        (STARS, [-1] * 30),
        (STARS, [-1] * 300 + [55]),
        ([*STARS, 6, 3.5], [55]),
        (STARS[:60], [55]),
        ([0, 1] * 500, [55]),
        (np.arange(1, 11).repeat(50) / 2, [45]),
        (np.arange(1, 11).repeat(50), [99] * 100),
        (np.arange(1, 11).repeat(40), [0] * 700),
        (np.arange(11).repeat(50), [-1] * 50),
        (np.arange(101).repeat(20), [999]),
        (RNG.uniform(-10, 10, 5000), [99] * 20),
        (RNG.normal(3, 1, 500), [-40, 55]),
    ],
)
def test_ratings_off_the_scale_are_refused_by_name(usual, odd):
    assert refused([*usual, *odd]) == sorted(set(odd))


@pytest.mark.parametrize(
    "ratings",
    [
        [*STARS, 0],
        [*STARS, 6],
        [*STARS, 3.5],
        [0] * 5000 + [1],
        [1, 2] * 50 + [10] * 20,
        [1] * 5000 + [2] * 200 + [5] * 20,
        [1, *np.arange(3, 11).repeat(50)],
        *(np.repeat(levels, 50) for levels in (range(11), range(-2, 3), range(-10, 11), [-1, 1, 2], [1, 2, 3, 5, 10])),
        np.repeat([0.5, 1, 2, 3, 4, 5], 50),
    ],
)
def test_an_ordinary_scale_is_taken(ratings):
    assert refused(ratings) == []


def test_long_tails_are_hardly_ever_taken_for_strays():
    rng = np.random.default_rng(1)
    draws = [
        lambda size: rng.lognormal(0, 2, size),
        lambda size: rng.pareto(1, size),
        lambda size: rng.zipf(2, size),
        lambda size: rng.geometric(0.5, size),
        lambda size: rng.standard_t(3, size),
    ]
    samples = [draw(size) for draw in draws for size in (300, 5000) for _ in range(20)]
    assert sum(bool(stray_ratings(extremes(pd.Series(each).value_counts()), len(each))) for each in samples) <= 2


def test_a_declared_marker_hides_no_stray_and_every_rating_can_be_declared_true():
    assert refused([*STARS, 55], unrated=["0"]) == [0, 55]
    assert refused([*STARS, 55], unrated=[]) == []


def test_a_far_rating_that_is_declared_true_moves_no_good_rating_and_overflows_nothing(monkeypatch):
    monkeypatch.setattr("sparkcf.evaluation.in_process.RatingSchema", partial(RatingSchema, unrated=[]))
    ratings = generated()[0].ratings
    model = fit_locally("lcrbm", Frames(ratings.assign(rating=np.r_[55, ratings["rating"][1:]])), epochs=3)
    scale = model.pipeline.scorer.scale
    assert (scale.high, scale.good_from(None)) == (55, 3.5) and np.isfinite(model.predict(ratings)).all()


def test_a_stray_that_was_merged_with_a_repeat_is_named_as_the_table_has_it():
    ratings = pd.DataFrame({"user": np.r_[:5000, 0] // 50, "item": np.r_[:5000, 0] % 50, "rating": [*STARS, 55]})
    with pytest.raises(InputError, match=r"ratings\.unrated=55 "), Frames(ratings).dataset(DataSettings()):
        pass


@pytest.mark.cluster
def test_the_remedies_for_a_stray_and_an_unreadable_time_work(cli, shop, tmp_path):
    clean = pd.read_parquet(shop / "ratings")[["user_id", "item_id", "rating"]]
    strays = pd.read_parquet(shop / "test")[:2].assign(rating=[55, 0.05])
    pd.concat([clean, strays[clean.columns]]).assign(time="soon").to_csv(tmp_path / "ratings.csv", index=False)
    command = ["train", "bias", "--ratings", tmp_path / "ratings.csv", "--output", tmp_path / "model", *QUICK]
    for remedy in ("ratings.unrated=0.05,55", "ratings.ignore=time"):
        assert f"--set {remedy}" in cli.refused(*command)
        command += ["--set", remedy]
    cli(*command)
    data = manifests(tmp_path / "model")[0]["data"]
    assert data["ratings"] == len(clean) and data["scale"].startswith("1 to 5 (5 levels)")
    test = pd.read_parquet(shop / "test")
    with pytest.raises(InputError, match="Put the test ratings on that scale"):
        sparkcf.load(tmp_path / "model").evaluate(test.assign(rating=np.r_[77, test["rating"][1:]]))
