"""A product's page lists what is bought because of it.

An item's gain is what it adds to the nDCG of a page that lists it first. Its lead is its gain on this page, less its
gain on the mean page. So what is in every basket is listed only where it belongs most.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse as sp

from sparkcf.core.arrays import Floats, Ints, Sparse
from sparkcf.core.interactions import Interactions
from sparkcf.core.numerics.batches import chunks
from sparkcf.core.stored import stored
from sparkcf.ranking.alternatives.content import Content
from sparkcf.ranking.baskets.ranker import PRIOR_WEIGHT, BasketRanker, link_values
from sparkcf.ranking.baskets.tag_links import TagLinks
from sparkcf.ranking.candidates import Candidates
from sparkcf.ranking.queries import Queries
from sparkcf.ranking.rankers.exposure import long_tail_factors
from sparkcf.ranking.request import Lists, Request
from sparkcf.ranking.rules.rules import Ranking, Rules
from sparkcf.ranking.rules.selection import select
from sparkcf.ranking.top_k import best_per_row

_SLOTS = 100  # fewer than an item has links, since a link that was not kept would pass for a count of 0
_PAGES_PER_BLOCK = 256
_SHRINKAGE = 3.0  # the weight of baskets at which an item's own say as much as its tags'
_LEAST_CHANCE = 1e-5
_SMALL_LEAD = 1e-4  # far below that of any item that a page would list
# With these weights of the features, a gain is about a third of the chance that is shrunk towards the tags'.
FORMULA = np.array([-1, 1, *[0] * 13], np.float32)


@stored("baskets.pages", "totals tag_links weights baselines")
@dataclass(frozen=True)
class PageModel:
    """What pages need besides the links that carts have."""

    totals: Floats  # (half-lives, items): the summed weight of each item's baskets
    tag_links: TagLinks | None
    weights: Floats  # of the log of the gain, for each column of the features
    baselines: Floats  # per item: the gain that it must exceed to have a lead

    def with_items(self, count: int) -> "PageModel":
        return replace(
            self,
            totals=np.pad(self.totals, ((0, 0), (0, count))),
            tag_links=self.tag_links.with_items(count) if self.tag_links else None,
            baselines=np.pad(self.baselines, (0, count)),
        )


@dataclass(frozen=True)
class PageRanker:
    model: PageModel
    baskets: BasketRanker
    content: Content | None

    def lists(self, items: Ints, request: Request, rules: Rules, width: int) -> Lists:
        """Returns these items' pages. `width` is how many items are searched where the rules bar the candidates."""
        themselves = Interactions.one_each(items, len(self.model.baselines))
        rankings = self._rankings(items, request, width)
        return select(rankings, themselves, rules.denying(themselves.pattern()), request.top_k)

    def _rankings(self, items: Ints, request: Request, width: int) -> Iterator[tuple[slice, Ranking]]:
        """Yields each block of these items' pages, with its candidates by lead and then the other items by trend."""
        search = self.baskets.search(width)
        long_tail = long_tail_factors(self.baskets.trend, slice(None), request.long_tail)
        for part in chunks(len(items), _PAGES_PER_BLOCK):
            candidates, gains = self.gains(items[part])
            scores = _positive(gains - self.model.baselines[candidates.items])
            if request.long_tail:
                scores *= long_tail[candidates.items]
            ceilings = 0.999 * np.where(candidates.filled, scores, _SMALL_LEAD).min(1)
            scores = np.where(candidates.filled, scores, -np.inf)
            pages = Interactions.one_each(items[part], len(self.model.baselines))
            yield part, self.baskets.before_the_trend(self.content, pages, candidates, scores, ceilings, search)

    def gains(self, items: Ints) -> tuple[Candidates, Floats]:
        """Returns these pages' candidates and their gains, which are 0 in an empty slot."""
        candidates, features = self.features(items)
        return candidates, np.exp(features @ self.model.weights) * candidates.filled

    def features(self, items: Ints) -> tuple[Candidates, Floats]:
        """Returns these pages' candidates, and their features as (pages, slots, columns)."""
        # Finding the candidates' slots takes memory by the square of the pages.
        blocks = [self._features_of_block(items[part]) for part in chunks(len(items), _PAGES_PER_BLOCK)]
        listed = np.vstack([candidates.items for candidates, _ in blocks])
        filled = np.vstack([candidates.filled for candidates, _ in blocks])
        return Candidates(listed, filled, len(self.model.baselines)), np.vstack([features for _, features in blocks])

    def _features_of_block(self, items: Ints) -> tuple[Candidates, Floats]:
        totals = self.model.totals[:, items]
        counts = [
            sp.csr_matrix(sp.diags(total + np.float32(PRIOR_WEIGHT)) @ chances[items])
            for total, chances in zip(totals, self.baskets.chances)
        ]
        tag_chances = self._tag_chances(items)
        candidates = self._candidates(items, sum(counts) + _SHRINKAGE * tag_chances)

        total, recent_total = totals[:, :, None]
        by_tags = link_values(tag_chances, candidates)
        usual = self.baskets.usual_chances[candidates.items] + np.float32(_LEAST_CHANCE)
        likeness = self._likeness(items, candidates)
        prior = by_tags + usual / 3
        recent_count = link_values(counts[1], candidates)
        count = np.maximum(link_values(counts[0], candidates), recent_count)  # each table keeps only its strongest
        chances = [
            _shrunk(count, total, prior, _SHRINKAGE),
            _shrunk(count, total, prior + likeness**2 / 2, _SHRINKAGE),  # as the colours of one product sell together
            _shrunk(count, total, usual, 1),
            _shrunk(count, total, usual, 10),
            _shrunk(recent_count, recent_total, _shrunk(count, total, usual, _SHRINKAGE), _SHRINKAGE),
            prior,
            usual,
        ]
        popularity = self.baskets.popularity[:, candidates.items] + np.float32(0.1)
        logs = map(np.log, [*chances, total + np.float32(PRIOR_WEIGHT), *popularity])
        columns = [np.ones_like(likeness), *logs, likeness, likeness**2]
        return candidates, np.stack(np.broadcast_arrays(*columns), 2).astype(np.float32)

    def _tag_chances(self, items: Ints) -> Sparse:
        if self.model.tag_links and self.content:
            return self.model.tag_links.of_items(self.content, items)
        return sp.csr_matrix((len(items), len(self.model.baselines)), dtype=np.float32)

    def _candidates(self, items: Ints, counts: Sparse) -> Candidates:
        votes = sp.coo_matrix(counts)
        is_other = votes.col != items[votes.row]
        scores = (votes.data * self.baskets.scales[votes.col]).astype(np.float32)
        best = best_per_row(votes.row[is_other], votes.col[is_other], scores[is_other], _SLOTS)
        return Candidates.of(best, len(items), counts.shape[1], _SLOTS)

    def _likeness(self, items: Ints, candidates: Candidates) -> Floats:
        if not self.content:
            return np.zeros(candidates.items.shape, np.float32)
        pages = Queries.of_items(Interactions.one_each(items, candidates.item_count))
        return self.content.joined.score(pages, candidates)[:, 0]


def _shrunk(count: Floats, total: Floats, prior: Floats, weight: float) -> Floats:
    """Returns the share of baskets that hold an item, as if this weight of further baskets had the prior's share."""
    return (count + weight * prior) / (total + weight)


def _positive(leads: Floats) -> Floats:
    """Returns scores in the leads' order that a boost can multiply. Any but a tiny or negative lead stays as it is."""
    leads = leads.astype(np.float64)
    return (leads + np.hypot(leads, _SMALL_LEAD)) / 2
