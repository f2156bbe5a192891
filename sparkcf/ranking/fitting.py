"""From a dataset to a recommender: the model, and then its ranker."""

import logging
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sparkcf.core.arrays import Floats
from sparkcf.core.holdout import Holdout
from sparkcf.core.setting_groups import Settings
from sparkcf.core.task import EVENTS
from sparkcf.dataset.dataset import Dataset
from sparkcf.dataset.timeline import FEWEST_USERS
from sparkcf.models.fitting import fit_model
from sparkcf.models.kind_weights import learn_kind_weights
from sparkcf.models.lineage import WarmStart
from sparkcf.models.memory import require_memory
from sparkcf.models.predictor import Fit
from sparkcf.models.registry import entry
from sparkcf.models.spectrum import Spectrum
from sparkcf.models.statistics import AnyStatistics, EventStatistics, fit_statistics, served_spectrum
from sparkcf.models.trends import EVER, Trends, fit_trends
from sparkcf.ranking.choice import BASELINES, RankerFindings, choose, findings_of, per_user, report, served_figures
from sparkcf.ranking.drafts import Draft, event_draft, rating_draft
from sparkcf.ranking.exposure import ExposureRanker
from sparkcf.ranking.histories import Weighing
from sparkcf.ranking.judging import Trial, judge_shard
from sparkcf.ranking.learnt import FIXED_WEIGHTS, MIX, Learnt
from sparkcf.ranking.recommender import Recommender
from sparkcf.ranking.request import Request
from sparkcf.ranking.shortlist import EXPOSURE, MODEL, Signals
from sparkcf.ranking.signal_fitting import fit_signals, possible_signals
from sparkcf.ranking.signals import TEXT
from sparkcf.ranking.trending import TrendingRanker, fit_peers

log = logging.getLogger(__name__)

_LEARNING = "Learning the ranker on the held-out rows"


@dataclass(frozen=True)
class Trained:
    recommender: Recommender
    fit: Fit[Any]
    validation: float | None  # by the task's metric: of the predictions for ratings, and of the lists for events
    baseline: float | None  # the task's baseline on the same rows
    ranker: RankerFindings | None
    warm: WarmStart | None


def fit_recommender(
    name: str,
    dataset: Dataset,
    settings: Settings[Any],
    warm: WarmStart | None = None,
    statistics: AnyStatistics | None = None,
) -> Trained:
    good_from = dataset.task.good_from(dataset.scale, settings.lists.good_rating)  # refused now, not after the training
    dataset = replace(dataset, goal=replace(dataset.goal, good_from=None if dataset.task is EVENTS else good_from))
    require_memory(name, dataset, settings)
    log.info(f"Training {name}")
    statistics = statistics or fit_statistics(dataset, settings.ranker)
    dataset = replace(dataset, goal=learn_kind_weights(dataset, statistics.spectrum))
    fitted, rank_by = fit_model(name, dataset, statistics, settings.model, warm), entry(name).rank_by
    learns, findings = rank_by == "relevance" and settings.ranker.ranker == "learnt", None
    if isinstance(statistics, EventStatistics):
        recommender = Recommender(fitted.scorer, _exposure(dataset, statistics.served_spectrum))
        trends, draft = statistics.trends, event_draft(dataset, fitted, statistics)
        if learns:
            log.info(_LEARNING)
            recommender, findings = _learn(recommender, dataset, draft, trends)
        else:
            findings = _judge(name if rank_by != "relevance" else EXPOSURE, rank_by, dataset, draft, trends)
            recommender = replace(recommender, trending=TrendingRanker.of(trends.served))
        return Trained(recommender, fitted.fit, *served_figures(findings), findings, fitted.warm)
    recommender = Recommender(fitted.scorer, _exposure(dataset, served_spectrum(dataset, statistics.spectrum)))
    if learns:
        log.info(_LEARNING)
        rated = rating_draft(name, dataset, settings) if dataset.holdout.users >= FEWEST_USERS else None
        recommender, findings = _learn(recommender, dataset, rated, fit_trends(dataset))
    elif rank_by == "trend":
        recommender = replace(recommender, trending=TrendingRanker.of(fit_trends(dataset).served))
    return Trained(recommender, fitted.fit, fitted.fit.validation, statistics.biases.validation, findings, fitted.warm)


def _learn(
    recommender: Recommender, dataset: Dataset, draft: Draft | None, trends: Trends
) -> tuple[Recommender, RankerFindings]:
    holdout, names, summary = dataset.holdout, possible_signals(dataset), dataset.summary
    has_repeats = dataset.task is EVENTS and summary["repeats"] > 0
    if dataset.settings.repeats and dataset.task is EVENTS and not has_repeats:
        log.warning("repeats is true, but no user meets an item twice in these rows, so lists will seldom repeat one.")
    weighing = Weighing.of(dataset.clock, dataset.goal, has_repeats, dataset.settings.repeats)
    follows_time, blocks, niche = dataset.clock.dated and holdout.rule in ("period", "none"), [], None
    if draft and holdout.rule != "none":
        log.debug(f"Building the ranker's signals without the held-out rows: {', '.join(names)}")
        personal, niche = fit_signals(dataset, names, holdout, draft.counts)
        trial = _trial(dataset, draft, trends, "relevance", Signals(weighing, personal, trends.past, follows_time))
        blocks = dataset.with_states(draft.states).shards.aggregate(judge_shard, trial)
        del personal, trial
    declared = [TEXT] * bool(dataset.item_encoding.is_word.any())
    without_evidence = FIXED_WEIGHTS if summary["events"] or declared else EXPOSURE
    findings, mix = choose(blocks, without_evidence, holdout.seed, summary["raters"], declared)
    report(findings)
    signals = None
    if findings["serves"] in (MIX, FIXED_WEIGHTS):
        unproven = findings["dropped"] if mix else {"regression", TEXT} - set(declared)
        names = [name for name in names if name not in unproven]
        personal = fit_signals(dataset, names, Holdout(seed=holdout.seed), dataset.totals.seen_counts, niche)[0]
        signals = Signals(weighing, personal, trends.served, follows_time, MODEL not in findings["dropped"])
    learnt = Learnt(findings["serves"], signals, mix)
    return replace(recommender, trending=fit_peers(dataset, trends.served), learnt=learnt), findings


def _judge(shown: str, rank_by: str, dataset: Dataset, draft: Draft, trends: Trends) -> RankerFindings:
    blocks = dataset.shards.aggregate(judge_shard, _trial(dataset, draft, trends, rank_by, None))
    return findings_of(shown, per_user(blocks, {rank_by: shown, **BASELINES}))


def _trial(dataset: Dataset, draft: Draft, trends: Trends, rank_by: str, signals: Signals | None) -> Trial:
    holdout = dataset.holdout
    scorer = replace(draft.scorer, clock=holdout.clock_before(dataset.clock))
    recommender = Recommender(scorer, _exposure(dataset, draft.spectrum, draft.counts), TrendingRanker.of(trends.past))
    # An item that only the held-out rows name is in the catalogue because of them, and would be a sure hit.
    known = (trends.past.met[EVER] > 0) | scorer.item_described | (signals.has_words if signals else False)
    request = Request(
        10,
        rank_by,
        0.5 if dataset.goal.good_from is None else dataset.goal.good_from,
        0.0,
        dataset.settings.repeats,
        np.asarray(known),
    )
    rankings = rank_by, "trend", *["repeats"] * (dataset.task is EVENTS and dataset.settings.repeats)
    return Trial(recommender, signals, holdout, request, tuple(dict.fromkeys(rankings)), dataset.shards.count)


def _exposure(dataset: Dataset, spectrum: Spectrum, counts: Floats | None = None) -> ExposureRanker:
    labels, raters, head = dataset.items.labels, dataset.summary["raters"], dataset.head
    exposure = ExposureRanker.of(spectrum, labels[:head], raters)
    counts = dataset.totals.seen_counts if counts is None else counts
    return exposure.with_tail(labels[head:], np.maximum(counts[head:], 0.5) / raters) if dataset.has_tail else exposure
