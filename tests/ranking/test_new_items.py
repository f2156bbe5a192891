"""Items with no history get no advantage from that, and are still found when they are asked for."""

from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sparkcf.core.interactions import Interactions
from sparkcf.dataset.profile import Schemas
from sparkcf.evaluation.in_process import Frames, fit_locally
from sparkcf.ranking.features.matrix import Features
from sparkcf.ranking.request import Request
from sparkcf.ranking.retrieval import search
from sparkcf.ranking.rules.rules import Rules
from sparkcf.scoring.core.late_items import new_items
from sparkcf.scoring.core.late_users import current_users
from sparkcf.store.formats.user_rows import to_rows
from tests.ranking.test_warm_start import keeps_reranker, start_from
from tests.support import hits, local_lists, shop_log

FRAMES, TEST = shop_log(700, 100)
FRAMES = replace(FRAMES, items=FRAMES.items.astype({"item_id": str}), events=FRAMES.events.astype({"item_id": str}))
LAUNCHES = FRAMES.items.sample(5, random_state=0).assign(item_id=[f"new-{number}" for number in range(5)])
WITH_LAUNCHES = replace(FRAMES, items=pd.concat([FRAMES.items, LAUNCHES]))
QUICK = {"spectral": {}, "lcrbm": {"hidden": 8, "row_width": 24, "epochs": 1}}


@cache
def plain(name, **settings):
    return fit_locally(name, FRAMES, **QUICK[name], **settings)


def with_late_items(model, table, undescribed=()):
    described = table.set_index("item_id").astype(str)
    pipeline = model.pipeline.with_items(new_items(model.pipeline.scorer, described, np.array(undescribed, object)))
    stored = pa.table(to_rows(model.users[:-1], pipeline.scorer.task))
    return replace(model, pipeline=pipeline, users=current_users({"stored": stored}, pipeline.scorer, Schemas(), None))


def is_launch(lists):
    return lists["item_id"].str.startswith("new")


@pytest.mark.parametrize("name", QUICK)
def test_items_that_arrive_at_scoring_time_change_no_top_ten(name):
    model = plain(name)
    assert model.ranker["serves"] == "reranker"
    wider = with_late_items(model, LAUNCHES, ["new-and-undescribed"])
    pd.testing.assert_frame_equal(local_lists(wider, users=wider.users), local_lists(model), rtol=1e-4)


@pytest.mark.parametrize("is_warm", [False, True])
def test_launches_in_a_nights_training_take_no_place_and_cost_no_hits(is_warm):
    earlier = plain("spectral")
    model = fit_locally("spectral", WITH_LAUNCHES, start_from(earlier) if is_warm else None)
    lists = local_lists(model)
    assert keeps_reranker(model, earlier) == is_warm and not is_launch(lists).any()
    assert hits(lists, TEST) > 0.97 * hits(local_lists(earlier), TEST)


def test_by_exposure_launches_take_under_their_share_of_the_places():
    lists = local_lists(with_late_items(plain("spectral", ranker="exposure"), LAUNCHES))
    assert is_launch(lists).mean() < 0.02


def test_a_launch_is_no_candidate_for_a_cart():
    events = FRAMES.events.assign(basket_id=FRAMES.events["user_id"] * 10**6 + FRAMES.events["timestamp"] // 86_400)
    pipeline = fit_locally("spectral", replace(WITH_LAUNCHES, events=events), validation=0).pipeline
    ids, nobody = pipeline.scorer.item_ids, pipeline.scorer.blank_user()
    basket = Interactions.one_each(np.array([0]), len(ids))
    found = pipeline.baskets.retrieve(basket, pipeline.baskets.histories(nobody, pipeline.scorer), 200)
    assert len(found.items) > 50 and set(ids[found.items]) <= set(events["item_id"])


def test_a_cart_gets_the_launch_that_is_like_its_item():
    events = FRAMES.events.assign(basket_id=FRAMES.events["user_id"] * 10**6 + FRAMES.events["timestamp"] // 86_400)
    model = fit_locally("spectral", replace(WITH_LAUNCHES, events=events), validation=0)
    catalogue = model.pipeline.scorer.catalogue
    originals = catalogue.numbers(FRAMES.items.loc[LAUNCHES.index, "item_id"].to_numpy())
    carts = Interactions.one_each(originals, len(catalogue))
    only_launches = Rules(np.isin(catalogue.ids, LAUNCHES["item_id"]))
    lists = model.pipeline.completions(model.users[:5], carts, Request(1, "relevance", 0.5), only_launches)
    assert catalogue.ids[lists.items].tolist() == LAUNCHES["item_id"].tolist()


def test_a_new_item_with_no_known_word_does_not_outrank_those_whose_text_suits_the_user():
    """Each user keeps to one aisle, and half of the time to one theme in it. Items from 780 on are new."""
    rng, numbers = np.random.default_rng(0), np.arange(900)
    liked = rng.integers(0, 60, 500).repeat(8)
    themes = np.where(rng.random(4000) < 0.5, liked, (liked + 6 * rng.integers(0, 10, 4000)) % 60)
    events = pd.DataFrame({"user_id": np.arange(500).repeat(8), "item_id": themes + 60 * rng.integers(0, 13, 4000)})
    titles = [f"Theme{number % 60} mug no{number}" for number in numbers[:-1]]
    aisles = [f"aisle {number % 6}" for number in numbers]
    items = pd.DataFrame({"item_id": numbers, "title": [*titles, "adjustment"], "aisle": aisles})
    model = fit_locally("spectral", Frames(items=items, events=events), rank=8)
    lists = local_lists(model, 1, eligible=model.pipeline.scorer.item_ids.astype(int) >= 780)
    assert len(lists) == 500 and "899" not in set(lists["item_id"])


@given(column=st.integers(0, 9), sign=st.sampled_from([-1, 1]), seed=st.integers(0, 99))
def test_past_the_range_that_the_reranker_learnt_from_a_feature_moves_no_logit(column, sign, seed):
    reranker, rng = plain("spectral").pipeline.reranker, np.random.default_rng(seed)
    width = reranker.context.shape[1] - 1
    shapes = (2, width, 5), (2, len(reranker.linear) - 2 * width, 5), (2, width + 1)

    def logits(value):
        shares, item_features, context = (each.copy() for each in drawn)
        item_features[:, column, 0], context[:, -1] = value, value
        return reranker.logits(Features(shares, item_features, context, np.ones((2, 5), bool)))

    drawn = [rng.random(shape, np.float32) for shape in shapes]
    np.testing.assert_array_equal(logits(sign * 20), logits(sign * 200))
    assert not np.array_equal(logits(20), logits(-20))


def test_a_large_catalogue_searches_every_new_item_that_a_rule_asks_for(monkeypatch):
    rng, themes = np.random.default_rng(0), np.arange(3000) % 20
    liked = rng.integers(0, 20, 300).repeat(6)
    events = pd.DataFrame({"user_id": np.arange(300).repeat(6), "item_id": liked + 20 * rng.integers(0, 15, 1800)})
    themes[600:] = 20  # of the 2,700 new items, only 300 are like anything that has sold
    ids = [f"{number:04}" for number in range(3000)]
    items = pd.DataFrame({"item_id": ids, "theme": [f"theme {each}" for each in themes]})
    model = fit_locally("spectral", Frames(items=items, events=events.assign(item_id=np.take(ids, events["item_id"]))))
    numbers, users = model.pipeline.scorer.item_ids.astype(int), model.users[:20]
    monkeypatch.setattr(search, "_FEWEST_ADMITTED", 20)
    lists = replace(model.pipeline, searched_items=100).top_items(
        users, Request(10, "relevance", 0.5), Rules(numbers >= 300)
    )
    wanted = liked[::6][users.ids.astype(int)][lists.rows]
    assert len(lists.rows) == 200 and (themes[numbers[lists.items]] == wanted).all()
