"""What a kind of event is worth."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from sparkcf.core.kinds import is_plain, known_weight
from sparkcf.core.setting_groups import DataSettings
from sparkcf.core.settings import build
from sparkcf.errors import InputError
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
    assert {is_plain(name) for name in names} == {weight is not None}


def kinds_of(names, **settings):
    log = pd.concat([EVENTS[:500], *(EVENTS[500:520].assign(event=name) for name in names)])
    with Frames(events=log).dataset(build(DataSettings, settings)) as dataset:
        return dataset.summary["events"]


def test_a_name_that_only_says_what_was_done_to_what_needs_no_flag():
    ignored = ["removeFromCart", "Product Removed from Wishlist", "cart_remove", "order_cancelled", "ad_impression"]
    disliked = ["hide_item", "Product Disliked", "not_interested", "report_item", "block", "negative_feedback"]
    events = kinds_of(ignored + disliked)
    assert events["no_interest"] == {name.lower(): 20 for name in ignored + disliked}
    assert events["dislikes"] == 20 * len(disliked)


def test_names_that_merely_contain_such_a_word_are_all_asked_about():
    names = ["download_report", "promo_block_click", "hidden_gem_click", "return_visit", "viewReturnPolicy"]
    names += ["skip_intro", "product_block", "mute_video", "Return to Cart", "hide_filters", "returns_page"]
    names += ["do_not_recommend", "dont_like", "not_for_me", "show_less", "blacklisted", "left_swipe", "voided"]
    with pytest.raises(InputError) as error:
        kinds_of(names)
    assert all(f"kinds.{name.lower()}=auto" in str(error.value) for name in names)


def test_each_answer_about_an_unclear_name_is_followed():
    answers = {"return_visit": "auto", "download_report": 2, "skip_intro": 0, "hide_forever": -1}
    events = kinds_of(answers, kinds=answers)
    assert events["no_interest"] == {"skip_intro": 20, "hide_forever": 20} and events["dislikes"] > 0
    assert (events["kinds"]["return_visit"], events["weights"]["download_report"]) == (20, 2)


def test_auto_learns_the_weight_that_a_harmless_name_would_get():
    noise = EVENTS.sample(frac=0.1, random_state=1).assign(item_id=lambda rows: rows["item_id"].to_numpy()[::-1])
    stated = dict.fromkeys(EVENTS["event"].unique(), 1)
    asked = fitted(pd.concat([EVENTS, noise.assign(event="a_report")]), kinds=stated | {"a_report": "auto"})
    harmless = fitted(pd.concat([EVENTS, noise.assign(event="a")]), kinds=stated)
    assert asked.pipeline.scorer.goal.weights == harmless.pipeline.scorer.goal.weights
    assert asked.pipeline.scorer.goal.weights[0] < 0.5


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
