"""Catalogues in which most items have too few rows to earn factors."""

from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sparkcf.dataset.evidence import ordered_catalogue
from sparkcf.errors import InputError
from sparkcf.evaluation.in_process import fit_locally
from sparkcf.ranking.request import Request
from sparkcf.ranking.rules.rules import ItemSets, Rules
from sparkcf.ranking.signals.neighbours import TAIL
from sparkcf.store.formats import codec
from tests.support import generated, read, shop_log, table_flags

RATINGS, TEST = generated(500, 900, 25, long_tailed=True)
EVENT_SETTINGS = {"spectral": {"validation": 0}, "lcrbm": {"repeats": True}}  # the rough order, and a learnt mix


@cache
def fitted(case, least=5):
    name, _, side = case.partition(":")
    if side == "events":
        return fit_locally(name, shop_log(700, 1500, 30)[0], min_evidence=least, epochs=2, **EVENT_SETTINGS[name])
    return fit_locally(name, RATINGS, min_evidence=least, epochs=12, **({"side": side} if side else {}))


def catalogue_of(evidence, least=None):
    return ordered_catalogue(np.arange(len(evidence)), np.asarray(evidence), least)


def test_auto_leaves_out_only_a_large_catalogues_thin_items():
    assert catalogue_of(np.ones(50_000, int))[1:] == (50_000, 0)
    assert catalogue_of(np.full(200_000, 20))[1:] == (200_000, 20)
    assert catalogue_of(np.r_[np.ones(100_000, int), np.full(30_000, 5), np.full(30_000, 4)])[1:] == (50_000, 4)
    assert catalogue_of(np.r_[np.full(250_000, 90), np.full(250_000, 30)])[1:] == (300_000, 30)
    assert catalogue_of(np.ones(100_000, int)).head == 50_000
    assert catalogue_of([1, 7, 2, 9], 3).vocabulary.ids.tolist() == [1, 3, 0, 2]
    with pytest.raises(InputError, match="no item has more than 9 users"):
        catalogue_of([1, 7, 2, 9], 10)


@pytest.mark.parametrize("tied", [0, 1, 19])
def test_ten_more_items_leave_the_head_as_it_was(tied):
    evidence = np.r_[np.full(10_000, 30), np.full(40_010, tied)]
    more = catalogue_of(evidence)
    assert more.head == catalogue_of(evidence[:50_000]).head == 50_000
    assert more.vocabulary.ids[more.head :].tolist() == list(range(50_000, 50_010))


@pytest.mark.parametrize("case", ["spectral", "lcrbm", "lcrbm:item", "blend", "lcmf"])
def test_the_tail_costs_little_accuracy_and_much_less_space(case):
    thin, whole = fitted(case), fitted(case, 0)
    assert thin.summary["head_items"] < 0.5 * thin.summary["items"]
    assert thin.errors(TEST)["rmse"] < 1.01 * whole.errors(TEST)["rmse"]
    assert codec.array_bytes(thin.pipeline) < 0.65 * codec.array_bytes(whole.pipeline)


@pytest.mark.parametrize("case", ["spectral", "lcrbm", "lcrbm:item", "spectral:events", "lcrbm:events"])
def test_pairs_and_ranges_agree_across_the_heads_end_after_storing(case):
    model = fitted(case)
    predictor, users, head = (
        codec.loads(codec.dumps(model.pipeline)).scorer.predictor,
        model.users[:9],
        model.summary["head_items"],
    )
    for first, last in ((head - 5, head + 30), (head + 7, head + 20), (3, 9)):
        rows, items = np.divmod(np.arange(9 * (last - first)), last - first)
        pairs = predictor.pairs(users, rows, items + first)
        np.testing.assert_allclose(
            predictor.matrix(users, slice(first, last)).ravel(), pairs, atol=0.1 * ("rbm" in case) + 1e-4
        )
        if (chances := predictor.distribution(users, rows, items + first)) is not None:
            np.testing.assert_allclose(chances @ np.arange(1, 6), pairs, atol=1e-3)


def test_a_tail_items_own_ratings_move_its_prediction():
    ratings = RATINGS.ratings.iloc[:, :3]
    extra = pd.DataFrame({"user_id": [0, 1, 2, 3] * 2, "item_id": [-1] * 4 + [-2] * 4, "rating": [5] * 4 + [1] * 4})
    frames = replace(RATINGS, ratings=pd.concat([ratings, extra]))
    model = fit_locally("spectral", frames, min_evidence=5, epochs=5, validation=0)
    loved, hated = model.predict(pd.DataFrame({"user_id": 9, "item_id": [-1, -2]}))
    assert loved > hated + 1


def test_tail_items_are_listed_and_have_neighbours():
    model = fit_locally("spectral", shop_log(700, 1500, 30)[0], min_evidence=8, validation=0)
    lists, head = model.pipeline.top_items(model.users, Request(10, "relevance", 0.5)), model.summary["head_items"]
    assert (lists.items >= head).any() and model.pipeline.signals.personal[TAIL].first == head


@pytest.mark.parametrize("case", ["spectral:events", "lcrbm:events"])
def test_candidates_keep_the_exact_lists_whoever_shares_the_block(case):
    model, request = fitted(case), Request(10, "relevance", 0.5, include_seen=case.startswith("lcrbm"))
    users, pipeline = model.users[:200], replace(model.pipeline, searched_items=500)
    exact, found = (pipeline.top_items(users, replace(request, exact=each)) for each in (True, False))
    alone = pipeline.top_items(users[150:151], request)
    assert model.pipeline.signals
    assert np.isin(exact.rows * 10_000 + exact.items, found.rows * 10_000 + found.items).mean() >= 0.95
    assert not np.array_equal(exact.scores, found.scores)
    assert alone.items.tolist() == found.items[found.rows == 150].tolist()


@settings(max_examples=15)
@given(
    seed=st.integers(0, 99),
    top_k=st.sampled_from([1, 10, 260]),
    share=st.sampled_from([0.01, 0.3, 1]),
    denied_share=st.sampled_from([0, 0.03, 0.9]),
    per_user=st.booleans(),
)
def test_with_candidates_everyone_still_gets_every_eligible_item_up_to_k(seed, top_k, share, denied_share, per_user):
    model, rng = fitted("spectral:events"), np.random.default_rng(seed)
    users = model.users[seed : seed + 12]
    shape = users.interactions.shape
    for_all, denied, allowed = rng.random(shape[1]) < share, rng.random(shape) < denied_share, rng.random(shape) < 0.5
    rules = Rules(for_all, (ItemSets.per_query(allowed),) * per_user).denying(denied)
    lists = replace(model.pipeline, searched_items=300).top_items(users, Request(top_k, "relevance", 0.5), rules)
    eligible = for_all & ~denied & (allowed | (not per_user)) & (users.seen.pattern().toarray() == 0)
    assert eligible[lists.rows, lists.items].all() and len(set(zip(lists.rows, lists.items))) == len(lists.rows)
    assert np.bincount(lists.rows, minlength=12).tolist() == np.minimum(eligible.sum(1), top_k).tolist()


@pytest.mark.cluster
def test_the_commands_answer_for_the_tail_and_for_later_items(cli, shop, tmp_path):
    model, late = ["--model", tmp_path / "model"], tmp_path / "late"
    quick = [
        part
        for each in ("min_evidence=40", "epochs=2", "exposure_rounds=1", "validation=0")
        for part in ("--set", each)
    ]
    assert "Long tail: " in cli("train", "spectral", *table_flags(shop), *quick, "--output", model[1]).out
    pd.read_parquet(shop / "items")[:1].assign(item_id=999).to_parquet(late)
    cli("recommend", *model, "--items", late, "--include-seen", "--top-k", 151, "--output", tmp_path / "lists")
    assert read(tmp_path / "lists").groupby("user_id")["item_id"].nunique().eq(151).all()
    cli("similar", *model, "--items", late, "--top-k", 3, "--output", tmp_path / "similar")
    similar = read(tmp_path / "similar")
    assert len(similar) == 3 * 151 and (similar["item_id"] != similar["similar_item"]).all()
    assert similar.query("rank == 1")["score"].min() > 0
