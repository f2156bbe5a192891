"""Each compiled loop of scoring, against its plain version."""

from dataclasses import replace
from functools import cache, partial

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st

from sparkcf.backends import backend
from sparkcf.core.numerics import compiled as loops
from sparkcf.core.numerics.compiled import compiling, exponential
from sparkcf.core.numerics.sparse import product
from sparkcf.evaluation.in_process import fit_locally
from sparkcf.models.predictor import paired_dots
from sparkcf.models.rbm.machine import rating_distribution
from sparkcf.models.rbm.units import level_basis
from sparkcf.ranking.queries import Sequences
from sparkcf.ranking.retrieval.pool import Pool
from sparkcf.ranking.retrieval.weighted_sum import add_scaled, add_votes, leading_votes
from sparkcf.ranking.signals.attributes import _add_product
from sparkcf.ranking.signals.data import SequenceShard
from sparkcf.ranking.signals.links import Links
from sparkcf.ranking.signals.regression import _gram_times
from sparkcf.ranking.top_k import best_per_row
from tests.ranking.test_signal_contract import ITEMS, fitted, some_candidates
from tests.support import local_lists, shop_log

POOL = Pool(np.arange(3, ITEMS, 7), ITEMS)


def both(compute):
    with compiling(True):
        fast = compute()
    return fast, compute()


def random_links(seed, first):
    """With repeated targets, and weights that are 0 or cancel."""
    rng, shape = np.random.default_rng(seed), (ITEMS // 2, 9)
    return Links(rng.integers(0, ITEMS, shape, np.int32), rng.integers(-2, 3, shape).astype(np.float32), first)


def test_the_polynomial_is_the_exponential():
    values = np.linspace(-20, 20, 4001, dtype=np.float32)
    np.testing.assert_allclose(exponential(values.copy()), np.exp(values), rtol=2e-5)


@given(seed=st.integers(0, 99), first=st.sampled_from([0, ITEMS // 2]))
def test_links_vote_alike(seed, first):
    links, queries = random_links(seed, first), fitted()[1]
    candidates = some_candidates(queries)
    candidates = replace(candidates, filled=candidates.items % 5 > 0)
    fast, plain = (each.toarray() for each in both(lambda: links.retrieve(queries, POOL)))
    assert plain.any()
    np.testing.assert_allclose(fast, plain, atol=1e-5)
    for items in (slice(0, ITEMS), POOL.items):
        closed = Pool(items, ITEMS, is_closed=True)
        for votes in both(partial(links.retrieve, queries, closed)):
            np.testing.assert_allclose(votes, plain[:, items], atol=1e-5)
    np.testing.assert_allclose(*both(lambda: links.score(queries, candidates)), atol=1e-5)


@given(seed=st.integers(0, 99), rows=st.sampled_from([1, 20]))
def test_the_first_stage_adds_up_to_the_same_bits(seed, rows):
    rng, queries, pool = np.random.default_rng(seed), fitted()[1], POOL
    scores, start = (rng.normal(size=(each, len(pool))).astype(np.float32) for each in (20, rows))
    scores[0] = -np.abs(scores[0])
    votes = random_links(seed, 0).retrieve(queries, pool)

    def added():
        (total, scales), left = add_scaled(scores.copy(), start, 4.0), votes.copy()
        add_votes(left, total, 2.0, queries.pairs, pool)
        return total, scales, left.data

    fast, plain = both(added)
    np.testing.assert_equal(fast, plain)
    np.testing.assert_allclose((scores * plain[1]).max(1)[1:], 4, rtol=1e-6)


@given(seed=st.integers(0, 99), count=st.sampled_from([1, 7, ITEMS]))
def test_the_leading_votes_are_those_of_a_full_sort(seed, count):
    rng = np.random.default_rng(seed)
    tables = [rng.choice(np.float32([-1, 0, 0, 0, 1, 2]), (5, ITEMS)) for _ in range(2)]
    bonuses, factors = rng.choice(np.float32([0, 0.5, 1]), (2, ITEMS))
    scores = np.where(sum(tables) != 0, (sum(tables) + bonuses) * factors, 0)
    best = np.argsort(-scores, kind="stable")[:, :count]
    rows, places = np.nonzero(np.take_along_axis(scores, best, 1) > 0)
    items = best[rows, places]
    for found in both(lambda: leading_votes(list(map(sp.csr_matrix, tables)), bonuses, factors, count)):
        np.testing.assert_equal(tuple(found), (rows, items, places + 1, scores[rows, items]))


@given(seed=st.integers(0, 99), links=st.sampled_from([1, 9]))
def test_the_regressions_products_agree(seed, links):
    rng, pairs = np.random.default_rng(seed), fitted()[1].pairs
    shard = SequenceShard(0, Sequences(pairs, np.zeros(len(pairs.items))), rng.random(len(pairs)))
    targets = rng.integers(0, ITEMS, (ITEMS, links), np.int32)
    for weights in (None, rng.normal(size=targets.shape).astype(np.float32)):
        (fast, _), (plain, _) = both(partial(_gram_times, shard, 0.8, targets, weights))
        assert plain.any()
        np.testing.assert_allclose(fast, plain, atol=1e-4)


@given(seed=st.integers(0, 99), hidden=st.sampled_from([3, 200]), size=st.sampled_from([0.1, 3.0]))
def test_an_rbms_probabilities_and_products_agree(seed, hidden, size):
    rng, basis = np.random.default_rng(seed), level_basis(np.arange(5.0))[:, :2].copy()
    drive, weights, logits = (
        rng.normal(size=each).astype(np.float32) for each in ((4, hidden), (6, 2, hidden), (9, 5))
    )
    cases, columns = rng.integers(0, 4, 9), rng.integers(0, 6, 9)
    chances = both(lambda: rating_distribution(3 * drive, cases, size * weights, columns, basis, logits))
    np.testing.assert_allclose(*chances, atol=2e-3)
    np.testing.assert_allclose(*both(lambda: paired_dots(drive[:, :-1], cases, weights[:, 0], columns)), atol=1e-4)


@given(seed=st.integers(0, 99), width=st.sampled_from([1, 37]))
def test_a_sparse_product_is_scipys(seed, width):
    matrix = sp.random(30, 30, 0.2, "csr", np.float32, seed)
    table = np.random.default_rng(seed).normal(size=(30, width)).astype(np.float32)
    for each in (matrix, matrix.T):
        np.testing.assert_allclose(*both(partial(product, each, table)), atol=1e-6)


@given(seed=st.integers(0, 99), most_item=st.sampled_from([5, 2**30]))
def test_sorting_by_bits_is_sorting_by_row_score_and_item(seed, most_item):
    rng = np.random.default_rng(seed)
    rows, items = rng.integers(0, 9, 200), rng.integers(0, most_item, 200)
    scores = rng.choice(np.float32([-np.inf, -2.5, -1e-30, -0.0, 0, 1e-30, 1, 3e30]), 200)
    np.testing.assert_equal(*(tuple(best_per_row(rows, items, each, 7)) for each in (scores, scores.astype(float))))


@cache
def trained():
    return fit_locally("lcrbm", shop_log(500, 260)[0], epochs=2, repeats=True)


def test_lists_are_the_same_compiled():
    fast, plain = (local_lists(trained(), include_seen=True, compiled_from=each) for each in (0, np.inf))
    assert trained().pipeline.reranker and (fast["item_id"] == plain["item_id"]).mean() > 0.999
    np.testing.assert_allclose(fast["score"], plain["score"], rtol=1e-3)


@pytest.mark.parametrize("has_numba", [True, False])
def test_the_log_says_when_executors_lack_numba(has_numba, monkeypatch, caplog):
    if not has_numba:
        monkeypatch.setattr(backend, "imported_numba", lambda: None)
        monkeypatch.setattr(loops, "_compiled", lambda *_: None)
    fit_locally("spectral", shop_log(100, 60)[0], compiled=True, ranker="exposure")
    assert ("lack numba" in caplog.text) is not has_numba


@given(seed=st.integers(0, 99))
def test_the_sparse_product_is_added_alike(seed):
    left, right = (sp.random(*shape, 0.4, "csr", np.float32, seed) for shape in ((5, 7), (7, 11)))

    def added():
        total = np.ones((5, 11), np.float32)
        _add_product(left, right, total)
        return total

    fast, plain = both(added)
    np.testing.assert_array_equal(fast, plain)
    np.testing.assert_allclose(plain, 1 + left.toarray() @ right.toarray(), rtol=1e-5)
