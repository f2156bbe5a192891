"""`evaluate --lists`."""

import json

import numpy as np
import pandas as pd
import pytest

import sparkcf
from sparkcf.backends.session import location
from sparkcf.io.outputs.delivery import write_rows
from tests.support import log_flags, read

pytestmark = pytest.mark.cluster


def test_our_own_lists_get_the_models_figures_and_the_answers_get_1(cli, grocer, tmp_path):
    def judged(*flags):
        printed = cli(
            "evaluate", *flags, "--test", grocer / "test", "--output", tmp_path / "figures", "--overwrite"
        ).out
        return json.loads((tmp_path / "figures/metrics.json").read_text()), printed

    cli("recommend", "--model", grocer / "model", "--output", tmp_path / "ours")
    read(tmp_path / "ours").to_csv(tmp_path / "copy.csv", index=False)
    pd.read_parquet(grocer / "test").assign(rank=lambda rows: rows.groupby("user_id").cumcount()).to_parquet(
        tmp_path / "answers"
    )
    own, (given, printed) = (
        judged("--model", grocer / "model")[0],
        judged("--lists", tmp_path / "ours", "--lists", tmp_path / "copy.csv", *log_flags(grocer)),
    )
    for key in own.keys() - {"version", "by_history", "by_basis", "calibration"}:
        assert given[key] == pytest.approx(own[key]), key
    assert own.keys() <= given.keys() and given["best"] is None and "cannot tell" in printed
    assert given["diversity"] > 0 and given["novelty"] > given["baselines"]["popularity"]["novelty"]
    both = judged("--lists", tmp_path / "ours", "--lists", tmp_path / "answers", "--events", grocer / "events")[0]
    assert both["best"] == str(tmp_path / "answers") and both["lists"][both["best"]]["ndcg_at_10"] == pytest.approx(1)


def test_lists_are_judged_on_ratings_too(spark, served, shop):
    model = sparkcf.load(served("bias"))
    given = sparkcf.evaluate_lists(model.recommend(), shop / "test", ratings=shop / "ratings", users=shop / "users")
    assert given["ndcg_at_10"] == pytest.approx(model.evaluate(shop / "test")["ndcg_at_10"]) and given["rmse"] is None


@pytest.fixture(scope="module")
def experiment():
    """200 users with one item to find. The lists have it first for every third user, and lack it for the others."""
    users = pd.Series([f"+{user}x" for user in range(200)])
    history = pd.DataFrame({"user": users, "item": [f"@{user % 5}" for user in range(200)]})
    test = pd.DataFrame({"user": users, "item": "=new"})
    lists = pd.DataFrame({"user": users, "item": np.where(users.index % 3, "-other", "=new"), "rank": 1})
    return history, test, lists, pd.DataFrame({"item": ["=new", "-other", "@0"]})


def test_each_arm_is_judged_on_its_own_users(spark, experiment):
    history, test, lists, items = experiment
    tables = [lists[20:], lists[:20], lists[21::3]]  # the last leaves out the first one's misses
    found = sparkcf.evaluate_lists(tables, test, events=history, items=items)
    large, small, easy = found["lists"].values()
    assert [each["ranked_users"] for each in (large, small, easy)] == [180, 20, 60]
    assert [each["ndcg_at_10"] for each in (large, small, easy)] == pytest.approx([60 / 180, 7 / 20, 1])
    assert large["ndcg_differences"]["lists 2"]["low"] < -0.15 < 0.15 < large["ndcg_differences"]["lists 2"]["high"]
    assert easy["ndcg_differences"]["lists 1"] == {"difference": 0, "low": 0, "high": 0}
    assert easy["ndcg_differences"]["lists 2"]["low"] > 0 and found["best"] is None


def test_the_apostrophes_of_our_csv_are_taken_off(spark, experiment, tmp_path):
    history, test, lists, items = experiment
    write_rows(spark.createDataFrame(lists), location(spark, str(tmp_path / "lists")), "csv", None)
    assert "'=new" in "".join(part.read_text() for part in (tmp_path / "lists").glob("part-*"))
    found = sparkcf.evaluate_lists(tmp_path / "lists", test, events=history, items=items)
    assert (found["ranked_users"], found["ndcg_at_10"]) == (200, pytest.approx(67 / 200))


def test_a_test_that_judges_nobody_or_respells_the_ids_is_refused(spark, experiment):
    history, test, lists, items = experiment
    for unfit, cause in ((test[100:], "nobody can be judged"), (test.assign(item="=NEW"), "test.exact_ids")):
        with pytest.raises(sparkcf.InputError, match=cause):
            sparkcf.evaluate_lists(lists[:100], unfit, events=history, items=items)


def test_a_test_event_of_an_unclear_kind_is_refused(cli, served, log, tmp_path):
    pd.read_parquet(log / "test").assign(event="downloadReport").to_parquet(tmp_path / "test")
    said = cli.refused("evaluate", "--model", served("trending:events"), "--test", tmp_path / "test")
    assert "kinds.downloadreport=auto" in said
