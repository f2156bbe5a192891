"""`--features`, through the commands and Python."""

import shutil

import numpy as np
import pandas as pd
import pytest

import sparkcf
from tests.ranking.test_shop_features import END, EVENTS, OFFERS, TABLES, TEST, lists_of, trained
from tests.support import hits, read, snapshot

pytestmark = pytest.mark.cluster

SETTINGS = {"rank": 8, "epochs": 3, "exposure_rank": 8}
NAMES = ("offers", "segments", "foresight")
LEAVER = "customer-431"


def named(table):
    """Returns the table with ids that a search of a folder's bytes can find."""
    return table.assign(user_id="customer-" + table["user_id"].astype(str)) if "user_id" in table else table


def flags(*paths):
    return [part for path in paths for part in ("--features", path)]


@pytest.fixture(scope="module")
def folder(cli, tmp_path_factory):
    folder = tmp_path_factory.mktemp("features")
    named(EVENTS).to_parquet(folder / "events")
    named(TEST).to_parquet(folder / "test")
    named(TABLES["segments"]).to_parquet(folder / "segments")
    named(TABLES["foresight"]).to_parquet(folder / "foresight")
    OFFERS.assign(timestamp=pd.to_datetime(OFFERS["timestamp"], unit="s")).to_csv(folder / "offers", index=False)
    settings = [part for setting in SETTINGS.items() for part in ("--set", "{}={}".format(*setting))]
    tables = ["--events", folder / "events", *flags(*(folder / name for name in NAMES))]
    result = cli("train", "spectral", *tables, *settings, "--output", folder / "model")
    assert "pair feature answer: +" in result.out + result.err and "--features ... --output scores" in result.out
    cli(
        "recommend",
        "--model",
        folder / "model",
        *flags(*(folder / name for name in NAMES)),
        "--output",
        folder / "lists",
    )
    return folder


def test_lists_follow_the_features_however_the_tables_are_given(folder):
    lists = read(folder / "lists")
    without = hits(lists_of(trained()), TEST)
    assert hits(lists.astype(str), named(TEST)) > 3 * without

    tonight = OFFERS.query("timestamp == @END").rename(columns={"offer": "Offer"}).assign(extra=1)
    in_2200 = tonight.assign(timestamp=7_258_118_400, Offer=~tonight["Offer"])
    offers = pd.concat([in_2200, tonight.query("Offer")]).rename(columns={"timestamp": "valid_from"})
    tables = [folder / "foresight", offers, folder / "segments"]
    model = sparkcf.load(folder / "model")
    again = model.recommend(features=tables, explain=True).toPandas().sort_values(["user_id", "rank"])
    assert again["item_id"].tolist() == lists["item_id"].tolist()
    assert model.evaluate(folder / "test", features=tables)["ndcg_at_10"] > 0.5


@pytest.mark.parametrize(
    ("offers", "message"),
    [
        (None, '"offer" (by item), which --features lacks'),
        ({"item_id": [1], "discount": 1}, '"offer" (by item), which --features lacks'),
        ({"item_id": [1, 1], "date": END, "offer": [0, 1]}, 'two values of "offer" for item "1"'),
        ({"item_id": [1], "date": END, "offer": [[0.5]]}, "is array<double>"),
        ({"item_id": [9001], "date": END, "offer": 1}, "no item in"),
        ({"item_id": [1], "week": 52, "offer": 1}, '"offer" had times in training'),
        ({"item_id": [1], "date": END, "store": "north", "offer": 1}, 'column "store"'),
    ],
)
def test_a_bad_table_stops_the_scoring_and_the_old_scores_stay(cli, folder, tmp_path, offers, message):
    paths = [folder / "segments", folder / "foresight"]
    if offers:
        pd.DataFrame(offers).to_parquet(tmp_path / "offers")
        paths.append(tmp_path / "offers")
    before = snapshot(folder / "lists")
    command = ["recommend", "--model", folder / "model", "--output", folder / "lists", "--overwrite"]
    assert message in cli.refused(*command, *flags(*paths))
    assert snapshot(folder / "lists") == before


@pytest.mark.parametrize(
    ("rows", "extra", "warning"),
    [
        ("", [], "has no value of offer"),
        ("1,2020-11-01,100", [], "now runs from 100 to 100"),
        ("1,2020-11-01,1", ["--anonymous"], "--features is unused"),
    ],
)
def test_an_odd_table_is_scored_with_a_warning(cli, folder, tmp_path, rows, extra, warning):
    (tmp_path / "offers.csv").write_text(f"item_id,as_of,offer\n{rows}")
    tables = flags(folder / "segments", folder / "foresight", tmp_path / "offers.csv")
    result = cli("recommend", "--model", folder / "model", *tables, *extra, "--output", tmp_path / "lists")
    assert result.status == 0 and warning in result.err


def test_no_users_feature_is_in_the_folder_after_forget(folder, tmp_path):
    model = shutil.copytree(folder / "model", tmp_path / "model")
    sparkcf.forget(str(model), [LEAVER])
    (value,) = named(TABLES["segments"]).query("user_id == @LEAVER")["thrift"]
    traces = [LEAVER.encode(), str(value).encode(), np.float64(value).tobytes(), np.float32(value).tobytes()]
    for file, content in snapshot(model).items():
        if content.startswith(b"PAR1"):
            content += pd.read_parquet(file).to_csv().encode()
        assert not [trace for trace in traces if trace in content], file
    lists = sparkcf.load(model).recommend(features=[folder / name for name in NAMES]).toPandas()
    assert set(lists["user_id"]) == set(named(EVENTS)["user_id"]) - {LEAVER}


def test_a_model_with_no_reranker_says_that_they_are_unused(cli, folder, tmp_path):
    result = cli("train", "trending", "--events", folder / "events", *flags(folder / "offers"), "--output", tmp_path)
    assert "the features are unused" in result.err


def test_compare_reads_them_as_they_stood_at_its_split(spark):
    """Every hint is blanked after the log's end, so they help only if they are read at the split."""
    hints = TABLES["foresight"]
    features = pd.concat([hints, hints.assign(timestamp=END + 1, answer=np.nan)])
    table = sparkcf.compare("spectral", events=EVENTS, features=features, no_baselines=True, **SETTINGS)
    assert table["ndcg_at_10"].iloc[0] > 0.5
