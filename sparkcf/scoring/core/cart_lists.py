"""What to add to each of some baskets."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkcf.backends.shard_tables import factorize
from sparkcf.core.interactions import Interactions
from sparkcf.core.vocabulary import UNKNOWN, Vocabulary
from sparkcf.features.key_sets import value_hashes
from sparkcf.features.keys import NO_VALUE
from sparkcf.ranking.baskets.reasons import cart_reasons
from sparkcf.ranking.request import Request
from sparkcf.scoring.core.block import BASKETS, Block
from sparkcf.scoring.core.bound_rules import BoundRules
from sparkcf.scoring.core.keyed_table import KeyValues
from sparkcf.scoring.core.model import ScoringModel
from sparkcf.scoring.core.request import query_batches


def cart_lists(
    model: ScoringModel, block: Block, request: Request, bound_rules: BoundRules, explain: bool = False
) -> Iterator[pa.RecordBatch]:
    """Yields basket, item, rank, score and perhaps because, for the block's baskets. A guest's has a null user."""
    if BASKETS not in block:
        return
    table = block[BASKETS]
    catalogue = model.scorer.catalogue
    contents = _known_items(table, catalogue)
    owners, user_ids = factorize(table["user"])
    users = model.users(block, user_ids)
    owner_ids = user_ids[owners]
    key_values = _with_own_keys(bound_rules.user_values(owner_ids, block), table)
    rules = bound_rules.of(owner_ids, key_values, block, catalogue)
    for batch in query_batches(len(table), request):
        shoppers = users[owners[batch]]
        carts = contents[batch]
        lists = model.pipeline.completions(shoppers, carts, request, rules[batch])
        columns = {
            "basket": table["basket"].take(lists.rows + batch.start).combine_chunks(),
            "item": pa.array(catalogue.ids[lists.items], pa.string()),
            "rank": lists.ranks.astype(np.int32),
            "score": lists.scores,
        }
        if explain:
            causes = cart_reasons(model.pipeline, shoppers, carts, lists, request, rules[batch])
            columns["because"] = pa.array(catalogue.ids[causes], pa.string(), mask=causes == UNKNOWN)
        yield pa.RecordBatch.from_pydict(columns)


def _known_items(baskets: pa.Table, catalogue: Vocabulary) -> Interactions:
    """Returns a row for each basket, with those of its items that the catalogue has."""
    codes, ids = factorize(pc.list_flatten(baskets["items"]))
    items = catalogue.numbers(ids)[codes]
    sizes = pc.list_value_length(baskets["items"]).to_numpy()
    rows = np.repeat(np.arange(len(baskets)), sizes)
    is_known = items != UNKNOWN
    unrated = {"ratings": np.full(is_known.sum(), np.nan, np.float32)}
    return Interactions.ordered(rows[is_known], items[is_known], (len(baskets), len(catalogue)), unrated)


def _with_own_keys(of_users: KeyValues, baskets: pa.Table) -> KeyValues:
    """Returns the key values in which a basket's own, such as a guest's store, replaces its user's."""
    values = dict(of_users)
    for name in of_users:
        if f"key_{name}" in baskets.column_names:
            of_baskets = value_hashes(baskets[f"key_{name}"].to_numpy())
            values[name] = [users if own[0] == NO_VALUE else own for own, users in zip(of_baskets, of_users[name])]
    return values
