"""Tiny data with the budgets of large data."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from sparkcf.evaluation.in_process import Frames, fit_locally
from sparkcf.ranking.audiences import best_users as audience
from sparkcf.ranking.rankers.rating import best_rated_items
from sparkcf.ranking.request import Request
from sparkcf.ranking.retrieval import search
from sparkcf.ranking.rules.rules import NO_RULES, Rules
from sparkcf.ranking.training import holdout_model, search_width
from sparkcf.training import models
from tests.ranking.test_learnt import FRAMES, TEST, learnt
from tests.ranking.test_warm_start import QUICK
from tests.support import OF_A_BILLION_ROWS, best_users, generated, hits, local_lists, shop_log, sittings


@pytest.mark.parametrize("name", ["spectral", "lcrbm"])
def test_the_lists_are_about_as_good_with_the_budgets_of_a_billion_rows(name):
    narrow = replace(OF_A_BILLION_ROWS, searched_items=130)  # half of this catalogue
    own, tight = (fit_locally(name, FRAMES, budgets=budgets, **QUICK[name]) for budgets in (None, narrow))
    assert tight.pipeline.searched_items == 130 and tight.ranker["serves"] == "reranker"
    assert hits(local_lists(tight), TEST) > 0.93 * hits(local_lists(own), TEST)


@pytest.mark.parametrize(
    ("is_dated", "negligible", "starts"), [(False, 1, [False]), (False, 0, [False, True]), (True, 1, [False, True])]
)
def test_ratings_are_fitted_from_cold_once(is_dated, negligible, starts, monkeypatch):
    """The latest period is always taken in afterwards, and other held-out rows if they are many."""
    seen, fit_model = [], models.fit_model
    monkeypatch.setattr(holdout_model, "_NEGLIGIBLE_SHARE", negligible)
    monkeypatch.setattr(models, "fit_model", lambda *given: seen.append(fit_model(*given)) or seen[-1])
    frames = Frames(sittings()[0]) if is_dated else generated(500, 120)[0]
    model = fit_locally("lcrbm", frames, ranker="learnt", hidden=8, epochs=2, holdout="period" if is_dated else None)
    assert [fit.resumed for fit in seen] == starts and not model.fit.resumed
    np.testing.assert_array_equal(model.fit.warm.weights.weights.rating, seen[-1].predictor.weights.rating)


def test_candidates_come_from_the_narrow_pool_and_the_others_follow():
    pipeline, users = learnt().pipeline, learnt().users[:40]
    few = replace(learnt(), pipeline=replace(pipeline, signals=replace(pipeline.signals, pool_size=30)))
    short, long = (local_lists(few, top_k, users) for top_k in (3, 1000))
    common = pipeline.scorer.item_ids[np.argsort(-pipeline.signals.pool_priority, kind="stable")[:30]]
    assert short["item_id"].isin(common).mean() > 0.95 > local_lists(learnt(), 3, users)["item_id"].isin(common).mean()
    assert long[long["rank"] <= 3].reset_index(drop=True).equals(short)
    assert long.groupby("user_id", sort=False).size().tolist() == (260 - users.counts).tolist()
    steps = long.groupby("user_id")["score"].diff().dropna()
    assert steps.max() <= 0 and (steps == 0).sum() < 3  # of 10,000 in single precision, a pair may tie
    for request in ({"exact": True}, {"long_tail": 0.5}):
        assert local_lists(few, 3, users, **request).equals(local_lists(learnt(), 3, users, **request))


def test_the_common_items_are_enough_for_nearly_the_same_lists():
    frames = Frames(events=generated(700, 4000, 25, long_tailed=True)[0].ratings.iloc[:, :2])
    model = fit_locally("spectral", frames, budgets=replace(OF_A_BILLION_ROWS, fewest_searched_items=100))
    found, exact = (local_lists(model, exact=each)[["user_id", "item_id"]] for each in (False, True))
    assert model.pipeline.signals.pool_size <= len(model.pipeline.scorer.catalogue) / 2
    assert len(found.merge(exact)) > 0.97 * len(exact)


@pytest.mark.parametrize(("kept_share", "is_narrow"), [(0.8, True), (1.01, False)])
def test_links_lead_beyond_a_narrow_pool_if_that_keeps_the_lists(kept_share, is_narrow, monkeypatch):
    monkeypatch.setattr(search_width, "_KEPT_SHARE", kept_share)
    model = fit_locally("spectral", shop_log(500, 260)[0], budgets=replace(OF_A_BILLION_ROWS, fewest_searched_items=20))
    signals = model.pipeline.signals
    assert signals.links_leave_pool == bool(signals.pool_size) == is_narrow
    found, exact = (local_lists(model, exact=each)[["user_id", "item_id"]] for each in (False, True))
    assert len(found.merge(exact)) > 0.8 * len(exact)
    if is_narrow:
        common = model.pipeline.scorer.item_ids[np.argsort(-signals.pool_priority, kind="stable")[: signals.pool_size]]
        assert not found["item_id"].isin(common).all()
        whole = local_lists(model, 1000, model.users[:40])
        assert whole.groupby("user_id", sort=False).size().tolist() == (260 - model.users[:40].counts).tolist()


@pytest.mark.parametrize("name", ["spectral", "lcrbm"])
def test_by_rating_few_items_are_searched_unless_the_rules_leave_too_few(name, monkeypatch):
    monkeypatch.setattr(search, "_FEWEST_ADMITTED", 40)
    model = fit_locally(name, generated(300, 600, 40, long_tailed=True)[0], min_evidence=5, epochs=4)
    pipeline, users, exact = model.pipeline, model.users[64:200], Request(10, "rating", 4)
    request = replace(exact, searched=best_rated_items(pipeline.scorer, model.users[:64], 150))
    found, wanted = (pipeline.top_items(users, each) for each in (request, exact))
    assert np.isin(found.items, request.searched).all() and np.mean(found.scores == wanted.scores) > 0.9
    rules = Rules(np.arange(len(pipeline.scorer.catalogue)) % 10 == 0)
    np.testing.assert_equal(*(tuple(pipeline.top_items(users, each, rules)) for each in (request, exact)))


def test_past_the_narrow_pool_a_list_has_the_order_of_the_whole_first_stage():
    pipeline, users = replace(learnt().pipeline, reranker=None), learnt().users[:40]
    common = np.argsort(-pipeline.signals.pool_priority, kind="stable")[:3]
    rules, request = Rules(~np.isin(np.arange(260), common)), Request(20, "relevance", 0.5)
    few = replace(pipeline, signals=replace(pipeline.signals, pool_size=3))
    found, wanted = (each.top_items(users, request, rules) for each in (few, pipeline))
    np.testing.assert_array_equal(found.items, wanted.items)


@pytest.mark.parametrize(("has_ratings", "least_kept"), [(False, 0.9), (True, 0.4)])
def test_a_rare_items_audience_comes_from_the_active_users_and_those_who_link_to_it(has_ratings, least_kept):
    model = fit_locally("spectral", generated(users=700)[0], epochs=3) if has_ratings else learnt()
    pipeline, users = replace(model.pipeline, searched_items=20), model.users
    request = Request(5, "relevance", 3.5 if has_ratings else 0.5)
    items = np.arange(3, len(pipeline.scorer.catalogue))
    activity = audience.activities(users, pipeline.scorer)
    least = np.quantile(activity, 0.95)

    def pairs(*arguments, **options):
        lists = best_users(pipeline, users, items, *arguments, **options)
        return pd.Series(lists.scores, [lists.rows, lists.items])

    every, exact, found = pairs(replace(request, top_k=len(users))), pairs(request), pairs(request, active_from=least)
    np.testing.assert_allclose(found, every.loc[found.index], rtol=1e-3)
    by_active_alone = np.mean(activity[exact.index.get_level_values(1)] >= least)
    assert len(found) == len(exact) and found.index.isin(exact.index).mean() > max(by_active_alone, least_kept)

    floors = audience.score_floors(pipeline, users[np.argsort(-activity)[:12]], items, request, NO_RULES)
    assert np.isfinite(floors).mean() > 0.5
    pd.testing.assert_series_equal(pairs(request, active_from=least, floors=floors), found)
