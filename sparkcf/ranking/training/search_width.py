"""How far down the popular items retrieval must look. Where lists are concentrated, the rest is most of its cost."""

from dataclasses import replace

import numpy as np

from sparkcf.core.rank_by import RankBy
from sparkcf.core.users import Users, UserShard, stacked
from sparkcf.core.vocabulary import hash_ids
from sparkcf.dataset.dataset import Dataset
from sparkcf.ranking.pipeline import Pipeline
from sparkcf.ranking.request import Lists, Request

_SAMPLED_USERS = 600  # enough to show how far down the popular items the lists reach
_LISTED_SHARE = 0.995  # of the sample's top 10, which the pool must hold twice over
_KEPT_SHARE = 0.96  # of that top 10, which a pool must keep if links lead beyond it


def with_narrower_search(pipeline: Pipeline, dataset: Dataset) -> Pipeline:
    """Returns the pipeline with a pool of only the items that lists need, if that at least halves the search.

    If even those are too many, it tries a narrow pool beside the items that each history links to.
    """
    signals = pipeline.signals
    half_width = min(pipeline.searched_items, len(dataset.items)) / 2
    if not signals or dataset.budgets.fewest_searched_items > half_width:
        return pipeline

    users = stacked(dataset.shards.aggregate(_sample, _SAMPLED_USERS // dataset.shards.count + 1))
    request = Request(10, RankBy.RELEVANCE, dataset.goal.good_from or 0.5, include_seen=dataset.settings.repeats)
    users = pipeline.scorer.with_states(users)
    lists = pipeline.top_items(users, request)
    places_by_popularity = np.argsort(np.argsort(-signals.pool_priority, kind="stable"))
    needed = int(2 * np.quantile(places_by_popularity[lists.items], _LISTED_SHARE))
    width = max(needed, dataset.budgets.fewest_searched_items)
    if width <= half_width:
        return replace(pipeline, signals=replace(signals, pool_size=width))

    for width in (int(half_width / 2), int(half_width)):
        if width >= dataset.budgets.fewest_searched_items:
            narrower = replace(pipeline, signals=replace(signals, pool_size=width, links_leave_pool=True))
            if _share_kept(lists, narrower.top_items(users, request), len(dataset.items)) >= _KEPT_SHARE:
                return narrower
    return pipeline


def _share_kept(lists: Lists, others: Lists, item_count: int) -> float:
    pairs, other_pairs = (each.rows.astype(np.int64) * item_count + each.items for each in (lists, others))
    return float(np.isin(pairs, other_pairs).mean())


def _sample(shard: UserShard, count: int) -> list[Users]:
    rows = np.flatnonzero(shard.users.history.counts)
    chosen = rows[np.argsort(hash_ids(shard.users.ids[rows]))[:count]]
    return [shard.users[np.sort(chosen)]]
