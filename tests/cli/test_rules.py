"""Rules through the commands: on the home page, the product page, the cart and audiences."""

import numpy as np
import pandas as pd
import pytest

from tests.support import read, saved, snapshot

pytestmark = pytest.mark.cluster


@pytest.fixture
def scored(cli, grocer, tmp_path):
    def run(command, *flags):
        cli(command, "--model", grocer / "model", *flags, "--output", tmp_path / "out", "--overwrite", "--force")
        return read(tmp_path / "out")

    return run


@pytest.fixture
def stock(tmp_path):
    """Store s has the items that s + 1 divides. Store 3 is not named."""
    (tmp_path / "stock.csv").write_text(
        "store;item_id\n" + "".join(f"{s}.0;{i}\n" for s in (1, 2) for i in range(0, 120, s + 1))
    )
    return tmp_path / "stock.csv"


def test_all_the_rules_together_are_a_filter_and_a_sort_of_the_whole_order(scored, stock, tmp_path):
    order = scored("recommend", "--top-k", 120, "--include-seen")
    deny = saved(tmp_path / "deny", item_id=[0, 6, 12], region=["NORTH", None, "north"], store=[None, None, 2])
    boost = saved(tmp_path / "boost", item_id=[18, 24, 30], boost=[50, 0.1, 1e6], user_id=[None, None, 3])
    pin = saved(tmp_path / "pin", item_id=[36, 2], rank=[2, 2], store=[None, 1])
    rules = [
        "--allow",
        stock,
        "--deny",
        deny,
        "--boost",
        boost,
        "--pin",
        pin,
        "--cap",
        "brand=3",
        "--where",
        "price < 20",
    ]
    lists = scored("recommend", "--top-k", 5, "--include-seen", *rules, "--where", "brand != 'Brand 1'")
    assert set(lists["user_id"] % 3) == {0, 1}
    for user, rows in order[order["user_id"] % 3 < 2].groupby("user_id"):
        store, items = user % 3 + 1, rows["item_id"]
        denied = [6, *[0, *[12] * (store == 2)] * (user < 100)]
        rows = rows.assign(score=rows["score"] * items.map({18: 50, 24: 0.1, 30: 1e6 if user == 3 else 1}).fillna(1))
        rows = rows[(items % (store + 1) == 0) & ~items.isin(denied) & (items < 80) & (items % 4 != 1)]
        expected = [2 if store == 1 else 36]
        for item in rows.sort_values("score", ascending=False, kind="stable")["item_id"]:
            if len(expected) < 5 and item not in expected and sum(each % 4 == item % 4 for each in expected) < 3:
                expected.append(item)
        assert lists["item_id"][lists["user_id"] == user].tolist() == [expected[1], expected[0], *expected[2:]]


def test_late_users_move_to_their_new_store_and_repeats_are_limited(scored, grocer, stock, tmp_path):
    moved = tmp_path / "moved"
    pd.DataFrame({"user_id": [2, 9000], "store": [1, 2]}, index=[7, 3]).to_parquet(moved)
    pd.read_csv(stock, sep=";").sample(frac=1, random_state=0).to_parquet(stock := tmp_path / "with-row-numbers")
    lists = scored("recommend", "--allow", stock, "--users", moved, "--include-seen", "--max-repeats", 1)
    by_user = lists.groupby("user_id")["item_id"].agg(np.gcd.reduce)
    assert by_user[[2, 9000]].tolist() == [2, 3] and 5 not in by_user
    repeats = lists.merge(pd.read_parquet(grocer / "events")[["user_id", "item_id"]].drop_duplicates())
    assert repeats.groupby("user_id").size().max() == 1


@pytest.mark.parametrize("command", [["similar"], ["similar", "--relation", "together"], ["recommend", "--anonymous"]])
def test_lists_with_no_user_come_for_each_store(command, scored, stock, tmp_path):
    listed = "similar_item" if command[0] == "similar" else "item_id"
    deny = saved(tmp_path / "deny", item_id=[0], region=["North"])
    order, lists = scored(*command, "--top-k", 120), scored(*command, "--top-k", 40, "--allow", stock, "--deny", deny)
    order = order.sort_values("rank", kind="stable") if command[0] == "recommend" else order
    assert list(lists) == ["store", "region", *order] and list(order)[-3:] == [listed, "rank", "score"]
    groups = lists.fillna({"region": "any other"}).groupby(["store", "region"])
    assert len(groups) == 4
    for (store, region), rows in groups:
        fit = order[(order[listed] % (int(float(store)) + 1) == 0) & ((order[listed] > 0) | (region != "North"))]
        owner = fit["item_id"] if command[0] == "similar" else np.zeros(len(fit))
        expected = fit.groupby(owner).head(40)
        assert rows.sort_values([*list(order)[:-3], "rank"])[listed].tolist() == expected[listed].tolist()


def test_a_cart_leaves_out_its_own_items_and_follows_its_store_or_its_users(scored, stock, tmp_path):
    columns = {"basket_id": [7, 7, 8, 9, 10], "item_id": [6, 12, 6, 999, 6]}
    guests = scored("recommend", "--for-baskets", saved(tmp_path / "carts", **columns), "--top-k", 200)
    assert list(guests) == ["basket_id", "item_id", "rank", "score"]
    assert guests.groupby("basket_id").size().tolist() == [118, 119, 120, 119]
    carts = saved(tmp_path / "carts", **columns, user_id=[None, 3, 3, None, None], store=[None, None, 2, 1, None])
    lists = scored("recommend", "--for-baskets", carts, "--allow", stock)
    assert lists.groupby("basket_id")["item_id"].agg(np.gcd.reduce).to_dict() == {7: 2, 8: 3, 9: 2}


def test_a_carts_reason_is_one_of_its_items_that_no_rule_bars(scored, tmp_path):
    carts = pd.DataFrame({"basket_id": np.arange(120) // 3, "item_id": range(120)})
    flags = ["--for-baskets", saved(tmp_path / "carts", **carts), "--explain"]
    lists = scored("recommend", *flags, "--where", "price >= 1")
    assert list(lists) == ["basket_id", "item_id", "rank", "score", "because"]
    named = lists.dropna()
    assert len(named) > 100 and (named["because"] // 3 == named["basket_id"]).all() and named["because"].min() >= 4


def test_some_items_pages_are_those_of_a_run_for_all(cli, grocer, scored, stock, tmp_path):
    flags = ["--relation", "together", "--allow", stock]
    order = ["store", "item_id", "rank"]
    every = scored("similar", *flags).query("item_id in (6, 77)").sort_values(order, ignore_index=True)
    some = scored("similar", *flags, "--for-items", saved(tmp_path / "some", item_id=[77, 6, 77]))
    pd.testing.assert_frame_equal(some.sort_values(order, ignore_index=True), every)
    flags = ["--for-items", saved(tmp_path / "unknown", item_id=[6, 999]), "--output", tmp_path / "none"]
    refusal = cli.run("similar", "--model", grocer / "model", *flags)
    assert refusal.status and 'does not know, such as "999"' in refusal.err


def test_audiences_follow_the_rules_and_share_their_users(scored, stock, tmp_path):
    flags = [
        "--for-items",
        saved(tmp_path / "offers", item_id=range(0, 60, 2)),
        "--allow",
        stock,
        "--where",
        "item_id > 2",
    ]
    order = scored("audience", *flags, "--top-k", 300)
    assert (order["item_id"] % (order["user_id"] % 3 + 2) == 0).all() and order["item_id"].min() == 4
    expected = []
    for item, user in order.sort_values("score", ascending=False, kind="stable")[["item_id", "user_id"]].to_numpy():
        if all(each[1] != user for each in expected) and sum(each[0] == item for each in expected) < 3:
            expected.append((item, user))
    shared = scored("audience", *flags, "--top-k", 3, "--max-per-user", 1)
    assert list(zip(shared["item_id"], shared["user_id"])) == sorted(expected, key=lambda each: each[0])
    assert list(shared) == list(order) and len(shared) == 3 * 28


def test_a_bad_rule_is_named_and_the_scores_stay(cli, scored, grocer, tmp_path):
    def table(**columns):
        return saved(tmp_path / "-".join(map(str, columns.values())).translate(dict.fromkeys(b"[]', ")), **columns)

    scored("recommend", "--anonymous")
    before = snapshot(tmp_path / "out")
    for flags, words in [
        (["--where", "colour = 'red'"], '"colour"'),
        (["--where", "price <"], 'cannot apply --where "price <"'),
        (["--where", "price"], "cannot apply --where"),
        (["--where", "price > 999"], "true of no item"),
        (["--boost", table(item_id=[1], boost=[0])], "holds 0, but must be a positive factor"),
        (["--boost", table(item_id=[1], user_id=[1], boost=[-2])], "holds -2, but must be a positive factor"),
        (["--boost", table(item_id=[1, 1], boost=[2, 3])], 'item "1" both 2 and 3'),
        (["--boost", table(item_id=[1], factor=[2])], 'no column "boost"'),
        (["--pin", table(item_id=[1], rank=[1]), "--deny", table(item_id=[1])], "denies to everyone"),
        (["--pin", table(item_id=[1, 2], rank=[1, 1])], "rank 1 to two items"),
        (["--allow", table(item_id=[1, 2], branch=["a", "b"])], "the users' table has no such column"),
        (["--deny", table(item_id=[1], store=["S1"])], 'no user has any of its values, such as "S1"'),
        (["--allow", table(item_id=[1, 2], store=[1, None])], "rows with no store"),
        (["--max-repeats", "-1"], "at least 0"),
        (["--anonymous", "--explain"], "does not go with"),
    ]:
        assert words in cli.refused(
            "recommend", "--model", grocer / "model", *flags, "--output", tmp_path / "out", "--overwrite"
        )
    assert snapshot(tmp_path / "out") == before
