"""For seeded requests of each kind, with rules and late rows, the live lists are those of the batch commands."""

import pandas as pd
import pytest

import sparkcf
from benchmarks.live.agreement import DIFFERENT, SAME, Comparison
from benchmarks.live.traffic import KINDS
from tests.support import ROOT, log_flags

pytestmark = pytest.mark.cluster
STORED = ["format-1/blend", "format-2/reranked-ratings", "format-2/events-text", "format-3/reranked-events-lcrbm"]


def assert_agrees(comparison, kinds=KINDS):
    for kind in kinds:
        verdicts = comparison.verdicts(kind, 60)
        assert not verdicts[DIFFERENT] and verdicts[SAME] >= 0.9 * verdicts.total(), (kind, verdicts)


@pytest.mark.parametrize(("seed", "name"), list(enumerate(["lcrbm:events", "spectral:events", "lcrbm", "spectral"])))
def test_both_main_models_agree_on_events_and_on_ratings(seed, name, served, cli, tmp_path):
    flags = ["--cap", "genres=4", "--reserve", "2:year > 2010"] if seed % 2 else []
    assert_agrees(Comparison(cli, served(name), tmp_path, seed, flags))


@pytest.mark.parametrize(("seed", "name"), list(enumerate(STORED)))
def test_stored_models_of_every_format_agree(seed, name, cli, tmp_path):
    assert_agrees(Comparison(cli, ROOT / "tests/store" / name, tmp_path, seed), ("user", "cart", "together"))


def test_features_values_and_new_items_agree(log, cli, tmp_path):
    events = pd.read_parquet(log / "events").dropna(subset="user_id")
    events.assign(spend=1 + events["item_id"] % 7).to_parquet(tmp_path / "events")
    pairs = events[["user_id", "item_id"]].drop_duplicates()
    pairs.sample(frac=0.5, random_state=0).assign(wished=1).to_parquet(tmp_path / "pairs")
    pd.read_parquet(log / "items").eval("item_id = item_id + 50").to_parquet(tmp_path / "launches")
    features = ["--features", tmp_path / "pairs"]
    tables = ["--events", tmp_path / "events", *log_flags(log)[2:], "--value-col", "spend"]
    cli("train", "spectral", *tables, *features, "--output", tmp_path / "model")
    assert "pair feature wished" not in sparkcf.load(tmp_path / "model").manifest["ranker"]["dropped"]

    flags = [*features, "--items", tmp_path / "launches", "--rank-by", "value"]
    assert_agrees(Comparison(cli, tmp_path / "model", tmp_path, 0, flags), ("user", "session"))


def test_a_visitor_and_an_unknown_user_get_the_anonymous_list(served, cli, tmp_path):
    cli("bundle", "--model", served("lcrbm:events"), "--output", tmp_path / "bundle")
    cli("recommend", "--model", served("lcrbm:events"), "--anonymous", "--output", tmp_path / "list")
    expected = pd.read_parquet(tmp_path / "list").sort_values("rank")["item_id"].tolist()
    live = sparkcf.Recommender(tmp_path / "bundle")
    assert [row["item"] for row in live.recommend()] == [row["item"] for row in live.recommend("nobody")] == expected
