import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import sparkcf
from tests.support import read, saved, snapshot


@pytest.fixture
def score(cli, served, tmp_path):
    def run(command, *flags, model="spectral"):
        result = cli(command, "--model", served(model), "--output", tmp_path / "out", "--overwrite", *flags)
        return read(tmp_path / "out"), result

    return run


def test_predict_keeps_every_row_and_column_and_gives_the_distribution(score, tmp_path):
    pairs = saved(tmp_path / "pairs", userId=["1", "1", "new", None], item=[2, 2, 2, 2], **{"my.note": list("abcd")})
    table = score("score", "--pairs", pairs, "--probabilities", model="lcrbm")[0].sort_values("my.note")
    assert list(table.columns) == ["userId", "item", "my.note", "prediction", "basis", "probabilities"]
    assert table["basis"].tolist() == ["ratings", "ratings", "fallback", "fallback"]
    means = [sum(rating * chance for rating, chance in row) for row in table["probabilities"]]
    np.testing.assert_allclose(means, table["prediction"], atol=1e-4)


def test_rules_apply_before_the_cut_and_the_summary_counts_who_got_nothing(score, tmp_path):
    wanted = saved(tmp_path / "wanted", user_id=[1, 2, 3, 7777])
    allow = saved(tmp_path / "allow", user_id=[1, 1, 1, 1, 2, 2, 7777], item_id=[1, 2, 3, 4, 1, 2, 9])
    (tmp_path / "deny.csv").write_text("item_id\n2\n")
    rules = ["--for-users", wanted, "--allow", allow, "--deny", tmp_path / "deny.csv", "--include-seen"]
    table, _ = score("recommend", *rules, "--top-k", 3)
    assert table.groupby("user_id")["item_id"].apply(set).to_dict() == {1: {1, 3, 4}, 2: {1}, 7777: {9}}
    summary = json.loads((tmp_path / "out/_summary.json").read_text())
    assert (summary["users_scored"], summary["users_with_nothing_eligible"]) == (3, 1)
    assert summary["basis"]["fallback"] == 0.2


def test_an_empty_deny_table_is_fine_and_ranking_by_rating_scores_by_the_prediction(score, tmp_path):
    (tmp_path / "deny.csv").write_text("")
    table, _ = score("recommend", "--deny", tmp_path / "deny.csv", "--rank-by", "rating", "--top-k", 2)
    assert len(table) == 800 and table["score"].equals(table["prediction"])
    assert (table["user_id"].dtype, table["item_id"].dtype) == (np.int32, np.int32)


@pytest.mark.parametrize("model", ["spectral", "lcrbm", "lcrbm:item"])
def test_a_newcomer_with_a_known_users_rows_is_folded_in(model, score, shop, tmp_path):
    for name in ("ratings", "users"):
        pd.read_parquet(shop / name).query("user_id == 5").assign(user_id=9005).to_parquet(tmp_path / name)
    pairs = saved(tmp_path / "pairs", user_id=np.repeat([5, 9005], 20), item_id=np.tile(np.arange(20), 2))
    arrivals = ["--ratings", tmp_path / "ratings", "--users", tmp_path / "users"]
    table, _ = score("predict", "--pairs", pairs, *arrivals, model=model)
    assert table["basis"][:20].tolist() == table["basis"][20:].tolist()
    np.testing.assert_allclose(table["prediction"][:20], table["prediction"][20:], atol=0.1 if ":" in model else 1e-4)


def test_arrivals_count_as_seen_and_new_users_and_items_are_served(score, tmp_path):
    ratings = saved(tmp_path / "ratings", user_id=[1], item_id=[9000], rating=[5])
    users = saved(tmp_path / "users", user_id=["new"], region=["never seen"], plan=["free"], age=[30])
    items = saved(tmp_path / "items", item_id=[9000], genres=["drama"], year=[2020])
    allow = saved(tmp_path / "allow", item_id=[9000])
    table, result = score("recommend", "--ratings", ratings, "--users", users, "--items", items, "--allow", allow)
    assert set(table["user_id"]) == {"new", *map(str, range(400))} - {"1"}
    assert set(table["basis"]) == {"attributes"} and (table["score"] > 0).all()
    assert "written as string" in result.err


def test_many_fallbacks_warn_with_sample_ids(score, tmp_path):
    _, result = score("predict", "--pairs", saved(tmp_path / "pairs", user_id=["ann"], item_id=[1]))
    assert '100% of the rows are fallbacks, such as user "ann"' in result.err


def test_similar_lists_other_items_nearest_first(score):
    table, _ = score("similar", "--top-k", 3)
    assert list(table.columns) == ["item_id", "similar_item", "rank", "score"] and len(table) == 450
    assert (table["item_id"] != table["similar_item"]).all()
    assert (table.groupby("item_id")["score"].diff().dropna() <= 0).all()


@pytest.mark.cluster
def test_bad_rules_leave_the_earlier_output_whole(score, cli, served, tmp_path):
    score("recommend")
    before, command = (
        snapshot(tmp_path / "out"),
        ["recommend", "--model", served("spectral"), "--output", tmp_path / "out"],
    )
    assert "--overwrite" in cli.refused(*command)
    for flags, cause in [
        (["--top-k", 0], "from 1 to 10,000"),
        (["--top-k", 10_001], "from 1 to 10,000"),
        (["--allow", saved(tmp_path / "a", sku=[1])], "has no item column"),
        (["--deny", saved(tmp_path / "b", item_id=["007"])], '"007" where the model has "7"'),
        (["--deny", saved(tmp_path / "b2", item_id=["SKU-11", "SKU-12"])], "id formats agree"),
        (["--deny", saved(tmp_path / "c", user_id=["U-123", "U-124"], item_id=1)], "id formats agree"),
        (["--allow", saved(tmp_path / "c2", user_id=["x"], item_id=[1])], "no user in"),
        (["--allow", saved(tmp_path / "c3", user_id=["1", None], item_id=[1, 2])], "rows with no user"),
        (["--allow", saved(tmp_path / "c4", store=["a", "b"], item_id=[1, 2])], 'a rule for each "store"'),
        (["--allow", saved(tmp_path / "c5", plan=["gratis"], item_id=[1])], "no user has any of its values"),
        (["--allow", saved(tmp_path / "c6", depot=["a", "b"], item_id=1)], 'a rule for each "depot"'),
        (["--allow", saved(tmp_path / "c7", item_id=np.zeros(0, int))], "is empty"),
        (["--for-users", tmp_path / "c", "--for-users", tmp_path / "c2"], "given twice"),
        (["--deny", saved(tmp_path / "d", member=[1], item_id=[1])], "may be its users"),
        (["--ratings", saved(tmp_path / "e", user_id=[1], item_id=[1], rating=[80])], "on that scale"),
        (["--deny", saved(tmp_path / "f", who=[1, 2], item_id=[1, 1])], "--user-col"),
        (["--set", "good_rating=6"], "none would be good"),
    ]:
        assert cause in cli.refused(*command, "--overwrite", *flags)
    assert snapshot(tmp_path / "out") == before
    assert not list(tmp_path.glob("*out.*"))


def test_a_rule_is_per_user_once_its_column_is_named_and_a_stock_column_is_no_user(score, tmp_path):
    allow = saved(tmp_path / "allow", item_id=[1, 2, 2], stock=[3, 4, 5])
    deny = saved(tmp_path / "deny", who=[1], item_id=[1])
    rules = ["--allow", allow, "--deny", deny, "--include-seen"]
    table, result = score("recommend", *rules, model="bias")
    assert len(table) == 400 and '"who" holds known user ids' in result.err and "stock" not in result.err
    table, result = score("recommend", *rules, "--user-col", "who", model="bias")
    assert len(table) == 799 and not result.err


def test_the_summary_counts_every_task_of_a_worker(cli, served, spark, tmp_path):
    whole = sparkcf.load(served("bias"))._version
    sparkcf.Model(replace(whole, users=whole.users.repartition(7))).save(tmp_path / "m")
    spark.conf.set("spark.sql.files.minPartitionNum", 7)
    try:
        cli("recommend", "--model", tmp_path / "m", "--output", tmp_path / "out")
    finally:
        spark.conf.unset("spark.sql.files.minPartitionNum")
    summary = json.loads((tmp_path / "out/_summary.json").read_text())
    assert len(list(tmp_path.glob("out/part-*"))) > 4
    assert (summary["rows"], summary["users_scored"]) == (len(read(tmp_path / "out")), 400)


def pairs_of(table):
    return set(zip(table["user_id"], table["item_id"]))


@pytest.mark.cluster
def test_denies_add_up_allows_intersect_and_a_blank_user_is_everyone(score, tmp_path):
    tables = [
        ("--allow", {"item_id": range(8)}),
        ("--allow", {"user_id": np.repeat([1, 2], 9), "item_id": [*range(9)] * 2}),
        ("--allow", {"user_id": np.repeat(["1", "2"], 8), "item_id": [*range(1, 9)] * 2}),
        ("--deny", {"item_id": [1]}),
        ("--deny", {"user_id": ["1", None], "item_id": [2, 3]}),
        ("--deny", {"user_id": [2], "item_id": [4]}),
        ("--deny", {"item_id": ["NEW-1"], "reason": ["not launched"]}),
        ("--deny", {"user_id": [123456], "item_id": [5]}),
    ]
    flags = [part for place, (flag, rows) in enumerate(tables) for part in (flag, saved(tmp_path / f"{place}", **rows))]
    (tmp_path / "job.toml").write_text(f'deny = "{saved(tmp_path / "configured", item_id=[7])}"')
    table, result = score("recommend", *flags, "--config", tmp_path / "job.toml", "--include-seen", model="bias")
    assert pairs_of(table) == {(1, 4), (1, 5), (1, 6), (2, 2), (2, 5), (2, 6)}
    assert '"NEW-1"' in result.err and '"123456"' in result.err


@pytest.mark.parametrize("output", ["out", pytest.param("table:default.held", marks=pytest.mark.cluster)])
def test_scores_that_would_lose_most_lists_are_held_back_unless_forced(output, cli, served, spark, tmp_path):
    def rows():
        return spark.table("held").count() if ":" in output else len(read(tmp_path / output))

    command = ["recommend", "--model", served("bias"), "--output", output if ":" in output else tmp_path / output]
    cli(*command, "--top-k", 1)
    few = ["--overwrite", "--for-users", saved(tmp_path / "few", user_id=range(100))]
    for flags in (few, ["--overwrite", "--deny", saved(tmp_path / "all", item_id=range(150))]):
        assert (result := cli.run(*command, *flags)).status == 3 and "--force" in result.err and rows() == 400
    cli(*command, *few, "--force")
    assert rows() == 1000
    spark.sql("drop table if exists held")


def test_an_output_keeps_its_permissions_and_a_repeated_flag_is_never_dropped_in_silence(score, tmp_path):
    (tmp_path / "out").mkdir(mode=0o700)
    table, result = score("similar", "--top-k", 1, "--top-k", 2, model="bias")
    assert (tmp_path / "out").stat().st_mode & 0o777 == 0o700
    assert len(table) == 300 and "--top-k is given twice" in result.err
