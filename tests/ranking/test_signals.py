"""The signals and the reranker's gradients, against brute force."""

from dataclasses import astuple

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st

from sparkcf.backends.local import LocalShards
from sparkcf.core.clock import Clock
from sparkcf.core.goal import Goal
from sparkcf.core.interactions import Interactions
from sparkcf.core.numerics.compiled import compiling
from sparkcf.features.encoding import SWITCH
from sparkcf.ranking.candidates import Candidates
from sparkcf.ranking.features.matrix import ColumnSources, Features, design, packed
from sparkcf.ranking.queries import Sequences, Weighting
from sparkcf.ranking.reranking.reranker import Reranker, log_softmax
from sparkcf.ranking.retrieval.pool import Pool
from sparkcf.ranking.signals import cooccurrence, neighbours, regression
from sparkcf.ranking.signals.attributes import Attributes
from sparkcf.ranking.signals.data import SequenceShard
from sparkcf.ranking.signals.neighbours import TAIL, TAIL_LINKS, fit_links
from sparkcf.ranking.signals.svd import LowRank
from sparkcf.ranking.top_k import best_per_row
from sparkcf.ranking.training.examples import Examples
from sparkcf.ranking.training.hidden_units import reranker_gradient
from sparkcf.ranking.training.linear_term import linear_sums
from sparkcf.ranking.training.reranker_fitting import fit_reranker

RNG = np.random.default_rng(0)
USERS, ITEMS = 60, 25
SEEN = RNG.random((USERS, ITEMS)) < 0.3
TIMES = RNG.permuted(np.tile(np.arange(ITEMS) * 1.0, (USERS, 1)), axis=1)
HASHES = RNG.integers(0, 2**63, USERS).astype(np.uint64)
COUNTS = SEEN.sum(0) * 1.0


def history(times=TIMES):
    arrays = {"ratings": np.full(SEEN.sum(), np.nan, "f"), "times": times[SEEN]}
    return Interactions.of(*np.nonzero(SEEN), SEEN.shape, arrays)


def shards(times=TIMES):
    parts = [np.arange(index, USERS, 3) for index in range(3)]
    return LocalShards(
        SequenceShard(index, Sequences.of(history(times)[rows], HASHES[rows])[0], HASHES[rows] / 2**63)
        for index, rows in enumerate(parts)
    )


def dense(links):
    rows = np.repeat(np.arange(ITEMS), links.targets.shape[1])
    return sp.csr_matrix((links.weights.ravel(), (rows, links.targets.ravel())), (ITEMS, ITEMS)).toarray()


def test_neighbours_are_scaled_counts_of_shared_users():
    together = SEEN.T @ (SEEN / np.sqrt(SEEN.sum(1, keepdims=True))) / np.sqrt(np.outer(COUNTS, COUNTS + 3))
    np.testing.assert_allclose(
        dense(fit_links(shards(), COUNTS, ITEMS, False)["neighbours"]), together * (1 - np.eye(ITEMS)), atol=1e-5
    )


def test_a_tail_item_keeps_its_strongest_neighbours():
    whole, split = (fit_links(shards(), COUNTS, head, True) for head in (ITEMS, 14))
    for name in ("neighbours", "transitions"):
        np.testing.assert_array_equal(split[name].targets, whole[name].targets[:14])
    np.testing.assert_array_equal(split[TAIL].targets, whole["neighbours"].targets[14:, -TAIL_LINKS:])


def test_transitions_count_what_comes_next_and_a_basket_has_no_order():
    expected = np.zeros((ITEMS, ITEMS))
    for seen, times in zip(SEEN, TIMES):
        items = np.flatnonzero(seen)[np.argsort(times[seen])]
        for lag in range(1, 11):
            expected[items[:-lag], items[lag:]] += 1 / lag
            expected[items[lag:], items[:-lag]] += 0.3 / lag
    scale = np.sqrt(np.outer(COUNTS, COUNTS + 3))
    np.testing.assert_allclose(
        dense(fit_links(shards(), COUNTS, ITEMS, True)["transitions"]) * scale, expected, atol=1e-4
    )
    in_baskets = dense(fit_links(shards(0 * TIMES), COUNTS, ITEMS, True)["transitions"]) * scale
    np.testing.assert_allclose(in_baskets, in_baskets.T, atol=1e-4)


@pytest.mark.parametrize("times", [TIMES, TIMES // 4])
def test_the_compiled_links_have_the_plain_ones_bits(times, monkeypatch):
    monkeypatch.setattr(neighbours, "LINKS", 7)
    plain = fit_links(shards(times), COUNTS, 14, True)
    monkeypatch.delattr(cooccurrence, "_runs")
    with compiling(True):
        fast = fit_links(shards(times), COUNTS, 14, True)
    np.testing.assert_equal(*({name: astuple(each) for name, each in links.items()} for links in (fast, plain)))


def test_the_regression_converges_to_each_items_ridge_fit(monkeypatch):
    monkeypatch.setattr(regression, "_STEPS", 12)
    links = fit_links(shards(), COUNTS, ITEMS, False)["neighbours"]
    weights = dense(regression.fit_regression(shards(), links, user_share=1))
    gram = SEEN.T @ (SEEN / np.sqrt(SEEN.sum(1, keepdims=True)))
    ridge = 2 * np.sqrt(gram.diagonal().mean() * gram.diagonal())
    for item in range(ITEMS):
        inputs = np.flatnonzero(dense(links)[:, item])
        solved = np.linalg.solve((gram + np.diag(ridge))[np.ix_(inputs, inputs)], gram[inputs, item])
        np.testing.assert_allclose(weights[inputs, item], solved, atol=1e-3)


@pytest.mark.parametrize("kind", ["links", "directions", "attributes"])
def test_a_signals_scores_are_the_history_times_its_matrix(kind):
    if kind == "links":
        matrix = dense(signal := fit_links(shards(), COUNTS, ITEMS, False)["neighbours"])
    elif kind == "directions":
        signal = LowRank(*RNG.random((2, ITEMS, 4), np.float32))
        matrix = signal.projection @ signal.item_factors.T
    else:
        signal = Attributes.of(sp.csr_matrix(RNG.random((ITEMS, 6)) < 0.3, dtype="f"), np.full(6, SWITCH), 0 * COUNTS)
        matrix = (signal.rows @ signal.rows.T).toarray()
    queries = Weighting(["all", "last"], []).queries(history(), HASHES, Clock(ordered=True), Goal())
    items = np.sort(np.argsort(RNG.random((USERS, ITEMS)))[:, :9]).astype(np.int32)
    later = ((TIMES[:, None] > TIMES[:, :, None]) & SEEN[:, None]).sum(2)
    expected = np.stack([np.take_along_axis(view @ matrix, items, 1) for view in (SEEN, SEEN * (1 + later) ** -1.5)], 1)
    np.testing.assert_allclose(signal.score(queries, Candidates(items, items >= 0, ITEMS)), expected, atol=1e-4)
    np.testing.assert_allclose(
        sp.csr_matrix(signal.retrieve(queries, Pool.whole(ITEMS))).toarray(),
        queries.pairs.matrix(queries.overall) @ matrix,
        atol=1e-4,
    )


def examples(users):
    """The first column of the shares decides the hits, and the second is noise."""
    shares, plain = RNG.random((users, 2, 20), np.float32), RNG.random((users, 1, 20), np.float32)
    hits = np.eye(20, dtype=bool)[np.argmax(4 * shares[:, 0] + RNG.gumbel(size=(users, 20)), 1)]
    return Examples(
        Features(shares, plain, RNG.random((users, 3), np.float32), np.ones((users, 20), bool)),
        hits,
        np.indices(hits.shape)[1],
    )


def test_the_rerankers_gradients_are_those_of_finite_differences():
    some = examples(6)
    weights = [RNG.normal(0, 0.5, shape) for shape in ((5,), (3, 5), (3, 3), (3,), (3,))]
    steps, inputs = [RNG.normal(0, 1e-5, each.shape) for each in weights], design(some.features).astype(float)

    def loss(sign):
        reranker = Reranker(*(each + sign * step for each, step in zip(weights, steps)))
        logits = reranker.linear @ inputs + reranker.outputs @ reranker.layer(inputs, some.features.context)
        return -(log_softmax(logits, some.features.filled) * some.targets).sum() / some.targets.sum()

    slopes = astuple(
        reranker_gradient(Reranker(*weights), inputs, some.features.context, some.features.filled, some.targets)
    )
    assert (loss(1) - loss(-1)) / 2 == pytest.approx(sum(map(np.vdot, slopes, steps)), rel=1e-3)
    below, here, above = (linear_sums(some, np.arange(6), weights[0] + sign * 1e3 * steps[0]) for sign in (-1, 0, 1))
    assert (above[0] - below[0]) / 2e3 == pytest.approx(here[1] @ steps[0], rel=1e-2)
    np.testing.assert_allclose((above[1] - below[1]) / 2e3, here[2] @ steps[0], rtol=1e-2, atol=1e-7)


def test_the_reranker_keeps_a_signal_that_helps_and_drops_one_that_is_noise():
    learnt = fit_reranker(examples(3000), ColumnSources(["neighbours", "svd"], ["trend"]), 0, least_gain=0.001)
    assert learnt.dropped == ["svd"] and learnt.gains["neighbours"] > 0.2


def test_an_item_a_little_hotter_than_every_example_is_read_as_it_is():
    some = examples(300)
    reranker = fit_reranker(some, ColumnSources(["svd", "svd"], ["trend"]), 0, always_kept=["svd"]).reranker
    hotter = some.features._replace(plain=some.features.plain * 1.03)
    np.testing.assert_array_equal(reranker.within_ranges(hotter)[0], design(hotter))


def test_packing_keeps_the_product_of_two_logs_of_a_huge_catalogues_counts():
    features = examples(4).features
    features = features._replace(plain=features.plain * 100)
    np.testing.assert_allclose(design(packed(features)), design(features), atol=0.002)


@given(st.lists(st.tuples(st.integers(0, 2), st.sampled_from([-2.5, -1e-9, -0.0, 0.0, 1e-9, 3.0])), min_size=1))
def test_single_precision_scores_sort_as_double_ones_do(cells):
    rows, scores = map(np.array, zip(*cells))
    single, double = (best_per_row(rows, np.arange(len(rows))[::-1], scores.astype(kind), 3) for kind in "fd")
    assert single.items.tolist() == double.items.tolist()
