"""A training, as a list of its steps."""

import logging
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from sparkcf.backends.resume import remembered_phase
from sparkcf.core.numerics.compiled import compiling
from sparkcf.core.rank_by import RankBy
from sparkcf.core.setting_groups import Settings
from sparkcf.core.task import EVENTS, RATINGS
from sparkcf.dataset.dataset import Dataset
from sparkcf.models.drift import with_drift
from sparkcf.models.fitting import continuable, scorer_of
from sparkcf.models.lineage import WarmStart
from sparkcf.models.memory import require_memory
from sparkcf.models.predictor import Fit
from sparkcf.models.registry import entry
from sparkcf.models.statistics.fitting import Statistics
from sparkcf.models.statistics.trends import fit_trends
from sparkcf.ranking.alternatives.content import Alternatives, Content
from sparkcf.ranking.baskets.fitting import BasketFindings, fit_baskets
from sparkcf.ranking.pipeline import Pipeline
from sparkcf.ranking.rankers.exposure import exposure_of
from sparkcf.ranking.rankers.trending import TrendingRanker
from sparkcf.ranking.shop_features.serving import with_served_features
from sparkcf.ranking.training.choice import RankerFindings, findings_of, ndcg_per_user, served_figures
from sparkcf.ranking.training.list_validation import measure_orders, pipeline_before_holdout
from sparkcf.ranking.training.ranker_steps import RankerTraining
from sparkcf.ranking.training.search_width import with_narrower_search
from sparkcf.ranking.value.training import with_value_order
from sparkcf.training.models import Models, fit_models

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
    """Trains the model called `name`, and then all that turns it into lists."""
    learns_ranker = entry(name).rank_by is RankBy.RELEVANCE and settings.ranker.ranker == "learnt"
    with compiling(dataset.compiles):
        dataset = _with_good_rating(dataset, settings)
        require_memory(name, dataset, settings)
        _announce(name, dataset)
        warm = continuable(warm, dataset, settings.model)

        models = fit_models(name, dataset, settings, warm, statistics, for_ranker=learns_ranker)
        models = _with_drift(name, models, settings)
        pipeline = _pipeline_of(models)

        ranker: RankerFindings | None
        baskets = None
        if learns_ranker:
            pipeline, ranker = _with_learnt_ranker(pipeline, models, warm)
            pipeline, baskets = _with_baskets(pipeline, models.dataset)
        else:
            pipeline, ranker = _with_simple_order(pipeline, models, entry(name).rank_by)
        continued = warm if models.fit.resumed else None
        pipeline = with_value_order(pipeline, entry(name).rank_by, models.dataset, models.before_holdout, continued)

    if dataset.task is EVENTS:
        validation, baseline = served_figures(ranker)
    else:
        validation, baseline = models.fit.validation, models.statistics.baseline
    return PipelineFit(pipeline, models.fit, validation, baseline, ranker, baskets)


def _with_good_rating(dataset: Dataset, settings: Settings[Any]) -> Dataset:
    """Returns a dataset that knows what a good rating is. A wrong setting is refused before the training."""
    good_from = dataset.task.good_from(dataset.scale, settings.lists.good_rating)
    if dataset.task is EVENTS:
        return dataset
    return replace(dataset, goal=replace(dataset.goal, good_from=good_from))


def _announce(name: str, dataset: Dataset) -> None:
    log.info(f"Training {name}")
    if dataset.compiles:
        dataset.shards.backend.warn_of_plain_loops()


def _with_drift(name: str, models: Models, settings: Settings[Any]) -> Models:
    """Returns the models with the served one's drift over time, if it predicts ratings that have dates."""
    dataset = models.dataset
    if entry(name).drifts and dataset.task is RATINGS and dataset.clock.dated:
        return models._replace(fit=with_drift(dataset, models.fit, settings.model))
    return models


def _pipeline_of(models: Models) -> Pipeline:
    """Returns a pipeline that predicts, ranks by exposure and finds alternatives."""
    dataset = models.dataset
    spectrum = models.statistics.served_spectrum(dataset)
    return Pipeline(
        scorer_of(dataset, models.fit, models.statistics),
        exposure_of(dataset, spectrum, dataset.totals.seen_counts),
        alternatives=Alternatives.of(dataset, Content.of(dataset)),
        searched_items=dataset.budgets.searched_items,
    )


def _with_learnt_ranker(pipeline: Pipeline, models: Models, warm: WarmStart | None) -> tuple[Pipeline, RankerFindings]:
    dataset = models.dataset
    training = RankerTraining(dataset, models.statistics.served_spectrum(dataset), models.before_holdout)
    learnt = training.run(warm if models.fit.resumed else None)
    pipeline = replace(
        pipeline,
        serves=RankBy(learnt.findings["serves"]),
        signals=learnt.signals,
        reranker=learnt.reranker,
        trending=learnt.trending,
        fallback=RankBy.TRENDING,
    )
    pipeline = with_served_features(pipeline, dataset, learnt.findings)
    return with_narrower_search(pipeline, dataset.with_states(models.fit.states)), learnt.findings


def _with_baskets(pipeline: Pipeline, dataset: Dataset) -> tuple[Pipeline, BasketFindings | None]:
    fit = partial(fit_baskets, dataset, pipeline.scorer, pipeline.alternatives.content)
    carts, pages, findings = remembered_phase("baskets", fit)
    return replace(pipeline, baskets=carts, pages=pages), findings


def _with_simple_order(pipeline: Pipeline, models: Models, rank_by: RankBy) -> tuple[Pipeline, RankerFindings | None]:
    """Returns a pipeline with no reranker. On events its lists are still measured, since the gate goes by them."""
    dataset = models.dataset
    if dataset.task is RATINGS and rank_by is not RankBy.TRENDING:
        return pipeline, None
    trends = fit_trends(dataset)
    pipeline = replace(pipeline, trending=TrendingRanker.of(trends.served))
    before_holdout = models.before_holdout() if dataset.task is EVENTS else None
    if not before_holdout:
        return pipeline, None

    order = pipeline.serves if rank_by is RankBy.RELEVANCE else rank_by
    before = pipeline_before_holdout(dataset, before_holdout, trends.past)
    return pipeline, findings_of(order, ndcg_per_user(measure_orders(dataset, before, trends.past, [order])))
