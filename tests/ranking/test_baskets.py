"""Bought together, the cart and alternatives, in one process."""

from dataclasses import replace
from functools import cache
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st

from sparkcf.backends.local import LocalBackend, LocalShards
from sparkcf.core.interactions import Interactions
from sparkcf.core.setting_groups import DataSettings
from sparkcf.evaluation.in_process import Frames, fit_locally
from sparkcf.ranking.baskets.counting import Cutoff, DatedBaskets, count_baskets
from sparkcf.ranking.baskets.grouping import basket_kinds, baskets_of
from sparkcf.ranking.baskets.ranker import LINK_HALVINGS
from sparkcf.ranking.request import Request
from sparkcf.samples.shop import START
from sparkcf.scoring.core.late_items import new_items
from sparkcf.store.formats import codec

ITEMS = 120
TEN = Request(10, "relevance", 0.5)


def grocer(baskets=2500):
    """Item i goes with item i ^ 1. Each user has a staple, and only guests buy the last two items."""
    rng = np.random.default_rng(0)
    users, firsts = rng.integers(0, 200, baskets), rng.integers(0, ITEMS - 2, (baskets, 2))
    is_guest = rng.random(baskets) < 0.2
    firsts[is_guest & (rng.random(baskets) < 0.1), 0] = ITEMS - 2
    items = np.column_stack([firsts, firsts[:, 0] ^ 1, np.where(is_guest, firsts[:, 1] ^ 1, users % 100)])
    rows = {"user_id": np.where(is_guest, None, users).repeat(4), "item_id": items.ravel()}
    numbers = np.arange(baskets).repeat(4)
    return pd.DataFrame(
        rows | {"timestamp": START + 3000 * numbers + np.tile(range(4), baskets), "basket_id": numbers + 1}
    )


@cache
def fitted(*dropped):
    items = pd.DataFrame({"item_id": range(ITEMS), "aisle": [f"aisle {item % 10}" for item in range(ITEMS)]})
    return fit_locally("spectral", Frames(events=grocer().drop(columns=list(dropped)), items=items), epochs=1)


def completed(model, items, users=None):
    catalogue = model.pipeline.scorer.catalogue
    baskets = Interactions.one_each(catalogue.numbers(np.array(list(map(str, items)), object)), len(catalogue))
    lists = model.pipeline.completions(users or model.users[np.full(len(items), -1)], baskets, TEN)
    return catalogue.ids[lists.items].astype(int).reshape(-1, 10)


@pytest.mark.parametrize("dropped", [(), ("timestamp",)])
def test_an_item_goes_with_its_partner_even_if_only_guests_buy_it(dropped):
    model = fitted(*dropped)
    assert completed(model, range(ITEMS))[:, 0].tolist() == [item ^ 1 for item in range(ITEMS)]
    assert model.baskets["baskets"] == 2500 and model.baskets["of_guests"] == grocer()["user_id"].isna().sum() / 4


def test_a_known_users_cart_gets_their_staple_and_a_guests_does_not():
    users = fitted().users[:-1]
    staples, carts = users.ids.astype(int)[:, None] % 100, [110] * len(users)
    with_user, without = ((completed(fitted(), carts, each)[:, :2] == staples).any(1).mean() for each in (users, None))
    assert with_user > 0.9 and without < 0.1


def test_a_log_with_no_baskets_completes_by_the_home_pages_ranker():
    model = fitted("basket_id")
    lists = completed(model, range(100))
    assert model.pipeline.baskets is None and (lists != np.arange(100)[:, None]).all()
    assert (lists == (np.arange(100) ^ 1)[:, None]).any(1).mean() > 0.9


@pytest.mark.parametrize("order", [0, "C536379"])
def test_a_basket_is_an_id_or_else_a_time_and_holds_no_mere_look(order):
    rows = {"user_id": [1] * 5 + [2] * 3, "item_id": range(8), "timestamp": [10, 99, 10, 10, 11, 10, 10, 10]}
    events = pd.DataFrame(rows | {"basket_id": [order] * 2 + [None] * 3 + [order] * 3})
    with Frames(events=events.assign(event=["purchase"] * 7 + ["view"])).dataset(DataSettings()) as dataset:
        found = [baskets_of(shard, basket_kinds(dataset.goal)).items for shard in dataset.shards.collect()]
    contents = Interactions.stacked(found)
    assert sorted(each.tolist() for each in np.split(contents.items, contents.indptr[1:-1])) == [[0, 1], [2, 3], [5, 6]]


@given(st.integers(0, 999), st.integers(1, 3), st.sampled_from([1, 1200, 10**6]))
def test_links_are_the_weighted_share_of_an_items_baskets_that_hold_the_other(seed, shards, links_in_a_round):
    rng = np.random.default_rng(seed)
    dense, ages = (rng.random((30, 12)) < 0.3) | np.eye(30, 12, dtype=bool)[np.arange(30) % 12], rng.random(30)
    matrix = sp.csr_matrix(dense)
    baskets = Interactions.events(matrix.indptr, matrix.indices, 12)
    pieces = [
        DatedBaskets(number, baskets[rows], ages[rows], -ages[rows])
        for number, rows in enumerate(np.array_split(np.arange(30), shards))
    ]
    with (
        patch.object(LocalBackend, "task_count", lambda _, count: count),
        patch("sparkcf.ranking.signals.link_counting._MOST_LINKS_IN_A_ROUND", links_in_a_round),
    ):
        (counted,) = count_baskets(LocalShards(pieces), [Cutoff(-0.2, 0.2)], [np.ones((2, 12), bool)], 9)
    for halvings, chances, totals in zip(LINK_HALVINGS, counted.ranker.chances, counted.totals, strict=True):
        weights = (ages > 0.2) * 2 ** (-halvings * (ages - 0.2)) / dense.sum(1) ** 0.6
        expected = (dense.T * weights) @ dense / (dense.T @ weights + 0.3)[:, None] * (1 - np.eye(12))
        np.testing.assert_allclose(chances.toarray(), expected, rtol=1e-4, atol=1e-9)
        np.testing.assert_allclose(totals, dense.T @ weights, rtol=1e-4, atol=1e-9)


@pytest.mark.parametrize("searched_items", [30, ITEMS * 2])
def test_alternatives_share_the_aisle_and_not_the_basket_for_new_items_too(searched_items):
    scorer, new = fitted().pipeline.scorer, pd.DataFrame({"aisle": ["aisle 3"]}, ["1003"])
    pipeline = codec.loads(codec.dumps(fitted().pipeline)).with_items(new_items(scorer, new, np.zeros(0, object)))
    lists = replace(pipeline, searched_items=searched_items).alternatives_to(np.arange(ITEMS + 1), TEN)
    ids = pipeline.scorer.item_ids.astype(int)
    assert len(lists.rows) == 10 * (ITEMS + 1) and (ids[lists.rows] % 10 == ids[lists.items] % 10).all()
    assert (lists.rows != lists.items).all() and (lists.scores > 0).all() and (lists.scores <= 1).all()
