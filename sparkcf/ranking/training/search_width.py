"""How far down the popular items retrieval must look. Where lists are concentrated, the rest is most of its cost."""

from dataclasses import replace

import numpy as np

from sparkcf.core.rank_by import RankBy
from sparkcf.core.users import Users, UserShard, stacked
from sparkcf.core.vocabulary import hash_ids
from sparkcf.dataset.dataset import Dataset
from sparkcf.ranking.pipeline import Pipeline
from sparkcf.ranking.request import Request

_SAMPLED_USERS = 600  # enough to show how far down the popular items the lists reach
_LISTED_SHARE = 0.995  # of the sample's top 10, which the pool must hold twice over


def with_narrower_search(pipeline: Pipeline, dataset: Dataset) -> Pipeline:
    """Returns the pipeline with a pool of only the items that lists need, if that at least halves the search."""
    signals = pipeline.signals
    half_width = min(pipeline.searched_items, len(dataset.items)) / 2
    if not signals or dataset.budgets.fewest_searched_items > half_width:
        return pipeline

    users = stacked(dataset.shards.aggregate(_sample, _SAMPLED_USERS // dataset.shards.count + 1))
    request = Request(10, RankBy.RELEVANCE, dataset.goal.good_from or 0.5, include_seen=dataset.settings.repeats)
    listed = pipeline.top_items(pipeline.scorer.with_states(users), request).items
    places_by_popularity = np.argsort(np.argsort(-signals.pool_priority, kind="stable"))
    needed = int(2 * np.quantile(places_by_popularity[listed], _LISTED_SHARE))
    width = max(needed, dataset.budgets.fewest_searched_items)
    if width > half_width:
        return pipeline
    return replace(pipeline, signals=replace(signals, pool_size=width))


def _sample(shard: UserShard, count: int) -> list[Users]:
    rows = np.flatnonzero(shard.users.history.counts)
    chosen = rows[np.argsort(hash_ids(shard.users.ids[rows]))[:count]]
    return [shard.users[np.sort(chosen)]]
