"""The recipes' commands and programs, run from the manual's own text."""

import json
import os

import pandas as pd
import pytest

import sparkcf
from tests.cluster.recipes import follow
from tests.support import ROOT, read, write_log

pytestmark = pytest.mark.cluster


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """After the first recipe, which the others start from."""
    folder = write_log(tmp_path_factory.mktemp("recipes"))
    for name in ("events", "items"):
        (folder / name).rename(folder / f"{name}.parquet")
    (folder / "jobs").symlink_to(ROOT / "jobs")
    follow("home-page", folder)
    return folder


def test_the_home_page_has_ten_items_in_stock_for_everyone(folder):
    scores, gone = read(folder / "scores"), pd.read_csv(folder / "out-of-stock.csv")
    assert (
        set(scores.groupby("user_id").size()) == {10} and scores.merge(gone).empty and scores["because"].notna().any()
    )


def test_new_products_fill_their_own_row(folder):
    follow("new-products", folder)
    lists = read(folder / "new-in")
    assert lists["item_id"].str.startswith("NEW-").all() and set(lists["basis"]) == {"attributes"}
    assert lists.query("rank == 1")["item_id"].nunique() > 3


def test_every_home_page_has_two_new_products(folder):
    follow("room-for-new-products", folder)
    lists = read(folder / "with-new")
    new = lists[lists["item_id"].str.startswith("NEW-")]
    assert new.groupby("user_id").size().tolist() == [2] * (len(lists) // 10) and new["item_id"].nunique() > 10


def test_what_was_ignored_fades_and_what_was_clicked_stays(folder):
    follow("fade-ignored", folder)
    shown = pd.read_parquet(folder / "impressions.parquet").drop_duplicates(["user_id", "item_id"])
    lists = shown.merge(read(folder / "faded").query("rank <= 5"), how="left")
    still_near_the_top = lists["rank"].notna().groupby(lists["clicked"]).mean()
    assert still_near_the_top[True] > 0.9 and still_near_the_top[False] < 0.2


def test_a_campaign_has_audiences_and_emails(folder):
    follow("campaign", folder)
    assert read(folder / "audiences").groupby("item_id").size().tolist() == [200] * 3
    assert set(read(folder / "emails")["item_id"]) == set(pd.read_csv(folder / "campaign.csv")["item_id"])


def test_moving_from_als_compares_and_lists(folder):
    printed = follow("from-als", folder)
    assert "implicit-als" in (folder / "comparison/report.html").read_text() and "recommendations" in printed


def test_a_bad_night_is_held_back_and_a_rollback_serves_the_first_version(folder):
    printed = follow("bad-night", folder)
    assert "status 3" in printed and f"now serves version {min(os.listdir(folder / 'model/versions'))}" in printed


def test_a_product_page_and_a_cart_are_full(folder):
    follow("product-page", folder)
    assert [set(read(folder / each).groupby("item_id").size()) for each in ("alternatives", "together")] == [{10}] * 2
    assert read(folder / "additions").groupby("basket_id").size().tolist() == [5, 5]


def test_each_store_lists_its_own_stock(folder):
    follow("stores", folder)
    lists = read(folder / "by-store").merge(pd.read_parquet(folder / "customers.parquet"))
    assert len(lists.merge(pd.read_csv(folder / "stock.csv"))) == len(lists) == 10 * lists["user_id"].nunique()
    assert len(lists.merge(pd.read_csv(folder / "pins.csv"))) > 200


def test_our_lists_beat_the_best_sellers(folder):
    assert "ours is better than today.parquet" in follow("judge-lists", folder)


def test_the_shop_gets_json_and_csv(folder):
    follow("serving", folder)
    lines = pd.concat(pd.read_json(part, lines=True) for part in (folder / "by-customer").glob("part-*"))
    assert (
        set(lines["items"].map(len)) == {10}
        and sum(len(pd.read_csv(part)) for part in (folder / "visitors").glob("part-*")) == 10
    )


def test_a_live_session_gets_full_lists_that_obey_the_stock(folder):
    printed = follow("live-cart", folder)
    lists = dict(line.split(": ", 1) for line in printed.splitlines() if line.endswith("]"))
    lists = {name: json.loads(items) for name, items in lists.items()}
    assert {len(lists[name]) for name in ("visitor", "customer", "cart", "together", "in stock")} == {5}
    assert lists["visitor"] != lists["customer"] and lists["in stock"][:4] == lists["cart"][1:]
    assert len(lists["search"]) > 5
    assert not pd.read_csv(folder / "out-of-stock.csv")["item_id"].isin(set().union(*lists.values())).any()


def test_a_forgotten_customer_is_in_no_version_and_no_bundle(folder):
    follow("forget", folder)
    stored = pd.concat(map(pd.read_parquet, folder.glob("model/versions/*/users")))["user"]
    assert len(stored) and str(pd.read_parquet(folder / "erase.parquet").iloc[0, 0]) not in set(stored)
    live = sparkcf.Recommender(folder / "bundle")
    assert live.recommend(pd.read_parquet(folder / "erase.parquet").iloc[0, 0]) == live.recommend()
