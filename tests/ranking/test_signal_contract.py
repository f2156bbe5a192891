"""What every signal in `SIGNALS` must do."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import scipy.sparse as sp

from sparkcf.core.holdout import Holdout
from sparkcf.core.setting_groups import DataSettings
from sparkcf.core.vocabulary import hash_ids
from sparkcf.ranking.candidates import Candidates
from sparkcf.ranking.queries import Weighting
from sparkcf.ranking.retrieval.pool import Pool
from sparkcf.ranking.signals import SIGNALS, fit_signals
from sparkcf.store.formats import codec
from tests.support import shop_log

ITEMS = 400


@cache
def fitted():
    """On a log that every signal can read: with times, repeats, a long tail, attributes and text."""
    frames = shop_log(items=ITEMS)[0]
    titles = [f"theme{item % 9} mug size{item % 4} no{item}" for item in range(ITEMS)]
    frames = replace(frames, items=frames.items.assign(title=titles))
    with frames.dataset(DataSettings(repeats=True, validation=0, min_evidence=25)) as dataset:
        signals = fit_signals(dataset, SIGNALS, Holdout(), dataset.totals.seen_counts, {})
        users = dataset.shards.collect()[0].users[:20]
    weighting = Weighting.of(dataset.clock, dataset.goal, True, True)
    return signals, weighting.queries(users.history, hash_ids(users.ids), dataset.clock, dataset.goal), dataset.items


def some_candidates(queries, count=ITEMS):
    items = np.sort(np.argsort(np.random.default_rng(0).random((len(queries), count)))[:, :150]).astype(np.int32)
    return Candidates(items, items >= 0, count)


def retrieved(signal, queries, pool):
    scores = signal.retrieve(queries, pool)
    return scores[:, pool.items].toarray() if sp.issparse(scores) else scores


@pytest.fixture(params=SIGNALS)
def signal(request):
    return fitted()[0][request.param]


def test_a_pool_gets_the_whole_catalogues_scores(signal):
    queries, items = fitted()[1], np.arange(3, ITEMS, 7)
    whole, some = (retrieved(signal, queries, pool) for pool in (Pool.whole(ITEMS), Pool(items, ITEMS)))
    assert whole.shape == (len(queries), ITEMS) and whole.any()
    np.testing.assert_allclose(some, whole[:, items], atol=1e-4)


def test_a_querys_scores_survive_storing_and_do_not_depend_on_the_block(signal):
    queries = fitted()[1]
    candidates = some_candidates(queries)
    scores, one = signal.score(queries, candidates), Candidates(candidates.items[5:6], candidates.filled[5:6], ITEMS)
    assert scores.shape[::2] == candidates.items.shape and np.isfinite(scores).all() and scores.any()
    np.testing.assert_array_equal(codec.loads(codec.dumps(signal)).score(queries[5:6], one), scores[5:6])


def test_an_explanation_adds_up_to_the_score(signal):
    queries = fitted()[1]
    if not (explanation := signal.explain(queries, candidates := some_candidates(queries))):
        pytest.skip("it names no item")
    parts = explanation.weights[:, :, None] * explanation.affinities[:, None]
    np.testing.assert_allclose(
        np.add.reduceat(parts, queries.pairs.indptr[:-1]), signal.score(queries, candidates), atol=1e-4
    )


def test_new_items_change_no_other_score(signal):
    _, queries, items = fitted()
    wider, count = signal.with_items(items[:3]), ITEMS + 3
    longer = replace(queries, pairs=replace(queries.pairs, item_count=count))
    scores = retrieved(wider, longer, Pool.whole(count))
    np.testing.assert_allclose(scores[:, :ITEMS], retrieved(signal, queries, Pool.whole(ITEMS)), atol=1e-5)
    assert scores.shape[1] == count and np.isfinite(wider.score(longer, some_candidates(longer, count))).all()
