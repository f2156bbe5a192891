"""What is bought with the items that share an attribute's value or a word. It stands in where baskets are few."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from sparkcf.core.arrays import Floats, Ints, Sparse
from sparkcf.core.numerics.batches import chunks
from sparkcf.core.numerics.sparse import pattern, with_values
from sparkcf.core.stored import stored
from sparkcf.ranking.alternatives.content import Content
from sparkcf.ranking.baskets.ranker import BasketRanker, scaled_rows
from sparkcf.ranking.top_k import best_per_row

_TAGS_PER_ITEM = 4  # its narrowest, so that a long description costs no more than a few columns
_LINKS = 120  # per tag, so that the table grows with the tags and not with the items
_PRIOR_WEIGHT = 10.0  # of baskets that hold nothing else, so that a tag with few baskets says little
_ITEMS_PER_BLOCK = 50_000
_TAGS_PER_BLOCK = 16  # a broad tag links to most of the catalogue, until it is cut


@stored("baskets.tag_links", "chances narrowness")
@dataclass(frozen=True)
class TagLinks:
    chances: Sparse  # (tags, items): that a basket with an item of the row's tag has the column's item
    narrowness: Floats  # per tag: 1 over the number of its items, or 0 if none of them has been in a basket

    @classmethod
    def of(cls, content: Content, baskets: BasketRanker, totals: Floats) -> "TagLinks":
        """Returns the means of the items' own links. `totals` has the summed weight of each item's baskets."""
        tags = _tags(content, slice(None))
        narrowness = ((tags.T @ totals > 0) / np.maximum(tags.getnnz(0), 1)).astype(np.float32)
        blocks = [_narrowest(tags[part], narrowness) for part in chunks(len(totals), _ITEMS_PER_BLOCK)]
        members = sp.csr_matrix(pattern(sp.vstack(blocks, "csr")).T @ sp.diags(totals))
        members = sp.csr_matrix(sp.diags(1 / (members @ np.ones_like(totals) + _PRIOR_WEIGHT)) @ members)

        parts = chunks(len(narrowness), _TAGS_PER_BLOCK)
        chances = [_strongest(members[part] @ baskets.chances[0], baskets.scales, _LINKS) for part in parts]
        return cls(sp.vstack(chances, "csr", np.float32), narrowness)

    def with_items(self, count: int) -> "TagLinks":
        tags, items = self.chances.shape
        layout = self.chances.data, self.chances.indices, self.chances.indptr
        return TagLinks(sp.csr_matrix(layout, (tags, items + count)), self.narrowness)

    def of_items(self, content: Content, items: Ints) -> Sparse:
        """Returns (these items, items): the mean of their tags' chances, in which narrow tags weigh most."""
        weights = scaled_rows(_narrowest(_tags(content, items), self.narrowness), np.add)
        return weights @ self.chances


def _tags(content: Content, items: Ints | slice) -> Sparse:
    """Returns (these items, tags), with a 1 for each tag that an item has."""
    return pattern(content.joined.rows[items] > 0)


def _narrowest(tags: Sparse, narrowness: Floats) -> Sparse:
    """Returns the narrowness of each item's narrowest tags."""
    return _strongest(with_values(tags, narrowness[tags.indices]), narrowness, _TAGS_PER_ITEM)


def _strongest(matrix: Sparse, scales: Floats, count: int) -> Sparse:
    """Returns the matrix with only the entries of each row that are largest once their columns are scaled."""
    entries = sp.coo_matrix(matrix)
    entries.eliminate_zeros()
    best = best_per_row(entries.row, entries.col, (entries.data * scales[entries.col]).astype(np.float32), count)
    return sp.csr_matrix((best.scores / scales[best.items], (best.rows, best.items)), matrix.shape, np.float32)
