"""Which new scores are held back, and how an empty night and a run that lost its place end."""

import pandas as pd
import pytest

from sparkcf.errors import InputError
from sparkcf.io.outputs.replacement import replace_scores
from sparkcf.io.outputs.table_output import TableOutput
from sparkcf.scoring.output_gate import why_held_back
from tests.support import read, saved

CARTS = "recommend --for-baskets"
SOME_PAGES = "similar --for-items"


def summary(command, lists, rows):
    if command == "recommend":
        return {"command": command, "rows": rows, "users_scored": lists, "basis": {"fallback": 0.0}}
    return {"command": command, "rows": rows, "lists_asked": lists}


@pytest.mark.parametrize(
    ("command", "before", "now", "top_k", "is_held"),
    [
        ("recommend", (900, 9000), (776, 776), 10, True),
        ("recommend", (900, 9000), (900, 900), 1, False),
        ("recommend", (900, 9000), (900, 900), 5, True),
        ("recommend", (900, 9000), (880, 8000), 10, False),
        ("recommend", (900, 2700), (900, 2700), 1000, False),
        ("similar", (100, 1000), (100, 99), 10, True),
        ("similar", (100, 1000), (100, 200), 2, False),
        ("recommend --anonymous", (20, 200), (1, 10), 10, True),
        (CARTS, (500, 5000), (3, 30), 10, False),
        (CARTS, (500, 5000), (0, 0), 10, False),
        (CARTS, (500, 5000), (3, 0), 10, True),
        (CARTS, (5, 50), (500, 500), 10, True),
        (CARTS, (0, 0), (500, 500), 10, False),
        (SOME_PAGES, (500, 5000), (3, 30), 10, False),
        (SOME_PAGES, (500, 5000), (30, 30), 10, True),
        ("audience", (20, 2000), (1, 100), 100, False),
        ("audience", (20, 2000), (20, 100), 100, True),
    ],
)
def test_scores_are_held_back_if_they_have_under_half_the_rows_asked_for(command, before, now, top_k, is_held):
    assert bool(why_held_back(summary(command, *before), summary(command, *now), top_k)) == is_held


def test_a_few_items_pages_do_not_replace_every_items():
    assert why_held_back(summary("similar", 100, 1000), summary(SOME_PAGES, 3, 30), 10)
    assert not why_held_back(summary(SOME_PAGES, 3, 30), summary("similar", 100, 1000), 10)


@pytest.mark.cluster
@pytest.mark.parametrize("output", ["out", "table:default.shrunk"])
@pytest.mark.parametrize("command", ["recommend", "similar"])
def test_a_stock_file_cut_to_one_item_leaves_the_scores(command, output, cli, served, spark, tmp_path):
    def rows():
        return spark.table("shrunk").count() if ":" in output else len(read(tmp_path / output))

    flags = [
        command,
        "--model",
        served("bias"),
        "--overwrite",
        "--output",
        output if ":" in output else tmp_path / output,
    ]
    cli(*flags)
    before = rows()
    assert cli.run(*flags, "--allow", saved(tmp_path / "stock", item_id=[149])).status == 3 and rows() == before
    cli(*flags, "--top-k", 1)
    assert rows() == before / 10
    spark.sql("drop table if exists shrunk")


@pytest.mark.cluster
@pytest.mark.parametrize("shape", [[], ["--format", "csv"], ["--format", "json", "--nested"]])
def test_a_night_with_no_carts_replaces_the_last_nights_lists_by_none(shape, cli, grocer, tmp_path):
    stock = saved(tmp_path / "stock", item_id=range(50), store=1)
    flags = ["recommend", "--model", grocer / "model", "--allow", stock, "--overwrite", "--output", tmp_path / "out"]
    carts = saved(tmp_path / "carts", basket_id=[1], item_id=[2], user_id=[3])
    pd.read_parquet(carts)[:0].to_parquet(tmp_path / "none.parquet")
    (tmp_path / "header.csv").write_text("basket_id,item_id,store\n")
    (tmp_path / "blank.csv").write_text("")
    for name in ("none.parquet", "header.csv", "blank.csv"):
        assert "Wrote 10 rows" in cli(*flags, *shape, "--for-baskets", carts).out
        assert "Wrote 0 rows" in cli(*flags, *shape, "--for-baskets", tmp_path / name).out


@pytest.mark.cluster
def test_of_two_runs_with_one_table_the_earlier_gives_way(spark):
    def write(count, meanwhile=lambda: None):
        def summarise():
            meanwhile()
            return {"rows": count, "model": "bias", "version": "1"}

        output = TableOutput(spark, "table:default.raced", True)
        replace_scores(output, {"": spark.range(count)}, lambda _: count, summarise)

    with pytest.raises(InputError, match="gives way"):
        write(2, lambda: write(3))
    assert spark.table("raced").count() == 3
    spark.sql("drop table raced")
