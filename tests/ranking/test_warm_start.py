"""A warm start learns the reranker again if the held-out rows are mostly new, and otherwise keeps it."""

from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sparkcf.evaluation.in_process import Frames, fit_locally
from sparkcf.ranking.signals.links import Links
from sparkcf.ranking.training.warm_start import PipelineStart
from sparkcf.store.formats import codec
from tests.ranking.test_learnt import FRAMES, TEST, validations
from tests.support import OF_A_BILLION_ROWS, generated, hits, local_lists

EVENTS = FRAMES.events.sort_values("timestamp")
QUICK = {"spectral": {}, "lcrbm": {"hidden": 8, "row_width": 24, "epochs": 1}}


def start_from(model):
    warm, pipeline = (codec.loads(codec.dumps(each)) for each in (model.fit.warm, model.pipeline))
    return PipelineStart(**vars(warm), pipeline=pipeline, findings=model.ranker)


def night(name, share, after=None, **settings):
    frames = replace(FRAMES, events=EVENTS[: int(share * len(EVENTS))])
    return fit_locally(name, frames, after and start_from(after), **QUICK[name], **settings)


cold = cache(night)


def keeps_reranker(model, earlier):
    return codec.dumps(model.pipeline.reranker) == codec.dumps(earlier.pipeline.reranker)


@pytest.mark.parametrize(("name", "budgets"), [("spectral", None), ("lcrbm", OF_A_BILLION_ROWS)])
def test_the_lists_are_as_good_as_a_cold_starts(name, budgets):
    earlier, wanted = cold(name, 0.92), hits(local_lists(cold(name, 1)), TEST)
    model = night(name, 1, earlier, budgets=budgets)
    assert model.fit.resumed and model.validation > model.baseline
    found, yesterdays = (hits(local_lists(each), TEST) for each in (model, earlier))
    assert found > 0.93 * wanted and found > 1.05 * yesterdays


@pytest.mark.parametrize("share", [0.92, 0.995])
def test_it_is_judged_with_links_that_never_saw_the_rows_to_find(share, monkeypatch):
    earlier = cold("spectral", share)
    trials = validations(monkeypatch)
    assert keeps_reranker(night("spectral", 1, earlier), earlier) == (share == 0.995)
    ((name, links), *_), (trial,) = (
        [each for each in trials[0].pipeline.signals.personal.items() if isinstance(each[1], Links)],
        trials,
    )
    is_carried = np.isclose(links.weights.sum(), earlier.pipeline.signals.personal[name].weights.sum())
    assert (
        is_carried == (trial.holdout.since >= EVENTS["timestamp"].iloc[int(share * len(EVENTS)) - 1]) == (share == 0.92)
    )


@pytest.mark.parametrize("share", [0.92, 0.995])
def test_a_launch_is_judged_as_it_is_served(share, monkeypatch):
    earlier = cold("spectral", share)
    trials = validations(monkeypatch)
    unsold = FRAMES.items[:5].assign(item_id=range(1000, 1005))
    frames = replace(FRAMES, items=pd.concat([FRAMES.items, unsold]))
    model = fit_locally("spectral", frames, start_from(earlier))
    (trial,), numbers = trials, model.pipeline.scorer.catalogue.numbers(unsold["item_id"].astype(str).to_numpy())
    judged, served = trial.pipeline.signals, model.pipeline.signals
    assert keeps_reranker(model, earlier) == (share == 0.995) and not judged.can_be_reranked[numbers].any()
    np.testing.assert_array_equal(judged.degrees[:, numbers], served.degrees[:, numbers])


def test_it_is_learnt_afresh_when_its_features_change_or_it_no_longer_leads():
    earlier = cold("spectral", 0.995)
    assert not keeps_reranker(night("spectral", 1, earlier, goal="purchase"), earlier)
    reranker = earlier.pipeline.reranker
    backwards = replace(reranker, linear=-reranker.linear, outputs=-reranker.outputs)
    model = night("spectral", 1, worse := replace(earlier, pipeline=replace(earlier.pipeline, reranker=backwards)))
    assert model.fit.resumed and not keeps_reranker(model, worse) and model.validation > model.baseline


def test_learning_it_again_neither_drops_a_signal_nor_brings_one_back():
    earlier = cold("spectral", 0.92)
    model = night("spectral", 1, earlier, budgets=replace(OF_A_BILLION_ROWS, least_signal_gain=10))
    assert model.ranker["serves"] == "reranker" and not keeps_reranker(model, earlier)
    assert earlier.ranker["dropped"] and model.ranker["dropped"] == earlier.ranker["dropped"]
    assert list(model.pipeline.signals.personal) == list(earlier.pipeline.signals.personal)


@pytest.mark.cluster
@pytest.mark.parametrize("gains_tail", [True, False])
def test_a_night_on_which_the_tail_comes_or_goes_serves_what_its_reranker_learnt_from(gains_tail):
    events = EVENTS[EVENTS.groupby("item_id")["user_id"].transform("nunique") > 9]
    past = events[: int(0.92 * len(events))]
    events = events[events["item_id"].map(past.groupby("item_id")["user_id"].nunique()) > 1]
    past = events[events["timestamp"] <= past["timestamp"].max()]
    rare = past[-1:].assign(item_id=5000)
    logs = (past, pd.concat([events, rare])) if gains_tail else (pd.concat([past, rare]), events)
    earlier = fit_locally("spectral", Frames(events=logs[0]), min_evidence=2)
    model = fit_locally("spectral", Frames(events=logs[1]), start_from(earlier), min_evidence=2)
    has_tails = [
        len(each.pipeline.exposure.item_factors) < len(each.pipeline.scorer.catalogue) for each in (earlier, model)
    ]
    assert has_tails == [not gains_tail, gains_tail] and model.fit.resumed and model.ranker["serves"] == "reranker"
    assert hits(local_lists(model), TEST) > hits(local_lists(earlier), TEST)


def test_ratings_keep_theirs_too():
    frames, settings = generated(900, 200, 40)[0], {"ranker": "learnt", "rank": 10, "certificate_steps": 0}
    earlier = fit_locally(
        "spectral", replace(frames, ratings=frames.ratings.sample(frac=0.97, random_state=0)), **settings
    )
    assert earlier.pipeline.reranker and keeps_reranker(
        fit_locally("spectral", frames, start_from(earlier), **settings), earlier
    )


@given(seed=st.integers(0, 99), first=st.sampled_from([0, 12]), head=st.integers(1, 19))
def test_renumbered_links_join_the_same_items(seed, first, head):
    def matrix(links):
        dense = np.zeros((21, 21))
        np.add.at(dense, (links.first + np.arange(len(links.targets))[:, None], links.targets), links.weights)
        return dense

    rng, shape = np.random.default_rng(seed), (8 if first else 12, 3)
    links, numbers = Links(rng.integers(0, 20, shape, np.int32), rng.random(shape), first), rng.permutation(20)
    numbers[:20:7] = -1  # three items have gone, and three are new
    expected = matrix(links)[np.ix_(numbers, numbers)] * ((np.arange(20) >= head) == bool(first))[:, None]
    np.testing.assert_allclose(matrix(links.renumbered(numbers, head))[:20, :20], expected)
