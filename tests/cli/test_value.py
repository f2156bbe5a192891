"""`--value-col` and `--rank-by value`, through the commands."""

import json

import numpy as np
import pandas as pd
import pytest

import sparkcf
from tests.support import QUICK, manifests, read, saved, shop_log

pytestmark = pytest.mark.cluster
PAIR = ["user_id", "item_id"]


def priced(events):
    """Some values are blank, and some items lose money."""
    margins = 400.0 * (events["item_id"] % 5) - 100.25
    return events.assign(margin=margins.mask(events["timestamp"] % 11 == 0))


def as_accountants_write(events):
    text = events["margin"].map(lambda value: f"(${-value:,.2f})" if value < 0 else f"${value:,.2f}", "ignore")
    return events.assign(margin=text)


@pytest.fixture(scope="module")
def trained(cli, tmp_path_factory):
    """A folder with the events and the test as CSV, and a model; what its training printed; and the test."""
    folder = tmp_path_factory.mktemp("value")
    frames, test = shop_log()
    test = priced(pd.concat([test, test]))  # a test's identical rows all count
    as_accountants_write(priced(frames.events)).to_csv(folder / "events.csv", index=False)
    as_accountants_write(test).to_csv(folder / "test.csv", index=False)
    flags = ["--events", folder / "events.csv", "--value-col", "margin", "--output", folder / "model"]
    result = cli("train", "spectral", *flags, *QUICK)
    return folder, result.out + result.err, test


def test_training_prints_the_trade_off_that_the_manifest_has(trained):
    folder, printed, _ = trained
    found = manifests(folder / "model")[0]["value"]
    assert found["value_gain"] > 0
    assert f"to the power {found['power']:.2f}" in printed
    assert f"by {found['value_gain']:+.1%}, and their number by {found['hits_gain']:+.1%}" in printed


def test_evaluate_reports_the_tests_money_on_the_listed_pairs(cli, trained, tmp_path):
    folder, _, test = trained
    cli("recommend", "--model", folder / "model", "--rank-by", "value", "--output", tmp_path / "lists")
    earned = read(tmp_path / "lists").astype(dict.fromkeys(PAIR, int)).merge(test, on=PAIR)["margin"].sum()

    model = sparkcf.load(folder / "model")
    renamed = test.rename(columns={"margin": "profit"})
    figures = model.evaluate(renamed, rank_by="value", value_col="profit")
    assert figures["value_at_10"] == pytest.approx(earned)
    assert figures["value_per_user_at_10"] == pytest.approx(earned / figures["ranked_users"])
    assert model.evaluate(str(folder / "test.csv"))["value_at_10"] < earned

    shop_log()[0].events.to_csv(tmp_path / "history.csv", index=False)  # which has no values
    flags = ["--events", tmp_path / "history.csv", "--test", folder / "test.csv", "--value-col", "margin"]
    printed = cli("evaluate", "--lists", tmp_path / "lists", *flags, "--output", tmp_path / "judged").out
    figures = json.loads((tmp_path / "judged/metrics.json").read_text())
    assert figures["value_at_10"] == pytest.approx(earned)
    assert 0 < figures["baselines"]["trending"]["value_at_10"] < earned
    assert "value per user" in printed


def test_late_rows_bring_their_values_and_may_name_new_items_and_users(trained):
    folder, _, test = trained
    model = sparkcf.load(folder / "model")
    late = pd.DataFrame({"user_id": [900_001, 900_002] * 3, "item_id": np.repeat([4, 9, 900_003], 2)})
    late = late.assign(timestamp=test["timestamp"].max(), margin=[1500, -500, 1500, 1500, np.nan, np.nan])
    options = {"for_users": [900_001, 900_002, 900_004], "include_seen": True, "explain": True}
    lists = model.recommend(300, rank_by="value", events=late, **options).toPandas().astype(dict.fromkeys(PAIR, int))
    scores = lists.pivot(index="item_id", columns="user_id", values="score")
    assert scores.notna().all().all() and scores.shape[1] == 3
    assert scores.loc[4, 900_001] > scores.loc[4, 900_002]
    assert scores.loc[9, 900_001] == pytest.approx(scores.loc[9, 900_002], rel=0.2)
    assert scores[900_004].rank(ascending=False)[900_003] > 10


def test_what_cannot_be_done_by_value_is_refused(cli, served, trained, log, tmp_path):
    folder, *_ = trained
    output = ["--output", tmp_path / "output"]
    by_value = ["recommend", "--rank-by", "value", *output, "--model"]
    assert "Train it again with --value-col" in cli.refused(*by_value, served("bias"))
    carts = saved(tmp_path / "carts", basket_id=[1], item_id=[1])
    assert "does not go with --rank-by value" in cli.refused(*by_value, folder / "model", "--for-baskets", carts)
    lacking = cli.refused("evaluate", "--model", folder / "model", "--test", log / "test", "--value-col", "margin")
    assert "has no value column named 'margin'" in lacking

    train = ["train", "trending", *output, "--value-col", "spend"]
    ids = {"user_id": [1, 2], "item_id": [1, 2]}
    assert "--events is not given" in cli.refused(*train, "--ratings", saved(tmp_path / "rated", **ids, rating=[1, 5]))
    assert "has no value column named 'spend'" in cli.refused(*train, "--events", log / "events")
    for spend, reason in (
        (["$1", "2 €"], "several currencies"),
        (["$1", "free"], 'holds "free"'),
        (["$1,250", "$2,125"], "thousands or decimals"),
        ([0, None], "blank or 0 in every event"),
    ):
        assert reason in cli.refused(*train, "--events", saved(tmp_path / "events", **ids, spend=spend))


def test_compare_shows_the_value_and_tune_does_not(cli, trained, tmp_path):
    folder, _, _ = trained
    flags = ["--events", folder / "events.csv", "--value-col", "margin", *QUICK]
    compared = cli("compare", "--models", "trending", "--no-baselines", *flags, "--output", tmp_path / "compared")
    (result,) = json.loads((tmp_path / "compared/results.json").read_text())
    assert f"{result['value_at_10']:,.2f}" in compared.out
    tuned = cli("tune", "spectral", "--trials", 1, *flags, "--output", tmp_path / "tuned")
    assert "Value:" not in tuned.out + tuned.err and "--events ... --output model" in tuned.out
