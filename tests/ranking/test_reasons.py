"""What `because` may name, once there are rules."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import scipy.sparse as sp

from sparkcf.core.rank_by import RankBy
from sparkcf.core.vocabulary import UNKNOWN
from sparkcf.evaluation.in_process import fit_locally
from sparkcf.ranking.reasons import reasons
from sparkcf.ranking.request import Request
from sparkcf.ranking.rules.rules import ItemSets, Rules
from tests.support import shop_log

USERS, ITEMS = 40, 400
REQUEST = Request(10, "relevance", 0.5)


@cache
def fitted():
    return fit_locally("spectral", shop_log(users=300, items=ITEMS)[0], ranker="exposure")


def explained(rules):
    pipeline, users = fitted().pipeline, fitted().users[:USERS]
    lists = pipeline.top_items(users, REQUEST, rules)
    return lists, reasons(pipeline, users, lists, REQUEST, rules)


def for_everyone(values):
    return (ItemSets(sp.csr_matrix(values[None].astype(np.float32)), np.zeros(USERS, int), True),)


@pytest.mark.parametrize("rule", ["eligible", "allowed", "denied"])
def test_a_barred_item_gives_way_to_the_next_reason(rule):
    plain, before = explained(Rules())
    barred = np.bincount(before[before != UNKNOWN]).argmax()
    is_barred = np.arange(len(fitted().pipeline.scorer.catalogue)) == barred
    given = {"eligible": ~is_barred, "allowed": for_everyone(~is_barred), "denied": for_everyone(is_barred)}
    lists, after = explained(Rules(**{rule: given[rule]}))
    was = dict(zip(zip(plain.rows, plain.items), before))
    pairs = [(was[pair], now) for pair, now in zip(zip(lists.rows, lists.items), after) if pair in was]
    assert barred not in after and all(old == new for old, new in pairs if old != barred)
    assert {new for old, new in pairs if old == barred} - {UNKNOWN}


def test_only_a_pinned_row_loses_its_reason():
    plain, before = explained(Rules())
    pinned, too_late = np.argsort(-np.bincount(plain.items[before != UNKNOWN], minlength=ITEMS))[:2]
    ranks = np.zeros(len(fitted().pipeline.scorer.catalogue))
    ranks[[pinned, too_late]] = 2, 11
    lists, after = explained(Rules(pins=for_everyone(ranks)))
    assert set(after[lists.items == pinned]) == {UNKNOWN} and set(lists.ranks[lists.items == pinned]) == {2}
    assert (after[lists.items == too_late] != UNKNOWN).any()


def test_an_item_that_is_bought_again_is_its_own_reason():
    trending = fit_locally("trending", shop_log(users=300, items=ITEMS, per_user=6)[0], repeats=True)
    pipeline = replace(trending.pipeline, serves=RankBy.BUY_AGAIN)
    request = replace(REQUEST, include_seen=True)
    lists = pipeline.top_items(trending.users, request)
    was_had = trending.users.history.pattern().toarray()[lists.rows, lists.items] > 0
    assert 0 < was_had.mean() < 1
    assert (
        reasons(pipeline, trending.users, lists, request).tolist() == np.where(was_had, lists.items, UNKNOWN).tolist()
    )
