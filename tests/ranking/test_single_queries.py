"""What a pipeline keeps between calls changes no list, does not grow, and stays in its process."""

import gc
import pickle
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse as sp

from sparkcf.core.interactions import Interactions
from sparkcf.ranking.request import Request
from sparkcf.ranking.retrieval import search
from sparkcf.ranking.retrieval.pool import Pool
from sparkcf.ranking.rules.rules import ItemSets, Rules
from tests.ranking.test_rules import ITEMS, fitted

KINDS = ["user", "cart", "alike", "together"]
REQUEST = Request(60, "relevance", 0.5)


@pytest.fixture(autouse=True)
def small_searches(monkeypatch):
    monkeypatch.setattr(search, "_FEWEST_ADMITTED", 60)


def unused_pipeline():
    """Its pool is so small that most lists need further items."""
    return pickle.loads(pickle.dumps(replace(fitted().pipeline, searched_items=40)))


def listed(pipeline, kind, seed, request=REQUEST):
    """One query's list. Every seed's store has the same number, and other items."""
    stock = np.random.default_rng(seed).random((1, ITEMS)) < 0.3
    rules = Rules(allowed=(ItemSets(sp.csr_matrix(stock), np.zeros(1, int), is_shared=True),))
    user = fitted().users[seed : seed + 1]
    item = np.array([seed])
    if kind == "user":
        lists = pipeline.top_items(user, request, rules)
    elif kind == "cart":
        lists = pipeline.completions(user, Interactions.one_each(item, ITEMS), request, rules)
    elif kind == "alike":
        lists = pipeline.alternatives_to(item, request, rules)
    else:
        lists = pipeline.bought_with(user, item, request, rules)
    assert len(lists.items) == request.top_k
    return lists.items.tolist(), lists.scores.tolist()


@pytest.mark.parametrize("kind", KINDS)
def test_a_list_depends_neither_on_earlier_calls_nor_on_other_threads(kind):
    changes = [{}, {}, {"include_seen": True}, {"long_tail": 0.5}, {"exact": True}, {}]
    calls = [(kind, seed, replace(REQUEST, **change)) for seed, change in enumerate(changes)]
    expected = [listed(unused_pipeline(), *call) for call in calls]

    pipeline = unused_pipeline()
    assert [listed(pipeline, *call) for call in calls] == expected
    pipeline = unused_pipeline()
    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(lambda call: listed(pipeline, *call), calls * 3)) == expected * 3


def test_a_pipeline_is_pickled_no_larger_after_use():
    pipeline = unused_pipeline()
    size = len(pickle.dumps(pipeline))
    for kind in KINDS:
        listed(pipeline, kind, 0)
    assert len(pickle.dumps(pipeline)) == size


def test_no_pool_outlives_its_call_even_until_the_next_collection_of_garbage():
    pipeline = unused_pipeline()

    def pools_after(seeds):
        for seed in seeds:
            for kind in KINDS:
                listed(pipeline, kind, seed)
        return sum(type(each) is Pool for each in gc.get_objects())

    gc.disable()
    try:
        assert pools_after(range(3)) == pools_after(range(3, 8))
    finally:
        gc.enable()


@pytest.mark.parametrize("share", [0, 0.1, 0.3, 0.9])
def test_the_further_items_are_the_most_popular_admitted_and_then_all_the_new(share, monkeypatch):
    monkeypatch.setattr(search, "_ITEMS_PER_TIER", 32)
    rng = np.random.default_rng(0)
    popularity = rng.integers(9, size=ITEMS).astype(np.float32)
    is_new = rng.random(ITEMS) < 0.2
    eligible = rng.random(ITEMS) < share
    searcher = search.Search(popularity, 40, is_new)

    wanted = sorted(np.flatnonzero(eligible & ~is_new), key=lambda item: -popularity[item])[:60]
    if len(wanted) < 60:
        wanted += list(np.flatnonzero(eligible & is_new))
    found = searcher.beyond_pool(Rules(eligible=eligible), 10, has_enough=False)
    assert set(found) == set(wanted) - set(searcher.pool.numbers)


@pytest.mark.parametrize("size", [0, 3, 300])
def test_sets_have_the_same_cells_in_a_small_pool_as_in_a_large_one(size):
    rng = np.random.default_rng(size)
    dense = rng.integers(3, size=(2, ITEMS)).astype(np.float32)
    pool = Pool(np.sort(rng.choice(ITEMS, size, replace=False)), ITEMS)
    cells, values = ItemSets(sp.csr_matrix(dense), np.array([1, -1, 0, 1])).within(pool)
    found = np.zeros((4, size))
    found[cells] = values
    np.testing.assert_array_equal(found, np.array([dense[1], np.zeros(ITEMS), dense[0], dense[1]])[:, pool.items])
    assert values.all()
