"""A process that has no Spark gives the lists that the Spark jobs give."""

import os
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import sparkcf

ROOT = Path(__file__).parents[2]
FIXTURES = ROOT / "tests/store"
MODELS = [
    "format-1/blend",
    "format-1/decimal-ids",
    "format-2/spectral",
    "format-2/events-text",
    "format-3/lcrbm-item",
    "format-3/events-lcrbm",
]


@pytest.fixture(scope="module")
def scored(tmp_path_factory):
    """Returns a function that reads one of the tables that the process wrote."""
    output = tmp_path_factory.mktemp("without-spark")
    script = Path(__file__).with_name("without_spark.py")
    command = [sys.executable, script, output, *(FIXTURES / model for model in MODELS)]
    subprocess.run(command, check=True, env=os.environ | {"PYTHONPATH": str(ROOT)})
    return lambda model, name: pd.read_parquet(output / f"{model.replace('/', '-')}-{name}")


def assert_same(table, expected):
    """The tables' columns go by position. The first is whose list it is, and the second is the item."""
    both = []
    for each in (table, expected):
        each = each.set_axis(table.columns, axis=1).astype(dict.fromkeys(table.columns[:2], str))
        both.append(each.sort_values([table.columns[0], "rank"], ignore_index=True))
    assert len(table)
    pd.testing.assert_frame_equal(*both, check_dtype=False, atol=1e-4)


@pytest.mark.parametrize("model", MODELS)
def test_a_stored_model_with_late_rows_gives_its_recorded_lists(model, scored):
    recorded = pd.read_csv(FIXTURES / f"{model}.csv")
    lists = scored(model, "plain").drop(columns="because")
    assert_same(lists[lists["rank"] <= recorded["rank"].max()], recorded)


@pytest.mark.parametrize("model", MODELS)
def test_a_rule_that_denies_each_users_first_item_moves_the_others_up(model, scored):
    # A rule may change a reason too. The reasons are compared with those of the Spark job below.
    plain, ruled = (scored(model, name).drop(columns="because") for name in ("plain", "ruled"))
    assert_same(ruled.query("rank < 3"), plain.query("rank > 1").eval("rank = rank - 1"))


@pytest.mark.cluster
@pytest.mark.parametrize("name", ["format-1/blend", "format-3/events-lcrbm"])
def test_the_spark_jobs_give_the_same_reasons_carts_and_alternatives(name, scored, spark):
    model = sparkcf.load(FIXTURES / name, spark=spark)
    roles = ["users", "items", model.manifest["task"]]
    late = {role: str((FIXTURES / name).with_name(f"new-{role}.csv")) for role in roles}

    deny = scored(name, "denied").astype(int).set_axis(["user_id", "item_id"], axis=1)
    lists = model.recommend(3, explain=True, deny=deny, **late)
    lists = lists.withColumn("because", lists["because"].cast("string")).toPandas()
    assert_same(scored(name, "ruled").fillna({"because": ""}), lists.fillna({"because": ""}))

    baskets = pd.DataFrame({"basket_id": list("aab"), "user_id": ["0", "0", None], "item_id": [1, 2, 3]})
    assert_same(scored(name, "carts"), model.recommend(3, for_baskets=baskets, **late).toPandas())
    assert_same(scored(name, "alike"), model.similar(3, items=late["items"]).toPandas())
