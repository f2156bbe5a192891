"""The rounds and the searching that are saved on large data, with the sizes from which that starts set low."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from sparkcf.dataset import dataset
from sparkcf.evaluation.in_process import Frames, fit_locally
from sparkcf.models.rbm.conditional import schedule
from sparkcf.ranking.audiences import best_users as audience
from sparkcf.ranking.rankers import ranker
from sparkcf.ranking.request import Request
from sparkcf.ranking.retrieval import search
from sparkcf.ranking.rules.rules import Rules
from sparkcf.ranking.training import common_items
from sparkcf.store.formats import codec
from sparkcf.training import models as holdout_fit
from tests.models.test_conditional_rbm import WALKS
from tests.models.test_self_tuning import QUICK, low_rank
from tests.ranking.test_learnt import FRAMES, learnt
from tests.support import best_users, generated, local_lists, sittings


@pytest.fixture
def large(monkeypatch):
    monkeypatch.setattr(dataset, "MANY_ROWS", 0)


def test_a_low_rank_is_found_early_and_a_warm_start_keeps_it(large):
    (frames, test), settings = low_rank(0.3), QUICK | {"rank": 12}
    cold = fit_locally("spectral", frames, **settings)
    warm = fit_locally("spectral", frames, codec.loads(codec.dumps(cold.fit.warm)), **settings)
    assert warm.fit.resumed and len(cold.fit.history) < 25
    for model in (cold, warm):
        assert model.fit.predictor.item_vectors().shape[1] in (3, 4) and model.errors(test)["rmse"] < 0.33


def test_noisy_ratings_keep_every_factor_and_the_trace_norm(large):
    frames, test = low_rank(1.0, signal=0.05)
    auto, trace = (fit_locally("spectral", frames, penalty=each, **QUICK) for each in ("auto", "trace"))
    assert auto.fit.findings["concavity"] == 0 and auto.fit.predictor.item_vectors().shape[1] == QUICK["rank"]
    assert auto.errors(test)["rmse"] == pytest.approx(trace.errors(test)["rmse"], abs=0.002)


@pytest.mark.parametrize(
    ("is_dated", "negligible", "starts"), [(False, 1, [False]), (False, 0, [False, True]), (True, 1, [False, True])]
)
def test_ratings_are_fitted_from_cold_once(is_dated, negligible, starts, large, monkeypatch):
    """The latest period is always taken in afterwards, and other held-out rows if they are many."""
    seen, fit_model = [], holdout_fit.fit_model
    monkeypatch.setattr(holdout_fit, "_NEGLIGIBLE_SHARE", negligible)
    monkeypatch.setattr(holdout_fit, "fit_model", lambda *given: seen.append(fit_model(*given)) or seen[-1])
    frames = Frames(sittings()[0]) if is_dated else generated(500, 120)[0]
    model = fit_locally("lcrbm", frames, ranker="learnt", hidden=8, epochs=2, holdout="period" if is_dated else None)
    assert [fit.resumed for fit in seen] == starts and not model.fit.resumed
    np.testing.assert_array_equal(model.fit.warm.weights.weights.rating, seen[-1].predictor.weights.rating)


@pytest.mark.parametrize("has_order", [True, False])
def test_the_conditional_rbm_goes_on_only_where_the_order_tells(has_order, large, monkeypatch):
    monkeypatch.setattr(schedule, "_ROUNDS", (3, 10))
    monkeypatch.setattr(schedule, "_CASES_PER_ROUND", 1)
    shuffled = FRAMES.events.assign(timestamp=np.random.default_rng(0).permutation(len(FRAMES.events)))
    events = WALKS if has_order else shuffled[["user_id", "item_id", "timestamp"]]
    model = fit_locally("lcrbm", Frames(events=events), hidden=8, row_width=24, ranker="exposure")
    assert len(model.fit.history) == (10 if has_order else 3)


def test_candidates_come_from_the_common_items_and_the_others_follow():
    pipeline, users = learnt().pipeline, learnt().users[:40]
    few = replace(learnt(), pipeline=replace(pipeline, signals=replace(pipeline.signals, common_items=30)))
    common = pipeline.scorer.item_ids[np.argsort(-pipeline.signals.popularity, kind="stable")[:30]]
    short, long = (local_lists(few, top_k, users) for top_k in (3, 1000))
    assert short["item_id"].isin(common).mean() > 0.95 > local_lists(learnt(), 3, users)["item_id"].isin(common).mean()
    assert long[long["rank"] <= 3].reset_index(drop=True).equals(short)
    assert long.groupby("user_id", sort=False).size().tolist() == (260 - users.counts).tolist()
    steps = long.groupby("user_id")["score"].diff().dropna()
    assert steps.max() <= 0 and (steps == 0).sum() < 3  # of 10,000 in single precision, a pair may tie
    for request in ({"exact": True}, {"long_tail": 0.5}):
        assert local_lists(few, 3, users, **request).equals(local_lists(learnt(), 3, users, **request))


def test_the_common_items_are_enough_for_nearly_the_same_lists(monkeypatch):
    monkeypatch.setattr(common_items, "MANY_USERS", 0)
    monkeypatch.setattr(common_items, "_FEWEST_ITEMS", 100)
    model = fit_locally("spectral", Frames(events=generated(700, 4000, 25, long_tailed=True)[0].ratings.iloc[:, :2]))
    found, exact = (local_lists(model, exact=each)[["user_id", "item_id"]] for each in (False, True))
    assert model.pipeline.signals.common_items <= len(model.pipeline.scorer.catalogue) / 2
    assert len(found.merge(exact)) > 0.97 * len(exact)


@pytest.mark.parametrize("name", ["spectral", "lcrbm"])
def test_by_rating_few_items_are_searched_unless_the_rules_leave_too_few(name, monkeypatch):
    monkeypatch.setattr(ranker, "COMMON_ITEMS", 150)
    monkeypatch.setattr(search, "_SEARCHED", 40)
    model = fit_locally(name, generated(300, 600, 40, long_tailed=True)[0], min_evidence=5, epochs=4)
    pipeline, users, exact = model.pipeline, model.users[64:200], Request(10, "rating", 4)
    request = replace(exact, searched=ranker.best_rated_items(pipeline.scorer, model.users[:64]))
    found, wanted = (pipeline.top_items(users, each) for each in (request, exact))
    assert np.isin(found.items, request.searched).all() and np.mean(found.scores == wanted.scores) > 0.9
    rules = Rules(np.arange(len(pipeline.scorer.catalogue)) % 10 == 0)
    np.testing.assert_equal(*(tuple(pipeline.top_items(users, each, rules)) for each in (request, exact)))


def test_past_the_common_items_a_list_has_the_order_of_the_whole_first_stage():
    pipeline, users = replace(learnt().pipeline, reranker=None), learnt().users[:40]
    common = np.argsort(-pipeline.signals.popularity, kind="stable")[:3]
    rules, request = Rules(~np.isin(np.arange(260), common)), Request(20, "relevance", 0.5)
    few = replace(pipeline, signals=replace(pipeline.signals, common_items=3))
    found, wanted = (each.top_items(users, request, rules) for each in (few, pipeline))
    np.testing.assert_array_equal(found.items, wanted.items)


@pytest.mark.parametrize(("has_ratings", "least_kept"), [(False, 0.9), (True, 0.4)])
def test_a_rare_items_audience_comes_from_the_active_users_and_those_who_link_to_it(
    has_ratings, least_kept, monkeypatch
):
    monkeypatch.setattr(audience, "COMMON_ITEMS", 20)
    model = fit_locally("spectral", generated(users=700)[0], epochs=3) if has_ratings else learnt()
    pipeline, users, request = model.pipeline, model.users, Request(5, "relevance", 3.5 if has_ratings else 0.5)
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
