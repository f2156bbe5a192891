"""An export that keeps its rows, but loses a column's values or its dislikes, is held back."""

from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest

from sparkcf.core.clock import DAY
from sparkcf.core.setting_groups import DataSettings, GateSettings
from sparkcf.store.gate.column_checks import against_columns
from tests.gate.nights import EVENT_COLUMNS
from tests.support import QUICK, shop_log

SHOP = shop_log(200, 80, 25)[0]
USERS, ITEMS = SHOP.users, SHOP.items.assign(on_sale=SHOP.items["item_id"] % 2)
EVENTS = SHOP.events.reset_index(drop=True).eval(f"basket_id = user_id * 100_000 + timestamp // {DAY}")
EVENTS.loc[::40, "event"], EVENTS.loc[1::200, "event"], EVENTS.loc[2::9, "event"] = "dislike", "hide", "impression"


def read(kinds=None, **tables):
    """Returns as much of a manifest as the checks read, and the goal."""
    frames = replace(SHOP, **{"users": USERS, "items": ITEMS, "events": EVENTS} | tables)
    with frames.dataset(DataSettings(kinds=kinds or {})) as dataset:
        manifest = {"data": dataset.summary, "columns": EVENT_COLUMNS, "options": {}, "settings": {}}
        return manifest | {"baskets": {"baskets": 100}}, dataset.goal


@cache
def served(release):
    manifest, goal = read()
    if release == "earlier":
        del manifest["data"]["column_counts"]
    return manifest, goal


def objection(new, release="this"):
    before = served(release)
    checks = against_columns(new[0], before[0], (new[1], before[1]), GateSettings())
    return "; ".join(check.finding for check in checks if check.passed is False)


@pytest.mark.parametrize(
    ("tables", "named"),
    [
        ({"events": EVENTS[EVENTS["event"] != "dislike"]}, '"dislike" events'),
        ({"events": EVENTS[EVENTS["event"] != "hide"]}, '"hide" events'),
        ({"events": EVENTS.assign(quantity=np.nan)}, '"quantity"'),
        ({"events": EVENTS.assign(quantity=1)}, '"quantity"'),
        ({"events": EVENTS.drop(columns="quantity")}, '"quantity" of its events is missing'),
        ({"events": EVENTS.assign(basket_id=None)}, '"basket_id"'),
        ({"events": EVENTS.assign(basket_id=7)}, '"basket_id"'),
        ({"events": EVENTS.assign(basket_id=EVENTS.index)}, '"basket_id"'),
        ({"users": USERS.assign(region=None)}, '"region" of its users'),
        ({"users": USERS.assign(age=0)}, '"age" of its users'),
        ({"users": USERS.drop(columns="plan")}, '"plan" of its users table is missing'),
        ({"items": ITEMS.assign(genres="other")}, '"genres" of its items'),
        ({"items": ITEMS.assign(genres="", year="N/A", on_sale=None)}, '"on_sale" of its items'),
    ],
)
def test_what_was_lost_is_named_whichever_release_stored_the_served_version(tables, named):
    new = read(**tables)
    assert named in objection(new) and named in objection(new, "earlier")


def test_a_column_that_lost_most_of_its_values_is_held_back():
    half = USERS.assign(region=USERS["region"].where(USERS.index % 2 == 0))
    assert "in 50% of the rows, against 0%" in objection(read(users=half))
    assert '"year"' in objection(read(items=ITEMS.assign(year=ITEMS["year"].where(ITEMS.index < 3, 1970))))


@pytest.mark.parametrize(
    "change",
    [
        {},
        {"events": EVENTS[EVENTS["timestamp"] > EVENTS["timestamp"].median()]},
        {"events": EVENTS[EVENTS["event"] != "impression"]},
        {"kinds": {"hide": 1}},
        {"users": None, "items": None},
        {"users": USERS.rename(columns={"plan": "tariff"})},
        {"users": pd.concat([USERS, pd.DataFrame({"user_id": range(1000, 1400)})])},
        {"user_kinds": {"region": "skip"}, "users": USERS.assign(region=None)},
        {"items": ITEMS.assign(on_sale=0)},
    ],
)
def test_an_honest_change_passes(change):
    new = read(**change)
    assert objection(new) == objection(new, "earlier") == ""


@pytest.mark.cluster
def test_the_command_holds_each_loss_and_serves_a_column_that_is_left_out_on_purpose(cli, tmp_path):
    def train(*flags, **tables):
        for name, table in ({"events": EVENTS, "users": USERS, "items": ITEMS} | tables).items():
            table.to_csv(tmp_path / f"{name}.csv", index=False)
            flags += (f"--{name}", tmp_path / f"{name}.csv")
        return cli.run("train", "trending", *flags, *QUICK, "--output", tmp_path / "model")

    assert train().status == 0
    events = EVENTS[EVENTS["event"] != "dislike"].assign(basket_id=None, quantity=1)
    held = train(events=events, users=USERS.assign(region=None), items=ITEMS.assign(genres=None, year=None))
    assert held.status == 3
    assert all(f'"{name}"' in held.err for name in ("dislike", "basket_id", "quantity", "region", "genres", "year"))
    assert train("--set", "events.ignore=quantity,basket_id", "--set", "users.attributes.region=skip").status == 0
