"""Lists made from users' pasts, against what they did next."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from sparkcf.core.arrays import Bools, Floats, Ints, Sparse
from sparkcf.core.holdout import Holdout, to_find
from sparkcf.core.metrics import ndcg_of_hits
from sparkcf.core.numerics.batches import chunks
from sparkcf.core.rank_by import RankBy
from sparkcf.core.task import EVENTS
from sparkcf.core.users import Users, UserShard
from sparkcf.core.vocabulary import hash_ids
from sparkcf.dataset.dataset import Dataset
from sparkcf.models.statistics.trends import EVER, Trends
from sparkcf.ranking.features.columns import Features, Owners
from sparkcf.ranking.pipeline import Pipeline
from sparkcf.ranking.rankers.trending import TrendingRanker
from sparkcf.ranking.request import Lists, Request
from sparkcf.ranking.reranking.reranker import Reranker, packed
from sparkcf.ranking.reranking.two_stage import TwoStageRanker
from sparkcf.ranking.retrieval.retriever import Retrieved, Retriever
from sparkcf.ranking.rules.rules import Rules
from sparkcf.ranking.signals.signal_set import Signals
from sparkcf.ranking.training.holdout_model import HoldoutFit, exposure_of
from sparkcf.ranking.training.reranker_fitting import Examples

# The sample that the driver sees: this many users with a hit among their candidates, among at most so many.
_EXAMPLES, _MOST_USERS = 5000, 12_000
_USERS_ONLY_JUDGED = 4000


@dataclass(frozen=True)
class Trial:
    pipeline: Pipeline  # it has seen no held-out row
    holdout: Holdout
    request: Request
    rules: Rules
    orders: tuple[RankBy, ...]  # to measure
    shards: int

    @classmethod
    def of(
        cls,
        dataset: Dataset,
        past: HoldoutFit,
        trends: Trends,
        order: RankBy,
        signals: Signals | None = None,
        reranker: Reranker | None = None,
    ) -> "Trial":
        holdout, repeats, good_from = dataset.holdout, dataset.settings.repeats, dataset.goal.good_from
        scorer = replace(past.scorer, clock=holdout.clock_before(dataset.clock))
        exposure, trending = exposure_of(dataset, past.spectrum, past.counts), TrendingRanker.of(trends.past)
        # An item that only the held-out rows name is in the catalogue because of them, and would be a sure hit.
        known = (trends.past.seen[EVER] > 0) | scorer.item_described | (signals.has_words if signals else False)
        good_from = 0.5 if good_from is None else good_from
        request = Request(10, order, good_from, include_seen=repeats, compiled_from=0 if dataset.compiles else np.inf)
        simple = [RankBy.TRENDING, *[RankBy.BUY_AGAIN] * (dataset.task is EVENTS and repeats)]
        orders = tuple(dict.fromkeys([order, *[RankBy.EXPOSURE] * bool(reranker), *simple]))
        pipeline = Pipeline(scorer, exposure, signals=signals, reranker=reranker, trending=trending)
        return cls(pipeline, holdout, request, Rules(np.asarray(known)), orders, dataset.shards.count)

    @property
    def learns(self) -> bool:
        """Whether it gathers examples for a reranker."""
        return bool(self.pipeline.signals and not self.pipeline.reranker)


class Judgement(NamedTuple):
    """A block of users."""

    ndcg: dict[RankBy, Floats]  # per user
    relevant: Ints
    has_hit: Bools
    examples: Examples | None = None  # of those who have one
    owners: Owners | None = None


def judge_shard(shard: UserShard, trial: Trial) -> list[Judgement]:
    (users, wanted), pipeline, request, rules = _pasts(shard.users, trial), trial.pipeline, trial.request, trial.rules
    blocks, room = [], _EXAMPLES // trial.shards + 1
    ranker = TwoStageRanker(pipeline.signals, pipeline.exposure, None) if pipeline.signals and trial.learns else None
    retriever = ranker and Retriever(ranker.signals, ranker.exposure, pipeline.scorer, request, for_reranker=True)
    for part in chunks(len(users), min(room, 256)):
        some, theirs = pipeline.scorer.with_states(users[part]), wanted[part]
        lists = {order: pipeline.top_items(some, replace(request, rank_by=order), rules) for order in trial.orders}
        ndcg = {order: ndcg_of_lists(each, theirs) for order, each in lists.items()}
        if not (ranker and retriever):
            blocks.append(Judgement(ndcg, theirs.getnnz(1), np.zeros(len(some), bool)))
            continue
        for block in retriever.blocks(some):
            blocks.append(_with_examples(block, *ranker.features(pipeline.scorer, block), theirs[block.part], ndcg))
            room -= int(blocks[-1].has_hit.sum())
        if room <= 0:
            break
    return blocks


def _pasts(users: Users, trial: Trial) -> tuple[Users, Sparse]:
    """Of the users with something to find, in the order of their draws."""
    scorer, holdout, history, hashes = trial.pipeline.scorer, trial.holdout, users.history, hash_ids(users.ids)
    held = holdout.rows(history, hashes, scorer.catalogue.hashes)
    wanted = to_find(history, held, scorer.goal.reached(history), holdout.repeats)
    rows, most = np.flatnonzero(wanted.getnnz(1)), _MOST_USERS if trial.learns else _USERS_ONLY_JUDGED
    rows = rows[np.argsort(holdout.draws(hashes[rows]), kind="stable")][: most // trial.shards + 1]
    return scorer.task.with_history(users[rows], history.kept(~held)[rows]), wanted[rows]


def _with_examples(
    block: Retrieved, features: Features, owners: Owners, wanted: Sparse, ndcg: dict[RankBy, Floats]
) -> Judgement:
    hits = (wanted[np.arange(len(block.users))[:, None], block.candidates.items].toarray() > 0) & features.filled
    figures = {order: each[block.part] for order, each in ndcg.items()}
    figures[RankBy.RETRIEVAL] = ndcg_of_lists(block.lists, wanted)
    examples = Examples(packed(features), hits)[np.flatnonzero(hits.any(1))]
    return Judgement(figures, wanted.getnnz(1), hits.any(1), examples, owners)


def ndcg_of_lists(lists: Lists, wanted: Sparse) -> Floats:
    hits, top = np.zeros((wanted.shape[0], 10), bool), lists.ranks <= 10
    if top.any():
        hits[lists.rows[top], lists.ranks[top] - 1] = np.asarray(wanted[lists.rows[top], lists.items[top]]).ravel() > 0
    return ndcg_of_hits(hits, wanted.getnnz(1))
