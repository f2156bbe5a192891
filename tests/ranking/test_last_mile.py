"""Reasons, audiences, vectors and text, in one process."""

from collections import Counter
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest

from sparkcf.core.vocabulary import UNKNOWN
from sparkcf.evaluation.in_process import Frames, fit_locally
from sparkcf.features.words import terms
from sparkcf.ranking.candidates import CANDIDATES
from sparkcf.ranking.reasons import reasons
from sparkcf.ranking.request import Request
from sparkcf.ranking.retrieval.pool import Pool
from sparkcf.ranking.rules.rules import NO_RULES, Rules
from sparkcf.ranking.vectors import Vectors
from tests.support import best_users, generated, hits, local_lists, shop_log

LOG, FUTURE = shop_log(items=400)
TEN = Request(10, "relevance", 0.5)


@cache
def model_of(ranker):
    return fit_locally("spectral", LOG, ranker=ranker)


@pytest.mark.parametrize("ranker", ["learnt", "exposure"])
def test_a_row_falls_further_without_its_reason_than_without_another_item(ranker):
    model = model_of(ranker)
    pipeline, users = model.pipeline, model.users[np.flatnonzero(model.users.counts >= 8)[:150]]
    lists, history = pipeline.top_items(users, TEN), users.history
    because = reasons(pipeline, users, lists, TEN)
    assert np.isin((lists.rows * 400 + because)[because != UNKNOWN], history.keys).all()
    third, named = lists.take(lists.ranks == 3), because[lists.ranks == 3]

    def places_without(gone):
        fewer = pipeline.scorer.task.with_history(users, history.kept(history.items != gone[history.rows]))
        rules = Rules().denying(users.seen.pattern())
        order = pipeline.top_items(pipeline.scorer.with_states(fewer), replace(TEN, top_k=400), rules)
        return order.ranks[order.items == third.items[order.rows]][named != UNKNOWN]

    further = places_without(named) - places_without(history.items[history.indptr[:-1]])
    assert np.mean(named != UNKNOWN) > 0.6 and np.sum(further > 0) > 4 * np.sum(further < 0)


def test_a_reason_is_never_badly_rated_and_trend_and_attributes_give_none():
    frames, _ = generated(users=1500)
    new = pd.DataFrame({"item_id": [9000], "genres": ["drama"], "year": [2020]})
    model = fit_locally("bias", replace(frames, items=pd.concat([frames.items, new])), ranker="learnt")
    request, scorer = Request(121, "relevance", 3.5), model.pipeline.scorer
    lists = model.pipeline.top_items(model.users, request)
    named = (because := reasons(model.pipeline, model.users, lists, request)) != UNKNOWN
    assert (
        model.ranker["serves"] != "trending"
        and model.users.ratings.toarray()[lists.rows[named], because[named]].min() == 4
    )
    assert not named[(scorer.item_ids[lists.items] == "9000") | (lists.rows == len(model.users) - 1)].any()


def test_audiences_leave_out_who_has_the_item_and_beat_the_most_active():
    model, request = model_of("learnt"), replace(TEN, top_k=20)
    users, items, item_ids = model.users[:-1], np.arange(400), model.pipeline.scorer.item_ids
    found = best_users(model.pipeline, users, items, request)
    had = users.seen.pattern().toarray() > 0
    assert Counter(found.rows) == dict.fromkeys(items, 20) and not had[found.items, found.rows].any()
    active = np.argsort(np.where(had.T, 0, -users.counts), kind="stable")[:, :20].ravel()
    ours, plain = (
        pd.DataFrame({"user_id": users.ids[each], "item_id": item_ids[found.rows]}) for each in (found.items, active)
    )
    assert hits(ours, FUTURE) > 1.1 * hits(plain, FUTURE)


def test_an_audience_of_ratings_is_the_start_of_a_longer_one_whoever_else_is_scored():
    model = fit_locally("bias", generated(users=700)[0])
    items, request = np.arange(0, 120, 7), Request(700, "relevance", 3.5)
    everyone = best_users(model.pipeline, model.users, items, request)
    few = best_users(model.pipeline, model.users, items, replace(request, top_k=5))
    assert few.items.tolist() == everyone.items[everyone.ranks <= 5].tolist()
    alone = best_users(model.pipeline, model.users[few.items[:1]], items[:1], request)
    assert alone.scores == pytest.approx(few.scores[:1], rel=1e-4)


@pytest.mark.parametrize(("ranker", "top", "share"), [("learnt", 60, 0.85), ("exposure", 10, 0.97)])
def test_vectors_retrieve_the_lists(ranker, top, share):
    model = model_of(ranker)
    vectors, lists = Vectors(model.pipeline, TEN), model.pipeline.top_items(model.users, TEN)
    scores = vectors.of_users(model.users) @ vectors.of_items(slice(0, 400)).T
    scores[model.users.history.rows, model.users.history.items] = -np.inf
    assert np.mean(np.argsort(np.argsort(-scores))[lists.rows, lists.items] < top) > share


def test_terms_ignore_accents_and_punctuation_and_part_ideographs():
    found = terms(pd.Series(["crème-brûlée!", "", "红茶"], index=[4, 5, 6]))
    assert found.groupby(level=0).agg(list).to_dict() == {
        4: ["creme", "brulee", "brulee creme"],
        6: ["红", "茶", "红 茶"],
    }


@pytest.mark.parametrize("telling", [True, False])
def test_text_is_kept_only_where_it_helps_and_then_finds_new_items(telling):
    rng, themes = np.random.default_rng(0), np.arange(900) % 60
    liked = rng.integers(0, 60, (500, 2))[np.arange(500).repeat(8), rng.integers(0, 2, 4000)]
    events = pd.DataFrame({"user_id": np.arange(500).repeat(8), "item_id": liked + 60 * rng.integers(0, 15, 4000)})
    titles = [
        f"Theme{theme} mug no{number}" for number, theme in enumerate(themes if telling else rng.permutation(themes))
    ]
    items, is_new = pd.DataFrame({"item_id": np.arange(900), "title": titles}), events["item_id"] >= 780
    model = fit_locally("spectral", Frames(items=items, events=events[~is_new]), rank=8)
    assert ("text" in model.pipeline.signals.personal) == telling
    if telling:
        lists = local_lists(model, eligible=model.pipeline.scorer.item_ids.astype(int) >= 780)
        assert hits(lists, events[is_new]) > 0.8 * len(events[is_new].drop_duplicates())
        signals, scorer = model.pipeline.signals, model.pipeline.scorer
        users = model.users[:20]
        nearness = signals.personal["text"].retrieve(signals.weighting.of_users(users, scorer), Pool.whole(900))
        order = model.pipeline.top_items(users, Request(900, "relevance", 0.5), NO_RULES)
        rows, items, _, _ = order.take((order.ranks > CANDIDATES) & signals.is_new_with_words[order.items])
        assert len(rows) > 1000 and np.diff(nearness[rows, items])[np.diff(rows) == 0].max() < 1e-5
