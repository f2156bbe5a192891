"""`evaluate --lists`."""

import json

import pandas as pd
import pytest

import sparkcf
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
