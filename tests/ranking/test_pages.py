"""Pages of what is bought together, and the reasons for a cart's suggestions, in one process."""

from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize

from sparkcf.core.interactions import Interactions
from sparkcf.core.vocabulary import UNKNOWN
from sparkcf.evaluation.in_process import Frames, fit_locally
from sparkcf.ranking.baskets.page_fitting import HeldOutPages, poisson_regression
from sparkcf.ranking.baskets.reasons import cart_reasons
from sparkcf.ranking.request import Lists, Request
from sparkcf.ranking.rules.rules import NO_RULES, ItemSets, Rules
from sparkcf.samples.shop import START
from sparkcf.scoring.core.late_items import new_items
from sparkcf.store.formats import codec

SHELVES, PER_SHELF = 20, 12
MILK = SHELVES * PER_SHELF
RARE = np.arange(SHELVES) * PER_SHELF  # the first item of each shelf, which no one has bought
TEN = Request(10, "relevance", 0.5)


@cache
def fitted(**settings):
    """Shelf s goes with shelf s ^ 1, and most baskets also have milk."""
    rng = np.random.default_rng(0)
    shelves = rng.integers(0, SHELVES, 3000)
    items = np.column_stack([shelves, shelves ^ 1, shelves[::-1]]) * PER_SHELF + rng.integers(1, PER_SHELF, (3000, 3))
    items[rng.random(3000) < 0.7, 2] = MILK
    numbers = np.arange(3000).repeat(3)
    events = pd.DataFrame({"user_id": numbers % 300, "item_id": items.ravel(), "timestamp": START + 3000 * numbers})
    table = pd.DataFrame({"item_id": range(MILK), "shelf": [f"s{item // PER_SHELF}" for item in range(MILK)]})
    return fit_locally("spectral", Frames(events=events, items=table), epochs=1, **settings)


def numbers_of(pipeline, ids):
    return pipeline.scorer.catalogue.numbers(np.array(list(map(str, ids)), object))


def blank_users(count):
    return fitted().users[np.full(count, -1)]


def pages(pipeline, ids):
    lists = pipeline.bought_with(blank_users(len(ids)), numbers_of(pipeline, ids), TEN)
    return pipeline.scorer.item_ids[lists.items].astype(int).reshape(-1, 10)


def as_baskets(dense):
    matrix = sp.csr_matrix(dense)
    return Interactions.events(matrix.indptr, matrix.indices, dense.shape[1])


def test_what_is_in_most_baskets_is_on_few_pages_though_it_completes_every_cart():
    pipeline = fitted().pipeline
    ids = np.setdiff1d(range(MILK), RARE)
    listed = pages(pipeline, ids)
    assert (listed == MILK).any(1).mean() < 0.2
    assert (listed // PER_SHELF == (ids[:, None] // PER_SHELF) ^ 1).mean() > 0.9
    assert (pages(replace(pipeline, pages=None), ids) == MILK).any(1).mean() > 0.9


def test_the_findings_have_the_lead():
    found = fitted().baskets["pages"]
    assert 0.1 < found["lead"] < found["ndcg"]
    # The commonest item is on milk's own page, which has 0.7 / 3 of the visits, and on one shelf's pages.
    assert found["commonest_share"] == pytest.approx(0.7 / 3 + (1 - 0.7 / 3) / SHELVES, abs=0.03)


def test_a_product_with_no_basket_gets_what_goes_with_its_shelf_even_if_it_came_after_training():
    stored = codec.loads(codec.dumps(fitted().pipeline))
    late = new_items(stored.scorer, pd.DataFrame({"shelf": ["s4", ""]}, ["1000", "1001"]), np.zeros(0, object))
    listed = pages(stored.with_items(late), [*RARE, 1000, 1001])
    assert (listed[:-1, :5] // PER_SHELF == np.r_[:SHELVES, 4][:, None] ^ 1).all()
    assert listed[-1, 0] == MILK  # nothing is known of it, so the trend is all there is
    assert not np.isin(listed, [*RARE, 1000, 1001]).any()


def test_a_page_does_not_depend_on_the_others_that_are_asked_for():
    pipeline = fitted().pipeline
    every = pipeline.bought_with(blank_users(MILK), np.arange(MILK), TEN)
    one = pipeline.bought_with(blank_users(1), np.array([17]), TEN)
    np.testing.assert_array_equal(one[1:], every.take(every.rows == 17)[1:])


def test_a_tags_links_are_the_mean_of_its_items_by_the_weight_of_their_baskets():
    pipeline = fitted().pipeline
    shelf = numbers_of(pipeline, range(PER_SHELF))
    totals = pipeline.pages.totals[0, shelf]
    expected = totals @ pipeline.baskets.chances[0][shelf].toarray() / (totals.sum() + 10)
    found = pipeline.pages.tag_links.of_items(pipeline.alternatives.content, shelf[:1]).toarray()[0]
    is_kept = found > 0
    assert is_kept[np.argsort(-expected)[:20]].all()
    np.testing.assert_allclose(found[is_kept], expected[is_kept], rtol=1e-4)


@given(st.integers(0, 999))
def test_the_lead_is_the_mean_over_every_first_item_and_every_other_baskets_page(seed):
    rng = np.random.default_rng(seed)
    dense = np.array([rng.permutation(14) < size for size in rng.integers(2, 14, 5)])
    held_out = HeldOutPages.of(as_baskets(dense))
    tops = {item: rng.permutation(np.delete(np.arange(14), item))[:10] for item in held_out.items}
    discounts = 1 / np.log2(np.arange(10) + 2)
    visits = [
        (set(np.flatnonzero(row)) - {first}, first, 1 / row.sum() / 5) for row in dense for first in np.flatnonzero(row)
    ]

    def ndcg(rest, page):
        return discounts @ [item in rest for item in tops[page]] / discounts[: len(rest)].sum()

    own = sum(share * ndcg(rest, first) for rest, first, share in visits)
    others = sum(share * chance * ndcg(rest, page) for rest, _, share in visits for _, page, chance in visits)
    commonest = max(sum(share for _, first, share in visits if item in tops[first]) for item in range(14))
    rows, places = np.divmod(np.arange(10 * len(tops)), 10)
    found = held_out.findings(Lists(rows, np.concatenate(list(tops.values())), places + 1, np.ones(len(rows))))
    assert found == pytest.approx({"lead": own - others, "ndcg": own, "commonest_share": commonest}, abs=1e-6)


def test_the_regression_finds_the_minimum_that_a_general_optimiser_does():
    rng = np.random.default_rng(0)
    features, visits, prior = rng.normal(size=(500, 3)), rng.random(500), np.array([-2.0, 0, 0])
    totals = rng.poisson(visits * np.exp(features @ [1, -1, 0.5]))

    def loss(weights):
        logs = features @ weights
        return visits @ np.exp(logs) - totals @ logs + ((weights - prior) ** 2).sum() / 2

    found = poisson_regression(features, totals, visits, prior)
    np.testing.assert_allclose(found, minimize(loss, np.zeros(3)).x, atol=1e-3)


def explained(model, ids, rules=NO_RULES):
    """Returns one guest's suggestions, each with its reason or None."""
    pipeline = model.pipeline
    cart = as_baskets(np.isin(pipeline.scorer.item_ids.astype(int), ids)[None])
    guest = model.users[np.array([-1])]
    lists = pipeline.completions(guest, cart, TEN, rules)
    because = cart_reasons(pipeline, guest, cart, lists, TEN, rules)
    names = pipeline.scorer.item_ids.astype(int)
    return {names[item]: None if cause == UNKNOWN else names[cause] for item, cause in zip(lists.items, because)}


@pytest.mark.parametrize("settings", [{}, {"ranker": "exposure"}])
def test_a_suggestion_is_because_of_the_carts_item_that_it_goes_with_unless_that_is_barred(settings):
    model = fitted(**settings)
    cart = [1, 2 * PER_SHELF + 1]
    reasons = explained(model, cart)
    of_partners = {item: cause for item, cause in reasons.items() if item // PER_SHELF in (1, 3)}
    assert of_partners and all(cause == cart[item // PER_SHELF // 2] for item, cause in of_partners.items())

    barred = Rules(eligible=model.pipeline.scorer.item_ids != str(cart[0]))
    assert set(explained(model, cart, barred).values()) - {None} == {cart[1]}


def test_a_best_seller_a_pin_and_an_empty_carts_suggestions_have_no_reason():
    reasons = explained(fitted(), [1])
    assert reasons.pop(MILK) is None
    pinned, cause = next(iter(reasons.items()))
    ranks = sp.csr_matrix((fitted().pipeline.scorer.item_ids == str(pinned))[None], dtype=np.float32)
    assert cause == 1 and explained(fitted(), [1], Rules(pins=(ItemSets.per_query(ranks),)))[pinned] is None
    assert set(explained(fitted(), []).values()) == {None}
