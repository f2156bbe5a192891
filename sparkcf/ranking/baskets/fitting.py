"""Learning the order of what is bought together: from part of each of the latest baskets, find the rest."""

import logging
from dataclasses import replace
from typing import NamedTuple, TypedDict

import numpy as np
import pandas as pd

from sparkcf.core.arrays import Floats, Ints
from sparkcf.core.clock import DAY, Clock
from sparkcf.core.interactions import Interactions
from sparkcf.core.metrics import ndcg_of_hits
from sparkcf.core.rank_by import RankBy
from sparkcf.core.task import Task
from sparkcf.core.users import Users, UserShard, stacked
from sparkcf.dataset.dataset import Dataset
from sparkcf.models.scorer import Scorer
from sparkcf.ranking.alternatives import Content
from sparkcf.ranking.baskets.counting import Counted, Piece, Weighted, count_links
from sparkcf.ranking.baskets.grouping import Baskets, basket_kinds, baskets_of
from sparkcf.ranking.baskets.ranker import BasketRanker
from sparkcf.ranking.candidates import Candidates
from sparkcf.ranking.features.columns import Owners
from sparkcf.ranking.queries import Queries
from sparkcf.ranking.reranking.reranker import Reranker
from sparkcf.ranking.top_k import ranks_within
from sparkcf.ranking.training.reranker_fitting import Examples, fit_reranker
from sparkcf.ranking.training.validation import ndcg_of_lists

log = logging.getLogger(__name__)

_HELD_OUT, _HELD_OUT_SHARE, _FEWEST_BASKETS = 700, 0.15, 50
_MOST_ITEMS, _MOST_IN_A_CART = 50, 20  # of a held-out basket
_SLOTS, _STEPS = 100, 250  # fewer than the home page has, since more teach no better


class BasketFindings(TypedDict):
    """The manifest's `baskets`."""

    baskets: int
    of_guests: int
    held_out: int
    ndcg: dict[str, float]  # of the first stage and of the reranker, on queries that it did not learn from


class _Shard(NamedTuple):
    users: Users
    baskets: Baskets
    piece: Piece


class _Census(NamedTuple):
    baskets: int
    of_guests: int
    latest: list[Floats]  # the lateness of those that could be held out
    popularity: Floats


class _HeldOut(NamedTuple):
    baskets: Interactions
    pasts: Users


def fit_baskets(
    dataset: Dataset, scorer: Scorer, content: Content | None
) -> tuple[BasketRanker | None, BasketFindings | None]:
    """None if the log has too few baskets."""
    clock, seed = dataset.clock, dataset.holdout.seed
    if not dataset.summary["events"] or not (clock.ordered or dataset.has_basket_ids):
        return None, None
    with dataset.shards.map(_grouped, basket_kinds(dataset.goal), clock, seed).cached() as shards:
        if (census := shards.aggregate(_census)).baskets < _FEWEST_BASKETS:
            return None, None
        latest = np.sort(np.concatenate([*census.latest, [np.inf]]))
        since = float(latest[-min(_HELD_OUT, int(_HELD_OUT_SHARE * census.baskets), len(latest) - 1) - 1])
        past = Counted(census.popularity, since, float(clock.ages(np.array([since]))[0]) if clock.dated else 0)
        blocks, popularity = shards.aggregate(_held_out, past, clock, scorer.task, 2 * _HELD_OUT // shards.count + 1)
        held = Interactions.stacked([each.baskets for each in blocks]), stacked([each.pasts for each in blocks])
        users, carts, rest = _queries(_HeldOut(*held), seed)
        wanted = np.bincount(np.r_[carts.items, users.history.items], minlength=carts.item_count) > 0
        fits = [
            Counted(_mean_of_1(census.popularity), np.inf, 0),
            past._replace(popularity=_mean_of_1(popularity), wanted=wanted),
        ]
        served, before = count_links(shards.map(_piece_of), fits, dataset.head)
    reranker, ndcg = _learn(before, content, before.histories(users, scorer), carts, rest, seed)
    figures = "; nDCG@10 of the held-out ones: " * bool(ndcg) + ", ".join(
        f"{name} {each:.4f}" for name, each in ndcg.items()
    )
    log.info(f"Baskets: {census.baskets:,} have several items, and {census.of_guests:,} of those are guests'{figures}.")
    findings = BasketFindings(baskets=census.baskets, of_guests=census.of_guests, held_out=len(held[0]), ndcg=ndcg)
    return replace(served, reranker=reranker), findings


def _grouped(shard: UserShard, kinds: Ints | None, clock: Clock, seed: int) -> _Shard:
    """With no dates, the late baskets are a draw among each user's last."""
    baskets, users = baskets_of(shard, kinds), shard.users
    if clock.dated:
        ages, lateness = clock.ages(baskets.times), np.nan_to_num(baskets.times)
    else:
        is_earlier = baskets.times < pd.Series(baskets.times).groupby(baskets.users).transform("max").to_numpy()
        ages = np.zeros(len(baskets), np.float32)
        lateness = np.random.default_rng([seed, shard.index]).random(len(baskets)) - is_earlier
    return _Shard(users, baskets, Piece(shard.index, Weighted(baskets.items, ages), lateness))


def _piece_of(shard: _Shard) -> Piece:
    return shard.piece


def _census(shard: _Shard) -> _Census:
    latest = np.sort(shard.piece.lateness[shard.baskets.items.counts <= _MOST_ITEMS])[-_HELD_OUT:]
    return _Census(len(shard.baskets), int((shard.baskets.users < 0).sum()), [latest], shard.piece.baskets.popularity())


def _held_out(shard: _Shard, past: Counted, clock: Clock, task: Task, most: int) -> tuple[list[_HeldOut], Floats]:
    """A user's past is what last night's model would have known of them."""
    is_held = (
        (shard.piece.lateness >= past.since) & (shard.baskets.items.counts <= _MOST_ITEMS) & bool(len(shard.users))
    )
    baskets = shard.baskets[np.flatnonzero(is_held)[:most]]
    users = shard.users[np.maximum(baskets.users, 0)]
    rows, arrays = users.history.rows, users.history.having(["ratings", "times", "baskets"]).arrays
    is_later = arrays["times"] >= baskets.times[rows] - DAY * clock.dated
    is_past = (
        (baskets.users[rows] >= 0) & ~is_later & ((arrays["baskets"] != baskets.ids[rows]) | (baskets.ids[rows] == 0))
    )
    pasts = task.with_history(users, users.history.kept(is_past))
    return [_HeldOut(baskets.items, pasts)], shard.piece.before(past).popularity()


def _queries(held: _HeldOut, seed: int) -> tuple[Users, Interactions, Interactions]:
    """Three from each basket: one item, some items, and some items with their user."""
    rng, count = np.random.default_rng(seed), len(held.baskets)
    baskets, users = held.baskets[thrice := np.tile(np.arange(count), 3)], held.pasts[thrice]
    sizes = np.where(np.arange(3 * count) < count, 1, rng.integers(1, baskets.counts).clip(1, _MOST_IN_A_CART))
    places = np.zeros(len(baskets.items), int)
    places[np.lexsort((rng.random(len(places)), baskets.rows))] = ranks_within(baskets.rows)
    in_cart, history = places <= sizes[baskets.rows], users.history
    return replace(users, events=history.kept(history.rows >= 2 * count)), baskets.kept(in_cart), baskets.kept(~in_cart)


def _learn(
    ranker: BasketRanker,
    content: Content | None,
    histories: Queries,
    carts: Interactions,
    rest: Interactions,
    seed: int,
) -> tuple[Reranker | None, dict[str, float]]:
    if len(carts) < 3 * _FEWEST_BASKETS:
        return None, {}
    retrieved = ranker.retrieve(carts, histories, _SLOTS)
    candidates, wanted = Candidates.of(retrieved, len(carts), carts.item_count, _SLOTS), rest.pattern()
    hits = (wanted[np.arange(len(carts))[:, None], candidates.items].toarray() > 0) & candidates.filled
    ndcg = {RankBy.RETRIEVAL.value: float(ndcg_of_lists(retrieved, wanted).mean())}
    if len(found := np.flatnonzero(hits.any(1))) < _FEWEST_BASKETS:
        return None, ndcg
    examples = Examples(ranker.features(content, carts, histories, candidates), hits)[found]
    owners = Owners(*(["baskets"] * each.shape[1] for each in examples.features[:2]))
    fit = fit_reranker(examples, owners, seed, wanted=["baskets"], steps=_STEPS)
    order = np.argsort(np.where(examples.features.filled, -fit.logits, np.inf), kind="stable")
    reranked = ndcg_of_hits(np.take_along_axis(examples.hits, order, 1), rest.counts[found]).sum() / len(carts)
    return fit.reranker if reranked > ndcg[RankBy.RETRIEVAL] else None, ndcg | {RankBy.RERANKER.value: float(reranked)}


def _mean_of_1(popularity: Floats) -> Floats:
    """Among the items that are in some basket."""
    return (popularity * max((popularity[0] > 0).sum(), 1) / (popularity.sum(1, keepdims=True) + 1e-30)).astype(
        np.float32
    )
