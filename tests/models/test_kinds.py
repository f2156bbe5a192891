"""What a kind of event is worth."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from sparkcf.core.kinds import known_weight
from sparkcf.evaluation.in_process import Frames, fit_locally
from sparkcf.ranking.request import Request
from tests.support import best_users, local_lists, shop_log

EVENTS = shop_log(900, 150, 40)[0].events.reset_index(drop=True)
RNG = np.random.default_rng(0)


def fitted(events, name="trending", **settings):
    return fit_locally(name, Frames(events=events), **settings)


@pytest.mark.parametrize(
    ("weight", "names"),
    [
        (-1, ["dislike", "Thumbs Down", "notInterested", "HIDE", "unsubscribe", "down-vote"]),
        (
            0,
            [
                "remove_from_cart",
                "Product Removed",
                "Order Refunded",
                "returned",
                "unlike",
                "impression",
                "undo_dislike",
            ],
        ),
        (None, ["view", "like", "subscribe", "addtocart", "banner_click", "returning visit", "3", ""]),
    ],
)
def test_the_usual_names_are_known(weight, names):
    assert {known_weight(name) for name in names} == {weight}


def test_a_rare_kind_weighs_what_follows_it_and_not_how_rare_it_is():
    some, others = (EVENTS.sample(frac=0.1, random_state=seed) for seed in (1, 2))
    noise, like_views = some.assign(event="a", item_id=RNG.permutation(some["item_id"])), others.assign(event="b")
    last = EVENTS.sort_values("timestamp").groupby("user_id").tail(1)
    telling = last.assign(event="c", timestamp=EVENTS["timestamp"].median())
    goal = fitted(pd.concat([EVENTS, noise, like_views, telling]), repeats=True).pipeline.scorer.goal
    weights = dict(zip(goal.kinds, goal.weights))
    assert weights["a"] < 0.35 and weights["c"] > 1.3
    assert [weights["b"], weights["view"]] == pytest.approx([1, 1], abs=0.25)


def test_a_kind_with_no_weight_changes_no_list():
    junk = EVENTS.sample(frac=0.3, random_state=0).assign(item_id=7)
    logs = EVENTS, pd.concat([EVENTS, junk.assign(event="ad"), junk.assign(event="remove_from_cart")])
    pd.testing.assert_frame_equal(*(local_lists(fitted(log, kinds={"ad": 0})) for log in logs))


@pytest.mark.parametrize("name", ["spectral", "buy-again"])
def test_a_disliked_item_is_no_interest_and_in_no_list_or_audience(name):
    favourites = EVENTS.groupby(["user_id", "item_id"]).size().sort_values().groupby("user_id").tail(1)
    disliked = favourites.index.to_frame(index=False)
    log = pd.concat([EVENTS, disliked.assign(event="dislike", timestamp=EVENTS["timestamp"].min())])
    model = fitted(log, name, repeats=True)
    assert model.pipeline.scorer.item_counts.sum() == len(EVENTS.groupby(["user_id", "item_id"])) - len(disliked)
    lists = local_lists(model, rank_by="relevance" if name == "spectral" else "buy-again", include_seen=True)
    assert len(lists) == 10 * len(disliked) and lists.merge(disliked.astype(str)).empty

    everyone = Request(len(disliked), "relevance", 0.5, include_seen=True)
    users, items = model.users[:-1], np.arange(20)
    audiences, unbarred = (
        best_users(model.pipeline, each, items, everyone) for each in (users, replace(users, dislikes=None))
    )
    assert len(unbarred.rows) - len(audiences.rows) == (users.dislikes.items < 20).sum() > 0


def test_with_repeats_the_baseline_is_buy_again():
    simple, model = (fitted(EVENTS, name, repeats=True) for name in ("buy-again", "trending"))
    assert model.baseline == simple.validation > model.validation
