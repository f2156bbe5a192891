"""Making lists from users' pasts, and measuring them against what those users did next.

The same pass gathers the examples that the reranker learns from.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeAlias, TypeVar

import numpy as np

from sparkcf.core.arrays import Bools, Floats, Ints, Sparse
from sparkcf.core.holdout import Holdout, to_find
from sparkcf.core.interactions import Interactions
from sparkcf.core.metrics import ndcg_of_hits
from sparkcf.core.numerics.batches import chunks
from sparkcf.core.rank_by import RankBy
from sparkcf.core.task import EVENTS
from sparkcf.core.users import Users, UserShard
from sparkcf.core.vocabulary import Vocabulary, hash_ids
from sparkcf.dataset.dataset import Dataset
from sparkcf.dataset.shop_features.cuts import shards_at_cut
from sparkcf.models.statistics.trends import EVER, Trend, Trends
from sparkcf.ranking.features.matrix import ColumnSources, Features, packed
from sparkcf.ranking.pipeline import Pipeline
from sparkcf.ranking.rankers.exposure import exposure_of
from sparkcf.ranking.rankers.trending import TrendingRanker
from sparkcf.ranking.request import Lists, Request
from sparkcf.ranking.reranking.reranker import Reranker
from sparkcf.ranking.reranking.two_stage import TwoStageRanker
from sparkcf.ranking.retrieval.retriever import Retrieved
from sparkcf.ranking.rules.rules import Rules
from sparkcf.ranking.signals.signal_set import Signals
from sparkcf.ranking.training.examples import Examples
from sparkcf.ranking.training.holdout_model import ModelBeforeHoldout

# The driver gets this many users with a hit among their candidates, found among at most so many users.
# So its memory and the reranker's time do not grow with the data.
_EXAMPLES = 5000
_MOST_USERS_FOR_EXAMPLES = 12_000
_MOST_USERS_TO_MEASURE = 4000  # when no examples are needed
_USERS_PER_BLOCK = 256
_TOP_K = 10


@dataclass(frozen=True)
class ListValidation:
    """What a shard needs to measure lists on its held-out rows."""

    pipeline: Pipeline  # fitted without the held-out rows, which only the weights of the kinds of event have seen
    holdout: Holdout
    request: Request
    rules: Rules
    orders: list[RankBy]  # to measure
    shards: int
    examples: int = 0  # to gather, in all the shards


class ValidatedUsers(NamedTuple):
    """The results of one block of held-out users."""

    ndcg: dict[RankBy, Floats]  # by order, per user
    relevant: Ints  # per user, how many items there were to find
    has_hit: Bools  # per user, whether one of those is among the candidates
    examples: tuple[Features, Bools, Ints] | None = None  # the fields of `Examples`, for the users who have a hit
    sources: ColumnSources | None = None


def periods_of(dataset: Dataset, trends: Trends) -> list[tuple[Dataset, Trend]]:
    """Returns the dataset with each of its holdout's periods as the holdout, and the trend at that period's start.

    Histories and trends are as they stood then. The model and the other signals have seen none of the periods.
    """
    datasets = [replace(dataset, holdout=period) for period in dataset.holdout.periods]
    return list(zip(datasets, trends.by_period))


def pipeline_before_holdout(
    dataset: Dataset,
    model: ModelBeforeHoldout,
    trend: Trend,
    signals: Signals | None = None,
    reranker: Reranker | None = None,
) -> Pipeline:
    """Returns the pipeline as it would have been served when the held-out rows were still to come."""
    return Pipeline(
        replace(model.scorer, clock=dataset.holdout.clock_before(dataset.clock)),
        exposure_of(dataset, model.spectrum, model.counts),
        signals=signals,
        reranker=reranker,
        trending=TrendingRanker.of(trend),
        searched_items=dataset.budgets.searched_items,
    )


def measure_orders(dataset: Dataset, pipeline: Pipeline, trend: Trend, orders: list[RankBy]) -> list[ValidatedUsers]:
    """Returns the nDCG of these orders and of the baselines, for a sample of the held-out users."""
    return shards_at_cut(dataset, dataset.holdout).aggregate(_measure, _validation(dataset, pipeline, trend, orders))


def gather_examples(dataset: Dataset, pipeline: Pipeline, trend: Trend, periods: int) -> list[ValidatedUsers]:
    """Returns examples for a reranker of the pipeline's signals, and the nDCG of the orders that it must beat.

    The holdout is one of so many `periods`, which share the examples.
    """
    validation = _validation(dataset, pipeline, trend, [RankBy.EXPOSURE])
    validation = replace(validation, examples=_EXAMPLES // periods)
    blocks = shards_at_cut(dataset, validation.holdout).aggregate(_measure_and_gather_examples, validation)
    return [blocks[key] for key in sorted(blocks)]


def _validation(dataset: Dataset, pipeline: Pipeline, trend: Trend, orders: list[RankBy]) -> ListValidation:
    repeats = dataset.settings.repeats
    baselines = [RankBy.TRENDING]
    if dataset.task is EVENTS and repeats:
        baselines.append(RankBy.BUY_AGAIN)
    orders = orders + [order for order in baselines if order not in orders]

    good_from = 0.5 if dataset.goal.good_from is None else dataset.goal.good_from
    compiled_from = 0 if dataset.compiles else math.inf
    request = Request(_TOP_K, orders[0], good_from, include_seen=repeats, compiled_from=compiled_from)
    # An item that only the held-out rows name is in the catalogue because of them, and would be a sure hit.
    was_known = (trend.seen[EVER] > 0) | pipeline.is_described
    return ListValidation(pipeline, dataset.holdout, request, Rules(was_known), orders, dataset.shards.count)


def ndcg_of_lists(lists: Lists, wanted: Sparse) -> Floats:
    """Returns each query's nDCG@10, where `wanted` is (queries, items)."""
    top = lists.take(lists.ranks <= _TOP_K)
    hits = np.zeros((wanted.shape[0], _TOP_K), bool)
    if len(top.rows):
        hits[top.rows, top.ranks - 1] = np.asarray(wanted[top.rows, top.items]).ravel() > 0
    return ndcg_of_hits(hits, wanted.getnnz(1))


def _measure(shard: UserShard, validation: ListValidation) -> list[ValidatedUsers]:
    users, wanted = _pasts_and_futures(shard.users, validation, _MOST_USERS_TO_MEASURE)
    results = []
    for part in chunks(len(users), _USERS_PER_BLOCK):
        block = validation.pipeline.scorer.with_states(users[part])
        ndcg = _ndcg_by_order(block, wanted[part], validation)
        results.append(ValidatedUsers(ndcg, wanted[part].getnnz(1), np.zeros(len(block), bool)))
    return results


def _measure_and_gather_examples(shard: UserShard, validation: ListValidation) -> dict[tuple[int, int], ValidatedUsers]:
    """Returns blocks by shard and number. Arrays in dicts and tuples travel apart, so no JVM holds them as one."""
    pipeline = validation.pipeline
    ranker = pipeline.ranker(RankBy.RETRIEVAL)  # which keeps its retriever for the task's next shard
    assert isinstance(ranker, TwoStageRanker)
    retriever = ranker.retriever(pipeline.scorer, validation.request, for_reranker=True)
    users, wanted = _pasts_and_futures(shard.users, validation, _MOST_USERS_FOR_EXAMPLES)
    still_needed = validation.examples // validation.shards + 1

    results: dict[tuple[int, int], ValidatedUsers] = {}
    for part in chunks(len(users), min(still_needed, _USERS_PER_BLOCK)):
        block = pipeline.scorer.with_states(users[part])
        of_block = _ndcg_by_order(block, wanted[part], validation)
        for retrieved in retriever.blocks(block, validation.request.include_seen):
            future = wanted[part][retrieved.part]
            ndcg = {order: figures[retrieved.part] for order, figures in of_block.items()}
            ndcg[RankBy.RETRIEVAL] = ndcg_of_lists(retrieved.lists, future)

            features, sources = ranker.features(pipeline.scorer, retrieved)
            features = features._replace(filled=_may_be_listed(retrieved, validation.rules))
            hits = retrieved.candidates.hits(future) & features.filled
            has_hit = np.count_nonzero(hits, 1) > 0
            examples = Examples(packed(features), hits, retrieved.candidates.items)[np.flatnonzero(has_hit)]
            arrays = examples.features, examples.hits, examples.items
            results[shard.index, len(results)] = ValidatedUsers(ndcg, future.getnnz(1), has_hit, arrays, sources)
            still_needed -= len(examples)
        if still_needed <= 0:
            break
    return results


def _may_be_listed(retrieved: Retrieved, rules: Rules) -> Bools:
    """Returns which slots hold an item that a list could show. A disliked one is retrieved, but never listed."""
    candidates = retrieved.candidates
    rules = rules.for_users(retrieved.queries.users, include_seen=True)
    return candidates.filled & rules.admits(*candidates.pairs()).reshape(candidates.items.shape)


def _ndcg_by_order(users: Users, wanted: Sparse, validation: ListValidation) -> dict[RankBy, Floats]:
    ndcg = {}
    for order in validation.orders:
        lists = validation.pipeline.top_items(users, replace(validation.request, rank_by=order), validation.rules)
        ndcg[order] = ndcg_of_lists(lists, wanted)
    return ndcg


def _pasts_and_futures(users: Users, validation: ListValidation, most_users: int) -> tuple[Users, Sparse]:
    """Returns this shard's part of a sample of users, without their held-out rows, and their items to find."""
    scorer = validation.pipeline.scorer
    holdout = validation.holdout
    history = users.history
    user_hashes = hash_ids(users.ids)
    is_held_out = holdout.rows(history, user_hashes, scorer.catalogue.hashes)
    is_judged = scorer.goal.reached(history) & holdout.is_in_period(history)
    wanted = to_find(history, is_held_out, is_judged, holdout.repeats)

    rows = np.flatnonzero(wanted.getnnz(1))
    rows = rows[np.argsort(holdout.draws(user_hashes[rows]), kind="stable")]
    rows = rows[: most_users // validation.shards + 1]
    return scorer.task.with_history(users[rows], history.kept(~is_held_out)[rows]), wanted[rows]


R = TypeVar("R")
# Its arguments are a block of users without their held-out rows, their whole histories, and their items to find.
_BlockMeasure: TypeAlias = Callable[[Users, Interactions, Sparse, ListValidation], R]


def on_held_out_users(
    measure: _BlockMeasure[R], dataset: Dataset, pipeline: Pipeline, trend: Trend, order: RankBy
) -> list[R]:
    """Returns the measure of each block of the held-out users that `measure_orders` samples."""
    validation = _validation(dataset, pipeline, trend, [order])
    return shards_at_cut(dataset, dataset.holdout).aggregate(_measure_blocks, measure, validation)


def _measure_blocks(shard: UserShard, measure: _BlockMeasure[R], validation: ListValidation) -> list[R]:
    pasts, wanted = _pasts_and_futures(shard.users, validation, _MOST_USERS_TO_MEASURE)
    whole = shard.users.history[Vocabulary(shard.users.ids).numbers(pasts.ids)]
    scorer = validation.pipeline.scorer
    parts = chunks(len(pasts), _USERS_PER_BLOCK)
    return [measure(scorer.with_states(pasts[part]), whole[part], wanted[part], validation) for part in parts]
