"""From a dataset to a pipeline: the model, and then its ranker."""

import logging
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from sparkcf.backends.resume import remembered_phase
from sparkcf.core.arrays import Floats
from sparkcf.core.holdout import Holdout
from sparkcf.core.metrics import NDCG
from sparkcf.core.rank_by import RankBy
from sparkcf.core.setting_groups import Settings
from sparkcf.core.task import EVENTS, RATINGS
from sparkcf.dataset.dataset import Dataset
from sparkcf.models.drift import with_drift
from sparkcf.models.fitting import fit_model, scorer_of
from sparkcf.models.kind_weights import learn_kind_weights
from sparkcf.models.lineage import WarmStart
from sparkcf.models.memory import require_memory
from sparkcf.models.predictor import Fit
from sparkcf.models.registry import entry
from sparkcf.models.spectrum import Spectrum
from sparkcf.models.statistics import Statistics, fit_statistics
from sparkcf.models.trends import EVER, Trends, fit_trends
from sparkcf.ranking.alternatives import Alternatives, Content
from sparkcf.ranking.baskets.fitting import BasketFindings, fit_baskets
from sparkcf.ranking.choice import RankerFindings, choose, findings_of, per_user, report, served_figures
from sparkcf.ranking.exposure import ExposureRanker
from sparkcf.ranking.features import MODEL
from sparkcf.ranking.holdout_fit import HoldoutFit, holdout_fit
from sparkcf.ranking.judging import Trial, judge_shard
from sparkcf.ranking.pipeline import Pipeline
from sparkcf.ranking.queries import Weighting
from sparkcf.ranking.request import Request
from sparkcf.ranking.reranker import Reranker
from sparkcf.ranking.rules import Rules
from sparkcf.ranking.signal_set import Signals, degrees_of
from sparkcf.ranking.signals import SIGNALS, fit_signals
from sparkcf.ranking.signals.attributes import TEXT
from sparkcf.ranking.signals.neighbours import NEIGHBOURS
from sparkcf.ranking.signals.regression import REGRESSION
from sparkcf.ranking.trending import TrendingRanker, fit_peers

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
    good_from = dataset.task.good_from(dataset.scale, settings.lists.good_rating)  # refused now, not after the training
    by_lists, rank_by = dataset.task.metric is NDCG, entry(name).rank_by
    dataset = replace(dataset, goal=replace(dataset.goal, good_from=None if by_lists else good_from))
    require_memory(name, dataset, settings)
    log.info(f"Training {name}")
    statistics = statistics or remembered_phase("statistics", partial(fit_statistics, dataset, settings.ranker))
    dataset = replace(dataset, goal=learn_kind_weights(dataset, statistics.spectrum))
    fit, findings = remembered_phase("model", partial(fit_model, name, dataset, statistics, settings.model, warm)), None
    if entry(name).drifts and dataset.task is RATINGS and dataset.clock.dated:
        fit = with_drift(dataset, fit, settings.model)
    pipeline = Pipeline(scorer_of(dataset, fit, statistics), _exposure(dataset, statistics.served_spectrum(dataset)))
    content, baskets, of_baskets = Content.of(dataset), None, None
    if rank_by is RankBy.RELEVANCE and settings.ranker.ranker == "learnt":
        log.info("Learning the ranker on the held-out rows")
        past = remembered_phase("holdout", partial(holdout_fit, name, dataset, settings, fit, statistics))
        pipeline, findings = _learn(pipeline, dataset, past, statistics.served_spectrum(dataset))
        baskets, of_baskets = remembered_phase("baskets", partial(fit_baskets, dataset, pipeline.scorer, content))
    elif by_lists or rank_by is RankBy.TRENDING:
        trends, order = fit_trends(dataset), pipeline.serves if rank_by is RankBy.RELEVANCE else rank_by
        pipeline = replace(pipeline, trending=TrendingRanker.of(trends.served))
        if by_lists and (past := holdout_fit(name, dataset, settings, fit, statistics)):
            blocks = dataset.shards.aggregate(judge_shard, _trial(dataset, past, trends, order, None))
            findings = findings_of(order, per_user(blocks))
    figures = served_figures(findings) if by_lists else (fit.validation, statistics.baseline)
    pipeline = replace(pipeline, baskets=baskets, alternatives=Alternatives(content))
    return PipelineFit(pipeline, fit, *figures, findings, of_baskets)


def _learn(
    pipeline: Pipeline, dataset: Dataset, past: HoldoutFit | None, spectrum: Spectrum
) -> tuple[Pipeline, RankerFindings]:
    holdout, summary, trends, repeats = dataset.holdout, dataset.summary, fit_trends(dataset), dataset.settings.repeats
    has_repeats = dataset.task is EVENTS and summary["repeats"] > 0
    if repeats and dataset.task is EVENTS and not has_repeats:
        log.warning("repeats is true, but no user has an item twice in these rows, so lists will seldom repeat one.")
    weighting = Weighting.of(dataset.clock, dataset.goal, has_repeats, repeats)
    follows_time = dataset.follows_time
    declared = [TEXT] * bool(dataset.item_encoding.is_word.any())
    without_evidence = RankBy.RETRIEVAL if summary["events"] or declared else RankBy.EXPOSURE

    def learn_reranker() -> tuple[RankerFindings, Reranker | None, dict[str, Any]]:
        blocks, warm_starts = [], dict[str, Any]()
        if past and holdout.rule != "none":
            personal, warm_starts = fit_signals(dataset, SIGNALS, holdout, past.counts, {})
            log.debug(f"Fitted the ranker's signals without the held-out rows: {', '.join(personal)}")
            degrees = degrees_of(personal, past.spectrum, len(dataset.items))
            signals = Signals(weighting, personal, trends.past, follows_time, True, degrees)
            trial = _trial(dataset, past, trends, RankBy.EXPOSURE, signals)
            blocks = dataset.with_states(past.states).shards.aggregate(judge_shard, trial)
            del personal, signals, trial
        return *choose(blocks, without_evidence, holdout.seed, summary["raters"], declared), warm_starts

    findings, reranker, warm_starts = remembered_phase("reranker", learn_reranker)
    report(findings)
    serves, signals = RankBy(findings["serves"]), None
    if serves in (RankBy.RERANKER, RankBy.RETRIEVAL):
        unproven = findings["dropped"] if reranker else {REGRESSION, TEXT} - set(declared)
        names = [name for name in SIGNALS if name not in unproven or name == NEIGHBOURS]
        personal = fit_signals(dataset, names, Holdout(seed=holdout.seed), dataset.totals.seen_counts, warm_starts)[0]
        degrees = degrees_of(personal, spectrum, len(dataset.items))
        personal = {name: signal for name, signal in personal.items() if name not in unproven}
        signals = Signals(weighting, personal, trends.served, follows_time, MODEL not in findings["dropped"], degrees)
    trending = fit_peers(dataset, trends.served)
    return Pipeline(pipeline.scorer, pipeline.exposure, serves, signals, reranker, trending, RankBy.TRENDING), findings


def _trial(dataset: Dataset, past: HoldoutFit, trends: Trends, order: RankBy, signals: Signals | None) -> Trial:
    holdout, repeats, good_from = dataset.holdout, dataset.settings.repeats, dataset.goal.good_from
    scorer = replace(past.scorer, clock=holdout.clock_before(dataset.clock))
    exposure, trending = _exposure(dataset, past.spectrum, past.counts), TrendingRanker.of(trends.past)
    # An item that only the held-out rows name is in the catalogue because of them, and would be a sure hit.
    known = (trends.past.seen[EVER] > 0) | scorer.item_described | (signals.has_words if signals else False)
    request = Request(10, order, 0.5 if good_from is None else good_from, include_seen=repeats)
    orders = tuple(dict.fromkeys([order, RankBy.TRENDING, *[RankBy.BUY_AGAIN] * (dataset.task is EVENTS and repeats)]))
    pipeline = Pipeline(scorer, exposure, signals=signals, trending=trending)
    return Trial(pipeline, holdout, request, Rules(np.asarray(known)), orders, dataset.shards.count)


def _exposure(dataset: Dataset, spectrum: Spectrum, counts: Floats | None = None) -> ExposureRanker:
    labels, raters, head = dataset.items.labels, dataset.summary["raters"], dataset.head
    exposure = ExposureRanker.of(spectrum, labels[:head], raters)
    counts = dataset.totals.seen_counts if counts is None else counts
    return exposure.with_tail(labels[head:], np.maximum(counts[head:], 0.5) / raters) if dataset.has_tail else exposure
