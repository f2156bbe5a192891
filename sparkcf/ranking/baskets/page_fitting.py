"""Learning the pages: each item of a held-out basket is a page, on which the rest of that basket is to be found."""

from dataclasses import replace
from typing import NamedTuple, TypedDict

import numpy as np
import scipy.sparse as sp

from sparkcf.core.arrays import Floats, Ints, Sparse
from sparkcf.core.interactions import Interactions
from sparkcf.core.rank_by import RankBy
from sparkcf.ranking.alternatives.content import Content
from sparkcf.ranking.baskets.counting import CountedBaskets
from sparkcf.ranking.baskets.pages import FORMULA, PageModel, PageRanker
from sparkcf.ranking.baskets.tag_links import TagLinks
from sparkcf.ranking.request import Lists, Request
from sparkcf.ranking.rules.rules import NO_RULES

_TOP_K = 10
_DISCOUNTS = 1 / np.log2(np.arange(_TOP_K) + 2)
_MOST_PAGES = 4000  # to learn from; those in most of the held-out baskets
_RIDGE = 1.0  # in baskets, which hold the weights to the formula's where few are held out
_MOST_NEWTON_STEPS = 30
_LARGEST_STEP = 3.0  # of the log of any gain, since a full step can overshoot many times over
_SEARCHED_ITEMS = 100  # which fill a page that has too few candidates
_DRAWN_PAGES = 2000  # which stand for all the pages that shoppers see
# Near a lead of 0, an item can leave many pages at no cost. So one that is on too many gets a higher baseline.
_MOST_SHARE_OF_PAGES = 0.15
_RAISE = 1.04
_MOST_RAISES = 12  # in a small catalogue, every item is on many pages


class PageFindings(TypedDict):
    """The figures of the held-out baskets' pages."""

    lead: float  # a page's nDCG@10, less that of another basket's page
    ndcg: float
    commonest_share: float  # of the pages that list the commonest item


class HeldOutPages(NamedTuple):
    items: Ints
    visits: Floats  # per page. Each basket is one visit, which its items share.
    gains: Sparse  # (pages, items), summed over those visits

    @classmethod
    def of(cls, baskets: Interactions) -> "HeldOutPages":
        contents = baskets.pattern()
        shares = 1 / baskets.counts
        ideals = np.cumsum(_DISCOUNTS)[np.minimum(baskets.counts - 1, _TOP_K) - 1]
        visits = contents.T @ shares
        items = np.sort(np.argsort(-visits, kind="stable")[: min(_MOST_PAGES, np.count_nonzero(visits))])
        gains = sp.csr_matrix(contents[:, items].T @ sp.diags(shares / ideals) @ contents)
        gains[np.arange(len(items)), items] = 0
        return cls(items, visits[items], gains)

    def findings(self, lists: Lists) -> PageFindings:
        """Returns the figures of these pages' top 10, as the mean over every way to draw the baskets' first items."""
        discounts = sp.csr_matrix((_DISCOUNTS[lists.ranks - 1], (lists.rows, lists.items)), self.gains.shape)
        total = self.visits.sum()
        ndcg = self.gains.multiply(discounts).sum() / total
        of_other_pages = (self.gains @ (discounts.T @ self.visits)).sum() / total**2
        commonest = np.bincount(lists.items, self.visits[lists.rows], 1).max() / total
        return PageFindings(lead=float(ndcg - of_other_pages), ndcg=float(ndcg), commonest_share=float(commonest))


def fit_pages(
    served: CountedBaskets, before: CountedBaskets, content: Content | None, held_out: Interactions
) -> tuple[PageModel, PageFindings | None]:
    """Returns the model of the pages and its findings. `before` was counted without the held-out baskets."""
    weights = FORMULA
    findings = None
    if len(held_out) and before.totals.any():
        pages = HeldOutPages.of(held_out)
        ranker = _by_formula(before, content)
        candidates, features = ranker.features(pages.items)
        rows, slots = np.nonzero(candidates.filled)
        gains = pages.gains[np.arange(len(pages.items))[:, None], candidates.items].toarray()
        weights = poisson_regression(features[rows, slots], gains[rows, slots], pages.visits[rows], FORMULA)
        findings = pages.findings(_top_lists(_with_weights(ranker, weights), pages.items))
    return _with_weights(_by_formula(served, content), weights).model, findings


def poisson_regression(features: Floats, totals: Floats, visits: Floats, prior: Floats) -> Floats:
    """Returns the weights by which visits * exp(features @ weights) best predicts the totals, by Newton's method."""
    features = features.astype(np.float64)
    weights = prior.astype(np.float64)
    for _ in range(_MOST_NEWTON_STEPS):
        expected = visits * np.exp(features @ weights)
        gradient = features.T @ (totals - expected) - _RIDGE * (weights - prior)
        curvature = (features.T * expected) @ features + _RIDGE * np.eye(len(weights))
        step = np.linalg.solve(curvature, gradient)
        weights += step / max(1, np.abs(features @ step).max(initial=0) / _LARGEST_STEP)
        if gradient @ step < 1e-3:
            break
    return weights.astype(np.float32)


def _by_formula(counted: CountedBaskets, content: Content | None) -> PageRanker:
    """Returns a ranker that has learnt neither its weights nor its baselines."""
    tag_links = TagLinks.of(content, counted.ranker, counted.totals[0]) if content else None
    model = PageModel(counted.totals, tag_links, FORMULA, np.zeros_like(counted.totals[0]))
    return PageRanker(model, counted.ranker, content)


def _with_weights(ranker: PageRanker, weights: Floats) -> PageRanker:
    """Returns the ranker with these weights, and the baselines that follow from them."""
    weighted = replace(ranker, model=replace(ranker.model, weights=weights))
    return replace(weighted, model=replace(weighted.model, baselines=_baselines(weighted)))


def _baselines(ranker: PageRanker) -> Floats:
    """Returns each item's gain on the mean page, or more for an item that would be on too many pages."""
    items, shares = _drawn_pages(ranker.baskets.trend * (ranker.model.totals[0] > 0))
    candidates, gains = ranker.gains(items)
    weighted_gains = shares[:, None] * gains
    baselines = np.bincount(candidates.items.ravel(), weighted_gains.ravel(), candidates.item_count).astype(np.float32)
    for _ in range(_MOST_RAISES):
        leads = np.where(candidates.filled, gains - baselines[candidates.items], -np.inf)
        tenth = np.sort(leads)[:, -_TOP_K:][:, :1]
        rows, slots = np.nonzero(candidates.filled & (leads >= tenth))
        listed_on = np.bincount(candidates.items[rows, slots], shares[rows], len(baselines))
        baselines[listed_on > _MOST_SHARE_OF_PAGES] *= _RAISE
    return baselines


def _drawn_pages(popularity: Floats) -> tuple[Ints, Floats]:
    """Returns items that are drawn at even steps along their summed popularity, and each one's share of the draws."""
    sums = np.cumsum(popularity, dtype=np.float64)
    steps = (np.arange(_DRAWN_PAGES) + 0.5) / _DRAWN_PAGES * sums[-1]
    items, draws = np.unique(np.searchsorted(sums, steps), return_counts=True)
    return items, draws / _DRAWN_PAGES


def _top_lists(ranker: PageRanker, items: Ints) -> Lists:
    return ranker.lists(items, Request(_TOP_K, RankBy.RELEVANCE, good_from=0), NO_RULES, _SEARCHED_ITEMS)
