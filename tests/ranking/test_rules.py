"""Every combination of rules, against a filter and a sort of the order that has none."""

from collections import Counter
from dataclasses import replace
from functools import cache
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st

from sparkcf.core.interactions import Interactions
from sparkcf.evaluation.in_process import fit_locally
from sparkcf.ranking.alternatives.content import NEAREST_IN_HEAD
from sparkcf.ranking.audiences.allotment import UserLimits, allot
from sparkcf.ranking.request import Request
from sparkcf.ranking.retrieval import search
from sparkcf.ranking.rules.rules import NO_RULES, Caps, ItemSets, Reserves, Rules
from sparkcf.ranking.signals.svd import LowRank
from tests.support import generated, shop_log

ITEMS, USERS, STORES = 400, 9, 3
PAGES = ("alike", "together")  # which have no user, and so no repeats
LOG = shop_log(items=ITEMS)[0]


@cache
def fitted():
    return fit_locally("spectral", LOG, repeats=True)


def lister(kind, users, include_seen, searched_items=ITEMS):
    """From a length and rules to lists."""
    pipeline, items = replace(fitted().pipeline, searched_items=searched_items), np.arange(USERS) * 40

    def lists(top_k, rules=NO_RULES):
        request = Request(top_k, kind if kind in ("exposure", "rating") else "relevance", 0.5, 0, include_seen)
        if kind == "cart":
            return pipeline.completions(users, Interactions.one_each(items, ITEMS), request, rules)
        if kind == "together":
            return pipeline.bought_with(users, items, request, rules)
        if kind == "alike":
            return pipeline.alternatives_to(items, request, rules)
        return pipeline.top_items(users, request, rules)

    return lists


def drawn_rules(rng):
    """Each is there half of the time. Returns them, and their dense forms by query."""

    def table(values):
        groups = np.arange(USERS) if len(values) == USERS else rng.integers(-1, STORES, USERS)
        sets = ItemSets(sp.csr_matrix(values, dtype=np.float32), groups, is_shared=len(values) == STORES)
        return sets, np.vstack([values, np.zeros(ITEMS)])[groups]

    def some(*shares):
        return rng.random((rng.choice([USERS, STORES]), ITEMS)) < rng.choice(shares)

    def pins():
        values = 0 * some(0)
        for row in values:
            row[rng.choice(ITEMS, 4, replace=False)] = rng.choice(12, 4, replace=False) + 1
        return values

    makers = {
        "allowed": lambda: some(0.03, 0.3, 0.9),
        "denied": lambda: some(0.05, 0.9),
        "boosts": lambda: some(0.1) * rng.choice([0.25, 2, 1024], ITEMS),
        "pins": pins,
    }
    tables = {name: [table(make()) for _ in range(rng.choice([0, 0, 1, 2]))] for name, make in makers.items()}
    members = rng.random((ITEMS, rng.integers(1, 9))) < rng.choice([0.2, 0.9])
    rules = Rules(
        eligible=rng.random(ITEMS) < 0.6 if rng.random() < 0.5 else None,
        caps=Caps(sp.csr_matrix(members, dtype=np.float32), rng.integers(1, 4, members.shape[1]))
        if rng.random() < 0.5
        else None,
        max_repeats=rng.choice([None, None, 0, 2]),
        **{name: tuple(sets for sets, _ in each) for name, each in tables.items()},
    )
    return rules, {name: [dense for _, dense in each] for name, each in tables.items()}


def drawn_reserves(rng):
    """They may overlap, have no items, or ask for more places than a list has."""
    count = rng.integers(1, 4)
    members = rng.random((count, ITEMS)) < rng.choice([0, 0.01, 0.1, 0.1, 0.6], (count, 1))
    return Reserves(sp.csr_matrix(members), tuple(rng.integers(1, 5, count)))


def by_hand(order, row, rules, dense, had, top_k):
    """A list with too few items of some reserve is made again, with the reserved items first."""
    reserves = list(zip(rules.reserves.members.toarray(), rules.reserves.places)) if rules.reserves else []
    plain = greedy_by_hand(order, row, rules, dense, had, top_k, [])
    if all(is_member[plain[0]].sum() >= places for is_member, places in reserves):
        return plain
    return greedy_by_hand(order, row, rules, dense, had, top_k, reserves)


def greedy_by_hand(order, row, rules, dense, had, top_k, reserves):
    scores = {
        item: score * np.prod([each[row, item] or 1 for each in dense["boosts"]])
        for item, score in zip(order.items[order.rows == row], order.scores[order.rows == row])
        if (rules.eligible is None or rules.eligible[item])
        and all(each[row, item] for each in dense["allowed"])
        and not any(each[row, item] for each in dense["denied"])
    }
    wanted = {}
    for each in dense["pins"]:
        for item in np.flatnonzero(each[row]):
            if item in scores and each[row, item] <= top_k:
                wanted.setdefault(item, int(each[row, item]))
    by_rank = {rank: item for item, rank in reversed(wanted.items())}
    taken, members = [], rules.caps and rules.caps.members.toarray()

    def take(item):
        fits = len(taken) < top_k and item not in taken
        fits = fits and (not rules.caps or (members[[*taken, item]].sum(0) <= rules.caps.limits).all())
        if fits := fits and (rules.max_repeats is None or had[[*taken, item]].sum() <= rules.max_repeats):
            taken.append(item)
        return fits

    pinned = [(rank, by_rank[rank]) for rank in sorted(by_rank) if take(by_rank[rank])]
    by_score = sorted(scores, key=lambda item: -scores[item])
    for is_member, places in reserves:
        for item in by_score:
            if is_member[item] and is_member[taken].sum() < places:
                take(item)
    for item in by_score:
        take(item)
    listed = [item for item in by_score if item in taken[len(pinned) :]]
    for rank, item in pinned:
        listed.insert(rank - 1, item)
    return listed, scores, [item for _, item in pinned]


@pytest.mark.parametrize("kind", ["learnt", "exposure", "rating", "cart", "alike", "together"])
@pytest.mark.parametrize("has_reserves", [False, True])
@settings(max_examples=40)
@given(seed=st.integers(0, 9999), top_k=st.sampled_from([1, 10, 10, 250]), include_seen=st.booleans())
def test_a_list_is_the_whole_order_filtered_and_sorted(kind, has_reserves, seed, top_k, include_seen):
    users, (rules, dense) = fitted().users[-USERS:], drawn_rules(np.random.default_rng(seed))
    if has_reserves:
        rules = replace(rules, reserves=drawn_reserves(np.random.default_rng([seed, 1])))
    had, lists = (users.history.pattern().toarray() > 0) & (kind not in PAGES), lister(kind, users, include_seen)
    # With no repeat allowed, the order is the one that leaves out what was seen.
    order, found = lister(kind, users, include_seen and rules.max_repeats != 0)(ITEMS), lists(top_k, rules)
    for row in range(USERS):
        (expected, scores, pinned), mine = (
            by_hand(order, row, rules, dense, had[row], top_k),
            found.take(found.rows == row),
        )
        assert mine.ranks.tolist() == list(range(1, len(expected) + 1)) and (np.diff(mine.scores) <= 0).all()
        # Items whose scores differ only by rounding may swap.
        np.testing.assert_allclose(*([scores[item] for item in each] for each in (mine.items, expected)), rtol=1e-5)
        assert [mine.items[expected.index(item)] for item in pinned] == pinned and len(set(mine.items)) == len(expected)
        free = ~np.isin(mine.items, pinned)
        # A list that is made again is scored among fewer queries, and BLAS then rounds small float32 sums otherwise.
        rounding = 1e-4 if has_reserves and kind == "exposure" else 1e-5
        np.testing.assert_allclose(mine.scores[free], [scores[item] for item in mine.items[free]], rtol=rounding)


@pytest.mark.parametrize("kind", ["learnt", "cart", "alike", "together"])
@settings(max_examples=20)
@given(seed=st.integers(0, 9999))
def test_on_a_large_catalogue_a_list_is_short_only_if_nothing_else_fits(kind, seed):
    users, (rules, dense) = fitted().users[-USERS:], drawn_rules(np.random.default_rng(seed))
    had, order = (users.history.pattern().toarray() > 0) & (kind not in PAGES), lister(kind, users, True)(ITEMS)
    with patch.object(search, "_FEWEST_ADMITTED", 12):
        found = lister(kind, users, True, 30)(10, rules)
    for row in range(USERS):
        listed, admitted = found.items[found.rows == row].tolist(), by_hand(order, row, rules, dense, had[row], 1)[1]

        def fits(items, row=row):
            capped = rules.caps and (rules.caps.members[items].sum(0) > rules.caps.limits).any()
            return not capped and (rules.max_repeats is None or had[row, items].sum() <= rules.max_repeats)

        assert set(listed) <= set(admitted) and len(set(listed)) == len(listed) and fits(listed)
        assert len(listed) == 10 or not any(fits([*listed, item]) for item in set(admitted) - set(listed))


@pytest.mark.parametrize("kind", ["learnt", "cart", "alike"])
def test_on_a_large_catalogue_a_call_does_not_depend_on_the_rules_of_the_one_before(kind):
    users = fitted().users[-USERS:]
    first, second = (Rules(eligible=np.arange(ITEMS) % 20 == remainder) for remainder in (0, 1))
    with patch.object(search, "_FEWEST_ADMITTED", 12):
        used, fresh = lister(kind, users, True, 30), lister(kind, users, True, 30)
        used(10, first)
        found, expected = used(10, second), fresh(10, second)
    assert found.items.tolist() == expected.items.tolist() and len(found.items) == 10 * USERS


@pytest.mark.parametrize("kind", ["learnt", "cart", "alike"])
@pytest.mark.parametrize("searched_items", [30, ITEMS])
@settings(max_examples=10)
@given(seed=st.integers(0, 9999))
def test_reserved_places_are_filled_even_from_outside_the_search(kind, searched_items, seed):
    """Each reserve has one of the first values of a cap, so that a search must tell their items apart."""
    rng = np.random.default_rng(seed)
    brands = rng.integers(0, 8, ITEMS)
    members = brands == np.arange(8)[:, None]
    caps = Caps(sp.csr_matrix(members.T, dtype=np.float32), np.full(8, 2))
    rules = Rules(rng.random(ITEMS) < 0.6, caps=caps, reserves=Reserves(sp.csr_matrix(members[:2]), (2, 2)))
    with patch.object(search, "_FEWEST_ADMITTED", 12):
        found = lister(kind, fitted().users[-USERS:], True, searched_items)(10, rules)
    counts = np.array([np.bincount(brands[found.items[found.rows == row]], minlength=8) for row in range(USERS)])
    assert (counts[:, :2] == 2).all() and (counts.sum(1) == 10).all() and counts.max() == 2
    assert rules.eligible[found.items].all()


def test_a_list_with_enough_reserved_items_stays_though_a_cap_kept_a_better_one_out():
    lists = lister("learnt", fitted().users[-USERS:], True)
    first, second, third, fourth = lists(4).items[:4]
    caps = Caps(sp.csr_matrix(np.isin(np.arange(ITEMS), [first, second])[:, None], dtype=np.float32), np.array([1]))
    members = sp.csr_matrix(np.isin(np.arange(ITEMS), [second, third])[None])
    assert lists(3, Rules(caps=caps, reserves=Reserves(members, (1,)))).items[:3].tolist() == [first, third, fourth]
    assert lists(3, Rules(caps=caps, reserves=Reserves(members, (2,)))).items[:3].tolist() == [second, third, fourth]


@cache
def rated_below_zero():
    frames, _ = generated()
    return fit_locally("bias", replace(frames, ratings=frames.ratings.assign(rating=frames.ratings["rating"] - 6)))


@pytest.mark.parametrize("kind", ["rating", "alike"])
@pytest.mark.parametrize("factor", [4, 0.25])
def test_a_boost_divides_a_negative_score(kind, factor):
    model = rated_below_zero()
    pipeline, count = replace(model.pipeline, alternatives=NEAREST_IN_HEAD), len(model.pipeline.scorer.catalogue)

    def lists(top_k, rules):
        request = Request(top_k, "rating", -2.5, 0, True)
        if kind == "alike":
            return pipeline.alternatives_to(np.array([0]), request, rules)
        return pipeline.top_items(model.users[:1], request, rules)

    order = lists(count, NO_RULES)
    is_boosted = order.items % 2 == 0
    factors = sp.csr_matrix(factor * (np.arange(count) % 2 == 0)[None].astype(np.float32))
    expected = order.scores * np.where(is_boosted, float(factor) ** np.sign(order.scores), 1)
    assert (order.scores[is_boosted] < 0).sum() > 10
    for top_k in (5, count):
        found = lists(top_k, Rules(boosts=(ItemSets.per_query(factors),)))
        np.testing.assert_allclose(found.scores, np.sort(expected)[::-1][:top_k], rtol=1e-5)


def test_a_narrow_rule_on_a_large_catalogue_scores_few_items_for_each_user():
    users, scored, retrieve = fitted().users[:50], [], LowRank.retrieve
    stock = ItemSets(sp.csr_matrix(np.random.default_rng(0).random((1, ITEMS)) < 0.2), np.zeros(50, int), True)
    caps = Caps(sp.csr_matrix(np.ones((ITEMS, 1), np.float32)), np.array([8]))

    def counted(signal, queries, pool):
        scored.append(len(pool))
        return retrieve(signal, queries, pool)

    with (
        patch.object(search, "_FEWEST_ADMITTED", 12),
        patch.object(LowRank, "retrieve", counted),
    ):
        lists = replace(fitted().pipeline, searched_items=30).top_items(
            users, Request(10, "relevance", 0.5, 0, True), Rules(allowed=(stock,), caps=caps)
        )
    assert np.bincount(lists.rows).tolist() == [8] * 50 and max(scored) < ITEMS / 3


@given(st.integers(0, 999), st.sampled_from([None, 1, 2]), st.sampled_from([None, 0, 1]), st.booleans())
def test_shared_audiences_keep_every_limit_and_pass_over_no_pair_that_fits(seed, most, repeats, capped):
    rng = np.random.default_rng(seed)
    pairs = pd.DataFrame(np.argwhere(np.ones((6, 12))), columns=["item", "user"]).sample(frac=1, random_state=seed)
    pairs["is_repeat"], brands = rng.random(len(pairs)) < 0.3, rng.integers(0, 2, 6)
    caps = Caps(sp.csr_matrix(np.eye(2)[brands]), np.array([1, 1])) if capped else None
    expected = []
    for item, user, is_repeat in pairs.itertuples(index=False):
        trial = [*expected, (item, user, is_repeat)]
        mine = [each for each in trial if each[1] == user]
        fits = sum(each[0] == item for each in trial) <= 4 and len(mine) <= (most or 99)
        fits &= repeats is None or sum(each[2] for each in mine) <= repeats
        if fits and not (capped and max(Counter(brands[each[0]] for each in mine).values()) > 1):
            expected = trial
    assert list(pairs[allot(pairs, UserLimits(most, caps, repeats), 4)].itertuples(index=False, name=None)) == expected
