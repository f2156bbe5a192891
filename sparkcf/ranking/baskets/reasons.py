"""For each item that is suggested for a cart, the cart's item that it is bought with."""

from dataclasses import replace

import numpy as np
import scipy.sparse as sp

from sparkcf.core.arrays import Ints
from sparkcf.core.interactions import Interactions
from sparkcf.core.users import Users
from sparkcf.core.vocabulary import UNKNOWN
from sparkcf.ranking.baskets.ranker import BasketRanker
from sparkcf.ranking.pipeline import Pipeline
from sparkcf.ranking.reasons import are_pinned, reasons
from sparkcf.ranking.request import Lists, Request
from sparkcf.ranking.rules.rules import NO_RULES, ItemSets, Rules
from sparkcf.ranking.top_k import best_per_row

_LEAST_LIFT = 2  # below it, an item owes more of its chance to its popularity than to the cart's item


def cart_reasons(
    pipeline: Pipeline, users: Users, carts: Interactions, lists: Lists, request: Request, rules: Rules = NO_RULES
) -> Ints:
    """Returns an item of the cart for each row of the lists, and never one that the rules bar.

    It is `UNKNOWN` for a pin, and where no item of the cart did more than popularity.
    """
    rules = rules.for_users(users, include_seen=True)
    if pipeline.baskets:
        may_be_named = carts.kept(rules.admits(carts.rows, carts.items))
        because = _most_linked(pipeline.baskets, may_be_named, lists)
    else:
        within_cart = replace(rules, allowed=(*rules.allowed, ItemSets.per_query(carts.pattern())))
        because = reasons(pipeline, pipeline.with_baskets_as_history(users, carts), lists, request, within_cart)
    is_pinned = are_pinned(lists, rules.denying(carts.pattern()), request.top_k, carts.item_count)
    return np.where(is_pinned, UNKNOWN, because)


def _most_linked(baskets: BasketRanker, carts: Interactions, lists: Lists) -> Ints:
    """Returns the cart's item whose baskets most often hold each listed item. A tie goes to the commoner item."""
    links = sp.coo_matrix(baskets.chances[0][carts.items])
    entries = sp.csr_matrix((np.arange(len(lists.rows)) + 1, (lists.rows, lists.items)), carts.shape)
    # This is the row of the lists that each link points to, or -1.
    targets = ItemSets.per_query(entries).values(carts.rows[links.row], links.col) - 1
    is_cause = (targets >= 0) & (links.data > _LEAST_LIFT * baskets.usual_chances[links.col])
    best = best_per_row(targets[is_cause], carts.items[links.row[is_cause]], links.data[is_cause], 1)
    because = np.full(len(lists.rows), UNKNOWN)
    because[best.rows] = best.items
    return because
