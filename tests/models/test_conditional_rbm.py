"""The conditional RBM: its maths against enumeration, and what it must learn."""

from dataclasses import replace
from functools import cache
from itertools import product

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import logsumexp

from sparkcf.core.clock import NO_CLOCK
from sparkcf.core.interactions import Interactions
from sparkcf.core.rank_by import RankBy
from sparkcf.core.setting_groups import DataSettings
from sparkcf.core.task import EVENTS
from sparkcf.evaluation.in_process import Frames, fit_locally
from sparkcf.models.rbm.conditional.cases import Batch, Histories, visits
from sparkcf.models.rbm.conditional.context import Context
from sparkcf.models.rbm.conditional.divergence import Offsets, _sampled, gradient
from sparkcf.models.rbm.conditional.machine import Weights
from sparkcf.models.rbm.conditional.popularity import Popularity
from sparkcf.models.rbm.conditional.replicas import Source, replicas_of
from sparkcf.models.rbm.conditional.sampling import Proposal
from sparkcf.models.rbm.conditional.training import merged
from sparkcf.models.rbm.conditional.worker import RoundSums
from sparkcf.ranking.reasons import reasons
from sparkcf.ranking.request import Request
from sparkcf.ranking.vectors import vectors_of
from sparkcf.scoring.core.late_items import new_items
from tests.support import best_users, hits, local_lists

RNG = np.random.default_rng(0)
DECAYS, CONTEXT = np.array([0, 0.6, 0.9, 0.99, 0.6]), Context(kinds=[1])


def histories_of(events, users, items):
    """Of (user, item, time, kind), with every new item a sure case."""
    rows, columns, times, kinds = np.array(events).T
    arrays = {"ratings": np.full(len(rows), np.nan, "f"), "times": times * 1.0, "kinds": kinds.astype(np.uint8)}
    history = Interactions.ordered(rows, columns, (users, items), arrays)
    histories = Histories.of(history, sp.csr_matrix(np.ones((users, 1), "f")), CONTEXT, NO_CLOCK, items, np.ones(()))
    weights = np.sign(histories.weights)
    return replace(histories, weights=weights, totals=np.bincount(np.sort(rows), weights, users))


def whole_batch(histories, items):
    users = np.arange(len(histories))
    return Batch.of(histories, users, np.ones(len(users)), np.arange(items), CONTEXT, RNG)


def plain_cases(histories, rows):
    """Each case's item, its sums, and the items that its user has by then."""
    for user in range(len(histories)):
        mine = np.arange(*histories.indptr[user : user + 2])
        items, steps, is_kind = histories.items[mine], histories.steps[mine], histories.members[mine] >= 16
        for case in np.flatnonzero(histories.weights[mine]):
            weights = DECAYS[:, None] ** np.maximum(steps[case] - 1 - steps, 0) * (steps < steps[case])
            weights[-1] *= is_kind
            yield items[case], weights @ rows[items], items[steps <= steps[case]]


@settings(max_examples=40)
@given(st.lists(st.tuples(*(st.integers(0, most) for most in (2, 6, 5, 1))), min_size=1, max_size=25))
def test_a_case_is_conditioned_on_earlier_baskets_alone(events):
    histories, rows = histories_of(events, 3, 7), RNG.normal(size=(7, 2)).astype("f")
    batch, (targets, sums, had) = whole_batch(histories, 7), zip(*plain_cases(histories, rows))
    assert len(targets) == len({event[:2] for event in events}) and batch.targets.tolist() == list(targets)
    np.testing.assert_allclose(batch.sums(rows), sums, atol=1e-4)
    assert batch.is_open.tolist() == [(~np.isin(np.arange(7), each)).tolist() for each in had]


def test_a_long_chain_gives_the_gradient_of_the_enumerated_likelihood():
    events, copies = [(0, 0, 0), (3, 1, 1), (1, 2, 0), (0, 3, 1), (4, 4, 0)], 8000
    shapes = (6, 2), (6, 1), (0, 2), (1, 5), (10, 5), (1, 5), (3, 2)
    weights = Weights(*(RNG.normal(0, 0.7, shape) for shape in shapes))
    one, states = histories_of([(0, *each) for each in events], 1, 6), np.array([*product([-0.5, 0.5], repeat=3)])

    def log_likelihood():
        total = 0
        for item, sums, had in plain_cases(one, weights.own):
            context = (sums / np.sqrt((sums**2).sum(1, keepdims=True) + np.c_[[0.1] * 4 + [3]])).ravel()
            field, direct = np.split(context @ weights.by_context + weights.base[0] + weights.by_user[0], [3])
            energies = (
                -weights.bias - (weights.own @ direct)[:, None] - (field + weights.own @ weights.coupling.T) @ states.T
            )
            total += logsumexp(-energies[item]) - logsumexp(-energies[[item, *np.setdiff1d(range(6), had)]])
        return total

    batch = whole_batch(histories_of([(user, *each) for user in range(copies) for each in events], copies, 6), 6)
    offsets = Offsets(np.zeros((len(batch.targets), 6)), np.zeros(len(batch.targets)))
    pulls = gradient(weights, weights.own, batch, offsets, 12, 0, RNG)
    for table, pull in zip([*weights[:2], *weights[3:]], pulls):
        exact = np.zeros(table.shape)
        for cell in np.ndindex(table.shape):
            for sign in (1, -1):
                table[cell] += sign * 1e-5
                exact[cell] += sign * log_likelihood() / 2e-5
                table[cell] -= sign * 1e-5
        assert np.abs(exact).max() > 0.2
        np.testing.assert_allclose(pull / copies, exact, atol=0.05)


def test_a_reconstruction_is_drawn_from_the_softmax():
    chances = RNG.random(70).astype("f") ** 3 * (np.arange(70) % 5 > 0)
    picked, totals = _sampled(np.tile(chances, (100_000, 1)), np.full(100_000, 2, "f"), RNG)
    np.testing.assert_allclose(np.bincount(picked) / 100_000, np.r_[chances, 2] / totals[0], atol=0.003)
    assert not np.isin(picked, np.arange(0, 70, 5)).any()


def test_a_sample_of_the_catalogue_stands_for_its_sum():
    counts = np.r_[np.ceil(9000 / np.arange(1, 5001)), 0, 0]
    proposal, values = Proposal.of(counts, 300), RNG.random(5002) * counts
    draws = [proposal.draw(start) for start in np.arange(0.001, 1, 0.002)]
    assert {len(drawn) for drawn, _ in draws} <= {299, 300} and max(drawn.max() for drawn, _ in draws) < 5000
    assert np.mean([values[drawn] @ np.exp(logs) for drawn, logs in draws]) == pytest.approx(values.sum(), rel=0.01)


@pytest.mark.parametrize("passes", [0.1, 3])
def test_bounded_work_samples_cases_from_every_user(passes):
    histories = histories_of([(user, item, item, 0) for user in range(40) for item in range(11 + 3 * user)], 40, 130)
    batches = [each for number in range(4) for each in visits(histories, passes, (number, 4), 64, RNG)]
    users, rates = map(np.concatenate, zip(*batches))
    assert rates.max() <= 1
    np.testing.assert_allclose(np.bincount(users, rates), np.full(40, passes), rtol=1e-5)


def test_users_who_are_due_less_than_a_case_get_their_share_between_them():
    histories = histories_of([(user, item, item, 0) for user in range(500) for item in range(1 + user % 3)], 500, 3)
    rng = np.random.default_rng(0)
    batches = [each for number in range(4) for each in visits(histories, 0.1, (number, 4), 64, rng)]
    users, rates = map(np.concatenate, zip(*batches))
    assert rates.max() <= 1 and histories.totals[users] @ rates == pytest.approx(0.1 * histories.totals.sum(), 0.05)


def test_a_row_is_averaged_over_the_workers_that_agree_on_it():
    deltas = np.array([[[1, 0], [2, 2], [1, 0]], [[0, 0], [2, 2], [0, 1]]], "f")  # one worker's, the same, and unlike
    sums, squares = (Weights(*[each] * 7) for each in (deltas.sum(0), (deltas**2).sum((0, 2))[:, None]))
    adaptive, plain = (merged(RoundSums(sums, squares, squares, 2), 2, each) for each in (True, False))
    np.testing.assert_allclose(adaptive.own, [[1, 0], [2, 2], [1, 1]])
    np.testing.assert_allclose([plain.own, adaptive.coupling], [deltas.mean(0)] * 2)


def test_an_item_in_season_is_likelier_but_a_case_does_not_explain_itself():
    popularity = Popularity(np.array([100, 100, 1], "f"), np.array([[90, 10, 1], [10, 90, 0]], "f"))
    assert popularity.latest[0] > np.log(100) > popularity.latest[1] + 0.5
    assert popularity.logits_without(np.array([0]), np.array([2])) == pytest.approx(np.log(1.5))


def walks():
    """Round a ring of 60 items: on by one after a view, and by seven after a purchase. A bag cannot tell the next."""
    bought = RNG.random((500, 9)) < 0.35
    items = (RNG.integers(0, 60, (500, 1)) + np.cumsum(np.roll(np.where(bought, 7, 1), 1, 1), 1)) % 60
    events = pd.DataFrame(
        {"user_id": np.repeat(range(500), 9), "item_id": items.ravel(), "timestamp": [*range(9)] * 500}
    )
    events["event"] = np.where(bought, "purchase", "view").ravel()
    return events[events["timestamp"] < 8], events[events["timestamp"] == 8]


WALKS, NEXT_STEPS = walks()


@cache
def on_walks(name="lcrbm", **values):
    return fit_locally(name, Frames(events=WALKS), **{"hidden": 8, "row_width": 24, "ranker": "exposure"} | values)


def next_items_found(model, rank_by="rating"):
    return hits(local_lists(model, 1, rank_by=rank_by), NEXT_STEPS) / 500


def test_the_order_and_the_kinds_tell_the_next_item():
    bag = fit_locally("lcrbm", Frames(events=WALKS.drop(columns="timestamp")), ranker="exposure", epochs=3)
    assert next_items_found(bag) < 0.3 < 0.5 < next_items_found(on_walks("rbm")) < 0.75
    assert next_items_found(on_walks()) > 0.8


def test_a_large_amount_conditions_as_a_kind_does():
    events = WALKS.assign(quantity=np.where(WALKS["event"] == "purchase", 5.0, 1.0)).drop(columns="event")
    assert (
        next_items_found(fit_locally("lcrbm", Frames(events=events), hidden=8, row_width=24, ranker="exposure")) > 0.8
    )


def test_it_carries_the_lists_and_gives_their_reasons_and_vectors():
    model, request = on_walks(ranker="learnt"), Request(1, RankBy.RELEVANCE, 0.5)
    assert max(model.ranker["gains"], key=model.ranker["gains"].get) == "model"
    assert next_items_found(model, "relevance") > 0.8
    users, lasts = model.users[:-1], WALKS.groupby("user_id")["item_id"].last()
    lists = model.pipeline.top_items(users, request)
    because = model.pipeline.scorer.item_ids[reasons(model.pipeline, users, lists, request)].astype(int)
    assert np.mean(because == lasts[users.ids.astype(int)]) > 0.7
    vectors = vectors_of(model.pipeline, request)
    products = vectors.of_users(users) @ vectors.of_items(slice(0, 60)).T - 1e3 * users.seen.pattern().toarray()
    assert np.mean(products.argmax(1) == lists.items) > 0.8


def test_this_mornings_event_moves_the_list_with_no_retraining():
    scorer, users = on_walks().pipeline.scorer, on_walks().users[:50]
    late = Interactions.one_each(scorer.catalogue.numbers(np.full(50, "30", object)), 60)
    late = replace(late, kinds=np.full(50, scorer.goal.kinds.index("view"), np.uint8)).with_untimed_last()
    users = scorer.with_states(EVENTS.with_history(users, users.history.beside(late)))
    before, after = (local_lists(on_walks(), 3, each, rank_by="rating") for each in (on_walks().users[:50], users))
    assert (before["item_id"] == "31").sum() < 10 < 30 < (after["item_id"] == "31").sum()


def test_a_state_does_not_depend_on_who_else_is_scored():
    scorer, users = on_walks().pipeline.scorer, on_walks().users
    assert np.array_equal(scorer.with_states(users[7:8]).state[:, :-1], users.state[7:8, :-1])


@pytest.mark.parametrize("min_evidence", [0, 5])
def test_labels_give_weights_to_a_new_item_and_to_a_new_user(min_evidence):
    users, items = np.nonzero((np.arange(240)[:, None] % 4 == np.arange(80) % 4) & (RNG.random((240, 80)) < 0.5))
    events = pd.DataFrame({"user_id": users, "item_id": items, "timestamp": RNG.permutation(len(users))})
    tables = (pd.DataFrame({"id": range(count), "camp": list("abcd") * (count // 4)}) for count in (244, 84))
    frames = Frames(pd.DataFrame(), *tables, events=events)
    model = fit_locally("lcrbm", frames, hidden=8, row_width=8, ranker="exposure", min_evidence=min_evidence)
    new_items = model.predict(pd.DataFrame({"user": 0, "item": range(80, 84)}))
    for_camp_a = model.predict(pd.DataFrame({"user": 240, "item": range(80)})).reshape(20, 4).mean(0)
    assert new_items[0] > 2 * new_items[1:].max() and for_camp_a[0] > 2 * for_camp_a[1:].max()


@pytest.mark.parametrize(("name", "min_evidence", "searched"), [("lcrbm", 0, 99), ("lcrbm", 55, 30), ("rbm", 0, 99)])
def test_every_kind_of_list_takes_a_product_that_came_after_training(name, min_evidence, searched):
    frames = Frames(items=pd.DataFrame({"id": range(60), "aisle": list("abcd") * 15}), events=WALKS)
    model = fit_locally(name, frames, hidden=8, row_width=24, min_evidence=min_evidence)
    assert model.pipeline.signals.uses_model and (len(model.fit.predictor.table) < 60) == bool(min_evidence)
    new = new_items(model.pipeline.scorer, pd.DataFrame({"aisle": ["b"]}, ["new"]), np.zeros(0, object))
    pipeline = replace(model.pipeline.with_items(new), searched_items=searched)
    users, cart = model.users[:3], Interactions.one_each(np.full(3, 60), 61)
    users = pipeline.scorer.with_states(EVENTS.with_history(users, replace(users.history, item_count=61)))
    for request in (Request(61, order, 0.5) for order in (RankBy.RELEVANCE, RankBy.RATING)):
        lists = pipeline.top_items(users, request)
        assert (lists.items == 60).sum() == 3 and len(reasons(pipeline, users, lists, request)) == len(lists.rows)
        assert np.isfinite(vectors_of(pipeline, request).of_items(slice(59, 61))).all()
    five = Request(5, RankBy.RELEVANCE, 0.5)
    assert (pipeline.scorer.item_ids[pipeline.alternatives_to(np.array([60]), five).items].astype(int) % 4 == 1).all()
    assert len(pipeline.completions(users, cart, five).rows) == 15
    assert len(best_users(pipeline, users, np.array([60]), five).rows) == 3


def test_a_warm_start_keeps_what_was_learnt():
    values = {"hidden": 8, "row_width": 24, "ranker": "exposure", "epochs": 1}
    cold, warm = (fit_locally("lcrbm", Frames(events=WALKS), each, **values) for each in (None, on_walks().fit.warm))
    assert warm.fit.resumed and next_items_found(warm) > max(0.8, next_items_found(cold))


def test_a_dated_logs_cases_halve_three_times_over_its_span():
    """Item 0 led to item 1 for most of the year, and to item 2 in its last third."""
    days = np.linspace(0, 365, 900)
    seconds = np.repeat(1_700_000_000 + days * 86_400, 2) + [0, 60] * 900
    items = np.column_stack([np.zeros(900, int), np.where(days < 240, 1, 2)]).ravel()
    events = pd.DataFrame({"user_id": np.repeat(range(900), 2), "item_id": items, "timestamp": seconds.astype(int)})
    with Frames(events=events).dataset(DataSettings(validation=0)) as dataset:
        source = Source(dataset.holdout, dataset.items.vocabulary.hashes, Context(), dataset.clock, 3, 0, True)
        with replicas_of(dataset, source, 1, dataset.items.tags, dataset.totals.counts) as (replicas, *_):
            histories = replicas.collect()[0].histories
        cases = dict(zip(dataset.items.ids, np.bincount(histories.items, histories.weights)))
    assert cases["2"] / cases["1"] == pytest.approx((1 - 2 ** (-3 * 125 / 365)) / (2 ** (-3 * 125 / 365) - 1 / 8), 0.05)
