"""Learning the order of what is bought together: from part of each of the latest baskets, find the rest."""

import logging
from dataclasses import replace
from typing import NamedTuple, TypedDict

import numpy as np
import pandas as pd

from sparkcf.core.arrays import Bools, Floats, Ints
from sparkcf.core.clock import DAY, Clock
from sparkcf.core.interactions import Interactions
from sparkcf.core.rank_by import RankBy
from sparkcf.core.task import Task
from sparkcf.core.users import Users, UserShard, stacked
from sparkcf.dataset.dataset import Dataset
from sparkcf.models.scorer import Scorer
from sparkcf.ranking.alternatives.content import Content
from sparkcf.ranking.baskets.counting import END_OF_LOG, Cutoff, DatedBaskets, count_baskets
from sparkcf.ranking.baskets.grouping import Baskets, basket_kinds, baskets_of
from sparkcf.ranking.baskets.page_fitting import PageFindings, fit_pages
from sparkcf.ranking.baskets.pages import PageModel
from sparkcf.ranking.baskets.ranker import LINK_HALVINGS, BasketRanker
from sparkcf.ranking.candidates import Candidates
from sparkcf.ranking.features.matrix import ColumnSources
from sparkcf.ranking.reranking.reranker import Reranker
from sparkcf.ranking.top_k import ranks_within
from sparkcf.ranking.training.examples import Examples
from sparkcf.ranking.training.list_validation import ndcg_of_lists
from sparkcf.ranking.training.reranker_fitting import fit_reranker

log = logging.getLogger(__name__)

_FEWEST_BASKETS = 50  # fewer leave too few to hold out
_MOST_HELD_OUT = 700  # the latest, which are most like tomorrow's; the links are counted without them
_LARGEST_HELD_OUT_SHARE = 0.15
_MOST_ITEMS = 50  # of a held-out basket
_MOST_ITEMS_IN_A_CART = 20
_QUERIES_PER_BASKET = 3
# Both are fewer than for users' lists, since more teach no better.
_SLOTS = 100
_STEPS = 250


class BasketFindings(TypedDict):
    """The manifest's `baskets`."""

    baskets: int
    of_guests: int
    held_out: int
    ndcg: dict[str, float]  # of carts, by the first stage and by the reranker, on queries that it did not learn from
    pages: PageFindings | None


class BasketFit(NamedTuple):
    """All are None if the log has too few baskets."""

    carts: BasketRanker | None = None
    pages: PageModel | None = None
    findings: BasketFindings | None = None


class _Shard(NamedTuple):
    users: Users
    baskets: Baskets
    dated: DatedBaskets  # the same baskets, as they are counted


class _Counts(NamedTuple):
    baskets: int
    of_guests: int
    latest: list[Floats]  # the lateness of those that could be held out


class _HeldOut(NamedTuple):
    baskets: Interactions
    pasts: Users  # each basket's user, as known before it


class _Queries(NamedTuple):
    users: Users
    carts: Interactions
    to_find: Interactions  # the rest of each cart's basket


def fit_baskets(dataset: Dataset, scorer: Scorer, content: Content | None) -> BasketFit:
    """Returns what orders carts and pages, and the findings."""
    clock = dataset.clock
    seed = dataset.holdout.seed
    if not dataset.summary["events"] or not (clock.ordered or dataset.has_basket_ids):
        return BasketFit()
    with dataset.shards.map(_grouped, basket_kinds(dataset.goal), clock, seed).cached() as shards:
        counts = shards.aggregate(_count)
        if counts.baskets < _FEWEST_BASKETS:
            return BasketFit()
        cutoff = _cutoff(counts, clock)
        blocks = shards.aggregate(_held_out, cutoff, clock, scorer.task, 2 * _MOST_HELD_OUT // shards.count + 1)
        held_out = _HeldOut(
            Interactions.stacked([each.baskets for each in blocks]), stacked([each.pasts for each in blocks])
        )
        queries = _queries(held_out, seed)

        wanted = _wanted_links(held_out, content)
        served, before = count_baskets(
            shards.map(_dated), [END_OF_LOG, cutoff], [np.ones_like(wanted), wanted], dataset.head
        )

    reranker, ndcg = _learn(before.ranker, scorer, content, queries, seed)
    pages, of_pages = fit_pages(served, before, content, held_out.baskets)
    findings = BasketFindings(
        baskets=counts.baskets, of_guests=counts.of_guests, held_out=len(held_out.baskets), ndcg=ndcg, pages=of_pages
    )
    _report(findings)
    return BasketFit(replace(served.ranker, reranker=reranker), pages, findings)


def _grouped(shard: UserShard, kinds: Ints | None, clock: Clock, seed: int) -> _Shard:
    baskets = baskets_of(shard, kinds)
    if clock.dated:
        ages = clock.ages(baskets.times)
        lateness = np.nan_to_num(baskets.times)
    else:
        # With no dates, the latest baskets are a random draw among each user's last.
        users_last_times = pd.Series(baskets.times).groupby(baskets.users).transform("max").to_numpy()
        ages = np.zeros(len(baskets), np.float32)
        lateness = np.random.default_rng([seed, shard.index]).random(len(baskets))
        lateness[baskets.times < users_last_times] -= 1
    return _Shard(shard.users, baskets, DatedBaskets(shard.index, baskets.items, ages, lateness))


def _dated(shard: _Shard) -> DatedBaskets:
    return shard.dated


def _count(shard: _Shard) -> _Counts:
    may_be_held_out = shard.baskets.items.counts <= _MOST_ITEMS
    latest = np.sort(shard.dated.lateness[may_be_held_out])[-_MOST_HELD_OUT:]
    return _Counts(len(shard.baskets), int((shard.baskets.users < 0).sum()), [latest])


def _cutoff(counts: _Counts, clock: Clock) -> Cutoff:
    """Returns the moment from which baskets are held out."""
    latest = np.sort(np.concatenate(counts.latest))
    held_out = min(_MOST_HELD_OUT, int(_LARGEST_HELD_OUT_SHARE * counts.baskets), len(latest))
    since = float(latest[-held_out]) if held_out else np.inf
    older_by = float(clock.ages(np.array([since]))[0]) if clock.dated else 0.0
    return Cutoff(since, older_by)


def _held_out(shard: _Shard, cutoff: Cutoff, clock: Clock, task: Task, most: int) -> list[_HeldOut]:
    """Returns the shard's held-out baskets. A user's past is what last night's model would have known of them."""
    is_held_out = (shard.dated.lateness >= cutoff.since) & (shard.baskets.items.counts <= _MOST_ITEMS)
    count = most if len(shard.users) else 0  # a guest's basket borrows some user's row, without its history
    baskets = shard.baskets[np.flatnonzero(is_held_out)[:count]]
    users = shard.users[np.maximum(baskets.users, 0)]

    rows = users.history.rows
    arrays = users.history.having(["ratings", "times", "baskets"]).arrays
    delay = DAY if clock.dated else 0
    is_too_late = arrays["times"] >= baskets.times[rows] - delay
    is_same_basket = (arrays["baskets"] == baskets.ids[rows]) & (baskets.ids[rows] != 0)
    is_past = (baskets.users[rows] >= 0) & ~is_too_late & ~is_same_basket
    return [_HeldOut(baskets.items, task.with_history(users, users.history.kept(is_past)))]


def _wanted_links(held_out: _HeldOut, content: Content | None) -> Bools:
    """Returns (half-lives, items): the links that the held-out baskets are completed by."""
    wanted = np.zeros((len(LINK_HALVINGS), held_out.baskets.item_count), bool)
    wanted[:, held_out.baskets.items] = True
    wanted[:, held_out.pasts.history.items] = True
    if content:
        wanted[0] = True  # a tag's links are the mean of all its items'
    return wanted


def _queries(held_out: _HeldOut, seed: int) -> _Queries:
    """Returns three queries from each basket: one item, some items, and some items with their user."""
    rng = np.random.default_rng(seed)
    count = len(held_out.baskets)
    rows = np.tile(np.arange(count), _QUERIES_PER_BASKET)
    baskets = held_out.baskets[rows]
    sizes = rng.integers(1, baskets.counts).clip(1, _MOST_ITEMS_IN_A_CART)
    sizes[:count] = 1

    shuffled = np.lexsort((rng.random(len(baskets.items)), baskets.rows))
    places = np.zeros(len(baskets.items), int)
    places[shuffled] = ranks_within(baskets.rows)
    is_in_cart = places <= sizes[baskets.rows]

    users = held_out.pasts[rows]
    of_last_third = users.history.kept(users.history.rows >= 2 * count)
    return _Queries(replace(users, events=of_last_third), baskets.kept(is_in_cart), baskets.kept(~is_in_cart))


def _learn(
    ranker: BasketRanker, scorer: Scorer, content: Content | None, queries: _Queries, seed: int
) -> tuple[Reranker | None, dict[str, float]]:
    """Returns a reranker if it beats the first stage, and the nDCG of each."""
    carts = queries.carts
    if len(carts) < _QUERIES_PER_BASKET * _FEWEST_BASKETS:
        return None, {}
    histories = ranker.histories(queries.users, scorer)
    retrieved = ranker.retrieve(carts, histories, _SLOTS)
    candidates = Candidates.of(retrieved, len(carts), carts.item_count, _SLOTS)
    wanted = queries.to_find.pattern()
    ndcg = {RankBy.RETRIEVAL.value: float(ndcg_of_lists(retrieved, wanted).mean())}

    hits = candidates.hits(wanted)
    with_hit = np.flatnonzero(hits.any(1))
    if len(with_hit) < _FEWEST_BASKETS:
        return None, ndcg
    features = ranker.features(content, carts, histories, candidates)
    examples = Examples(features, hits, candidates.items)[with_hit]
    sources = ColumnSources(["baskets"] * features.shares.shape[1], ["baskets"] * features.plain.shape[1])
    fit = fit_reranker(examples, sources, seed, always_kept=["baskets"], steps=_STEPS)
    ndcg[RankBy.RERANKER.value] = float(examples.ndcg(fit.logits, queries.to_find.counts[with_hit]).sum() / len(carts))
    leads = ndcg[RankBy.RERANKER] > ndcg[RankBy.RETRIEVAL]
    return fit.reranker if leads else None, ndcg


def _report(findings: BasketFindings) -> None:
    line = f"Baskets: {findings['baskets']:,} have several items, and {findings['of_guests']:,} of those are guests'"
    if findings["ndcg"]:
        figures = ", ".join(f"{order} {figure:.4f}" for order, figure in findings["ndcg"].items())
        line += f"; nDCG@10 of the held-out ones: {figures}"
    if pages := findings["pages"]:
        line += (
            f". Their product pages have {pages['ndcg']:.4f} and a lead of {pages['lead']:.4f}, "
            f"with the commonest item on {pages['commonest_share']:.0%} of them"
        )
    log.info(f"{line}.")
