from dataclasses import replace
from functools import cache
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sparkcf.core.scale import Scale
from sparkcf.evaluation.in_process import fit_locally
from sparkcf.ranking.rankers import ranker as tiles
from sparkcf.ranking.rankers.exposure import ExposureRanker
from sparkcf.ranking.request import Request
from sparkcf.ranking.rules.rules import ItemSets, Rules
from sparkcf.ranking.top_k import best_per_row
from tests.support import generated

CASES = {"spectral": {}, "lcrbm": {}, "blend": {"epochs": 20}, "popularity": {}, "spectral:tail": {"min_evidence": 12}}


@cache
def fitted(name):
    """Some users and items have attributes alone, and the last user has nothing."""
    frames, _ = generated(200, 330, 30)
    ratings = frames.ratings.query("user_id % 9 > 0 and item_id % 11 > 0")
    model = fit_locally(name.partition(":")[0], replace(frames, ratings=ratings), **CASES[name])
    return model.pipeline, model.users[-25:]


@pytest.mark.parametrize("name", CASES)
@given(
    seed=st.integers(0, 999),
    top_k=st.sampled_from([1, 10, 400]),
    rank_by=st.sampled_from(["relevance", "rating", "popularity"]),
    share=st.sampled_from([0.1, 0.6, 1]),
    include_seen=st.booleans(),
    tile=st.sampled_from([50, 1000]),
)
def test_a_list_equals_sorting_every_eligible_item(name, seed, top_k, rank_by, share, include_seen, tile):
    (pipeline, users), rng = fitted(name), np.random.default_rng(seed)
    shape = users.ratings.shape
    for_all, allowed, denied = rng.random(shape[1]) < share, rng.random(shape) < share, rng.random(shape) < 0.1
    request = Request(top_k, rank_by, 3.5, rng.choice([0, 0.5]), include_seen)
    with patch.object(tiles, "ITEMS_PER_TILE", tile):
        lists = pipeline.top_items(users, request, Rules(for_all, (ItemSets.per_query(allowed),)).denying(denied))

    eligible = for_all & allowed & ~denied & (include_seen | (users.ratings.toarray() == 0))
    every_pair = np.divmod(np.arange(eligible.size), shape[1])
    ranker, question = pipeline.ranker(rank_by), (pipeline.scorer, users, request)
    scores = ranker.scores(*question, *every_pair, ranker.ceilings(*question)(slice(0, shape[1])).ravel()).reshape(
        shape
    )
    for row in range(len(users)):
        expected = sorted(np.flatnonzero(eligible[row]), key=lambda item: (-scores[row, item], item))[:top_k]
        found = lists.items[lists.rows == row]
        assert eligible[row, found].all() and len(set(found)) == len(expected)
        np.testing.assert_allclose(scores[row, found], scores[row, expected], rtol=1e-5)
        if rank_by == "popularity":  # whole numbers, so the ties are exact
            assert found.tolist() == expected


def test_a_tile_in_which_nothing_could_enter_a_list_is_skipped():
    pipeline, users = fitted("spectral:tail")
    scored, ceilings = [], ExposureRanker.ceilings

    def counted(ranker, scorer, some, request):
        scored.append(len(some))
        return ceilings(ranker, scorer, some, request)

    with patch.object(tiles, "ITEMS_PER_TILE", 30), patch.object(ExposureRanker, "ceilings", counted):
        pipeline.top_items(users, Request(1, "relevance", 3.5))
    assert len(users) <= sum(scored) < 0.8 * len(users) * 11


def test_the_long_tail_setting_lowers_the_lists_popularity():
    pipeline, users = fitted("spectral")
    scorer = pipeline.scorer
    usual, tail = (pipeline.top_items(users, Request(10, "relevance", 3.5, weight)).items for weight in (0, 0.8))
    assert scorer.item_counts[tail].mean() < 0.7 * scorer.item_counts[usual].mean()


@pytest.mark.parametrize(
    ("levels", "given", "threshold"),
    [([1, 2, 3, 4, 5], None, 3.5), ([1, 2, 3, 4, 5], 5, 4.5), (np.arange(1, 11) / 2, None, 3.75), ([0, 1], None, 0.5)],
)
def test_what_is_good_follows_from_the_scale(levels, given, threshold):
    assert Scale.of(min(levels), max(levels), np.mean(levels), 1, np.array(levels)).good_from(given) == threshold


@given(seed=st.integers(0, 999), spread=st.sampled_from([1, 1e-10]), scale=st.sampled_from([1, -1e-200, 1e200]))
def test_scores_that_tie_only_in_single_precision_keep_their_order(seed, spread, scale):
    rng = np.random.default_rng(seed)
    rows, items, scores = rng.integers(0, 4, 60), rng.permutation(60), scale * (1 + spread * rng.integers(-9, 9, 60))
    assert best_per_row(rows, items, scores, 60).items.tolist() == items[np.lexsort((items, -scores, rows))].tolist()
