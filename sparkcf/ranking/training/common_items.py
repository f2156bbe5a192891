"""How far down the popular items the first stage must look. With many users, the rest would be most of its cost."""

from dataclasses import replace

import numpy as np

from sparkcf.core.limits import MANY_USERS
from sparkcf.core.rank_by import RankBy
from sparkcf.core.users import Users, UserShard, stacked
from sparkcf.core.vocabulary import hash_ids
from sparkcf.dataset.dataset import Dataset
from sparkcf.ranking.pipeline import Pipeline
from sparkcf.ranking.request import Request
from sparkcf.ranking.retrieval.search import Search

_SAMPLED_USERS, _LISTED_SHARE, _MARGIN, _FEWEST_ITEMS = 600, 0.995, 2, 2000


def with_common_items(pipeline: Pipeline, dataset: Dataset) -> Pipeline:
    """Twice as many as hold nearly all of a sample's top 10, if that leaves out at least half of what is searched."""
    signals = pipeline.signals
    searched = len(Search(signals.popularity, exact=False).pool) if signals else 0
    if not signals or dataset.active_users < MANY_USERS or searched < 2 * _FEWEST_ITEMS:
        return pipeline
    users = stacked(dataset.shards.aggregate(_sample, _SAMPLED_USERS // dataset.shards.count + 1))
    request = Request(10, RankBy.RELEVANCE, dataset.goal.good_from or 0.5, include_seen=dataset.settings.repeats)
    listed = pipeline.top_items(pipeline.scorer.with_states(users), request).items
    places = np.argsort(np.argsort(-signals.popularity, kind="stable"))
    needed = max(int(_MARGIN * np.quantile(places[listed], _LISTED_SHARE)), _FEWEST_ITEMS)
    return replace(pipeline, signals=replace(signals, common_items=needed)) if needed <= searched / 2 else pipeline


def _sample(shard: UserShard, count: int) -> list[Users]:
    rows = np.flatnonzero(shard.users.history.counts)
    return [shard.users[np.sort(rows[np.argsort(hash_ids(shard.users.ids[rows]))[:count]])]]
