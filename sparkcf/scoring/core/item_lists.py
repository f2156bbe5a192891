"""Lists that have no user: those of a product page, and an anonymous visitor's."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pyarrow as pa

from sparkcf.core.arrays import Ints, Sparse
from sparkcf.features.key_sets import value_hashes
from sparkcf.ranking.request import Request
from sparkcf.scoring.core.bound_rules import BoundRules
from sparkcf.scoring.core.model import ScoringModel

ALIKE = "alike"
TOGETHER = "together"
ANONYMOUS = "anonymous"  # its lists belong to no item's page


@dataclass(frozen=True)
class Variants:
    """Which items are sizes or colours of one product."""

    products: Sparse  # (items, products)
    members: Sparse  # (products, items)

    def of(self, items: Ints) -> Sparse:
        """Returns a (queries, items) matrix of the variants of each of these items."""
        return self.products[items] @ self.members


def item_lists(
    model: ScoringModel,
    items: Ints,
    keys: pd.DataFrame,
    relation: str,
    request: Request,
    bound_rules: BoundRules,
    variants: Variants | None = None,
) -> pa.RecordBatch:
    """Returns key_0, key_1 and so on, item, similar, rank and score, for the pages of these items.

    `keys` has a row for each page, with its values of the rules' key columns. An item's variants are not listed.
    """
    pipeline = model.pipeline
    scorer = model.scorer
    blank_user = model.with_features(scorer.visitor, {})
    visitors = blank_user[np.zeros(len(items), int)]
    key_cells = keys.to_numpy(object)
    key_values = {name: value_hashes(cells) for name, cells in zip(keys.columns, key_cells.T)}
    rules = bound_rules.of(visitors.ids, key_values, {}, scorer.catalogue)
    if relation != ANONYMOUS:
        rules = replace(rules, page_items=items)
    if variants:
        rules = rules.denying(variants.of(items))

    if relation == ANONYMOUS:
        lists = pipeline.top_items(visitors, request, rules)
    elif relation == TOGETHER:
        lists = pipeline.bought_with(visitors, items, request, rules)
    else:
        lists = pipeline.alternatives_to(items, request, rules)

    listed_keys = key_cells[lists.rows]
    columns = {f"key_{place}": pa.array(cells, pa.string()) for place, cells in enumerate(listed_keys.T)}
    columns["item"] = pa.array(scorer.item_ids[items[lists.rows]], pa.string())
    columns["similar"] = pa.array(scorer.item_ids[lists.items], pa.string())
    columns["rank"] = lists.ranks.astype(np.int32)
    columns["score"] = lists.scores.astype(np.float64)
    return pa.RecordBatch.from_pydict(columns)
