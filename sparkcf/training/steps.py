"""From a dataset to a pipeline: the model, and then its ranker."""

import logging
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from sparkcf.backends.resume import remembered_phase
from sparkcf.core.metrics import NDCG
from sparkcf.core.numerics.compiled import compiling
from sparkcf.core.rank_by import RankBy
from sparkcf.core.setting_groups import Settings
from sparkcf.core.task import RATINGS
from sparkcf.dataset.dataset import Dataset
from sparkcf.dataset.timeline import FEWEST_USERS
from sparkcf.models.drift import with_drift
from sparkcf.models.fitting import continuable, fit_model, scorer_of
from sparkcf.models.lineage import WarmStart
from sparkcf.models.memory import require_memory
from sparkcf.models.predictor import Fit
from sparkcf.models.registry import entry
from sparkcf.models.statistics.fitting import Statistics, fit_statistics
from sparkcf.models.statistics.kind_weights import learn_kind_weights
from sparkcf.models.statistics.trends import fit_trends
from sparkcf.ranking.alternatives import Alternatives, Content
from sparkcf.ranking.baskets.fitting import BasketFindings, fit_baskets
from sparkcf.ranking.pipeline import Pipeline
from sparkcf.ranking.rankers.trending import TrendingRanker
from sparkcf.ranking.training.choice import RankerFindings, findings_of, per_user, served_figures
from sparkcf.ranking.training.common_items import with_common_items
from sparkcf.ranking.training.holdout_model import exposure_of
from sparkcf.ranking.training.steps import Learning
from sparkcf.ranking.training.validation import Trial, judge_shard
from sparkcf.training.models import fit_past_first, holdout_fit

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class PipelineFit:
    pipeline: Pipeline
    fit: Fit[WarmStart]  # the model's
    validation: float | None  # by the task's metric: of the predictions for ratings, and of the lists for events
    baseline: float | None  # the task's baseline on the same rows
    ranker: RankerFindings | None
    baskets: BasketFindings | None


def fit_pipeline(
    name: str,
    dataset: Dataset,
    settings: Settings[Any],
    warm: WarmStart | None = None,
    statistics: Statistics | None = None,
) -> PipelineFit:
    with compiling(dataset.compiles):
        return _fitted(name, dataset, settings, warm, statistics)


def _fitted(
    name: str, dataset: Dataset, settings: Settings[Any], warm: WarmStart | None, statistics: Statistics | None
) -> PipelineFit:
    good_from = dataset.task.good_from(dataset.scale, settings.lists.good_rating)  # refused now, not after the training
    by_lists, rank_by = dataset.task.metric is NDCG, entry(name).rank_by
    dataset = replace(dataset, goal=replace(dataset.goal, good_from=None if by_lists else good_from))
    require_memory(name, dataset, settings)
    log.info(f"Training {name}")
    if dataset.compiles:
        dataset.shards.backend.warn_of_plain_loops()
    learns_ranker = rank_by is RankBy.RELEVANCE and settings.ranker.ranker == "learnt"
    warm, findings, first = continuable(warm, dataset, settings.model), None, None
    if learns_ranker and dataset.is_large and not (by_lists or warm) and dataset.holdout.users >= FEWEST_USERS:
        first = remembered_phase("past first", partial(fit_past_first, name, dataset, settings))
    of_data = partial(fit_statistics, dataset, settings.ranker, warm.directions if warm else None)
    statistics = first.statistics if first else statistics or remembered_phase("statistics", of_data)
    dataset = replace(dataset, goal=learn_kind_weights(dataset, statistics.spectrum))
    of_model = partial(fit_model, name, dataset, statistics, settings.model, warm)
    fit = first.fit if first else remembered_phase("model", of_model)
    if entry(name).drifts and dataset.task is RATINGS and dataset.clock.dated:
        fit = with_drift(dataset, fit, settings.model)
    pipeline = Pipeline(scorer_of(dataset, fit, statistics), exposure_of(dataset, statistics.served_spectrum(dataset)))
    content, baskets, of_baskets = Content.of(dataset), None, None
    if learns_ranker:
        of_past = partial(remembered_phase, "holdout", partial(holdout_fit, name, dataset, settings, fit, statistics))
        fit_past = (lambda: first.past) if first else of_past
        learning = Learning(pipeline, dataset, fit_past, statistics.served_spectrum(dataset))
        pipeline, findings = learning.continued(warm if fit.resumed else None) or learning.afresh()
        pipeline = with_common_items(pipeline, dataset.with_states(fit.states))
        baskets, of_baskets = remembered_phase("baskets", partial(fit_baskets, dataset, pipeline.scorer, content))
    elif by_lists or rank_by is RankBy.TRENDING:
        trends, order = fit_trends(dataset), pipeline.serves if rank_by is RankBy.RELEVANCE else rank_by
        pipeline = replace(pipeline, trending=TrendingRanker.of(trends.served))
        if by_lists and (past := holdout_fit(name, dataset, settings, fit, statistics)):
            blocks = dataset.shards.aggregate(judge_shard, Trial.of(dataset, past, trends, order))
            findings = findings_of(order, per_user(blocks))
    figures = served_figures(findings) if by_lists else (fit.validation, statistics.baseline)
    pipeline = replace(pipeline, baskets=baskets, alternatives=Alternatives.of(dataset, content))
    return PipelineFit(pipeline, fit, *figures, findings, of_baskets)
