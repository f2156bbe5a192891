"""Giving a pipeline its signals and its reranker: learnt on the held-out rows, or carried over from the served one."""

import logging
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from sparkcf.backends.resume import remembered_phase
from sparkcf.core.holdout import Holdout
from sparkcf.core.rank_by import RankBy
from sparkcf.core.task import EVENTS
from sparkcf.dataset.dataset import Dataset
from sparkcf.models.lineage import WarmStart
from sparkcf.models.statistics.spectrum import Spectrum
from sparkcf.models.statistics.trends import Trend, Trends, fit_trends
from sparkcf.ranking.features.columns import MODEL
from sparkcf.ranking.pipeline import Pipeline
from sparkcf.ranking.queries import Weighting
from sparkcf.ranking.rankers.trending import fit_peers
from sparkcf.ranking.reranking.reranker import Reranker
from sparkcf.ranking.signals import SIGNALS, fit_signals
from sparkcf.ranking.signals.attributes import TEXT
from sparkcf.ranking.signals.neighbours import NEIGHBOURS
from sparkcf.ranking.signals.regression import REGRESSION
from sparkcf.ranking.signals.signal import Signal
from sparkcf.ranking.signals.signal_set import Signals, degrees_of
from sparkcf.ranking.signals.svd import SVD
from sparkcf.ranking.training.choice import RankerFindings, best_order, choose, findings_of, per_user, report
from sparkcf.ranking.training.holdout_model import HoldoutFit, is_negligible
from sparkcf.ranking.training.validation import Trial, judge_shard
from sparkcf.ranking.training.warm_start import Carried

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Learning:
    pipeline: Pipeline  # the model and its exposure
    dataset: Dataset
    fit_past: Callable[[], HoldoutFit | None]
    spectrum: Spectrum

    def afresh(self) -> tuple[Pipeline, RankerFindings]:
        log.info("Learning the ranker on the held-out rows")
        dataset, past, trends = self.dataset, self.fit_past(), self._trends
        holdout, summary = dataset.holdout, dataset.summary
        declared = [TEXT] * bool(dataset.item_encoding.is_word.any())
        without_evidence = RankBy.RETRIEVAL if summary["events"] or declared else RankBy.EXPOSURE

        def learn_reranker() -> tuple[RankerFindings, Reranker | None, dict[str, Any], dict[str, Signal]]:
            blocks, warm_starts, final = [], dict[str, Any](), {}
            if past and holdout.rule != "none":
                personal, warm_starts = fit_signals(dataset, SIGNALS, holdout, past.counts, {})
                log.debug(f"Fitted the ranker's signals without the held-out rows: {', '.join(personal)}")
                signals = self._signals(personal, personal, past.spectrum, trends.past, uses_model=True)
                trial = Trial.of(dataset, past, trends, RankBy.EXPOSURE, signals)
                blocks = dataset.with_states(past.states).shards.aggregate(judge_shard, trial)
                if is_negligible(dataset, past.counts):
                    final = {name: signal for name, signal in personal.items() if name != SVD}  # it needs more rounds
                del personal, signals, trial
            return *choose(blocks, without_evidence, holdout.seed, dataset.active_users, declared), warm_starts, final

        findings, reranker, warm_starts, final = remembered_phase("reranker", learn_reranker)
        report(findings)
        serves, signals = RankBy(findings["serves"]), None
        if serves in (RankBy.RERANKER, RankBy.RETRIEVAL):
            unproven = findings["dropped"] if reranker else {REGRESSION, TEXT} - set(declared)
            names = [name for name in SIGNALS if name not in unproven and (not final or name in (*final, SVD))]
            signals = self._served_signals(names, MODEL not in findings["dropped"], warm_starts, final)
        return self._pipeline(serves, signals, reranker), findings

    def continued(self, warm: WarmStart | None) -> tuple[Pipeline, RankerFindings] | None:
        """With the served reranker. None if there is none that fits today's data, or it no longer leads."""
        if not (carried := Carried.of(warm, self.dataset, self._weighting)):
            return None
        names, fitted = list(carried.signals.personal), carried.fitted(self.dataset.head)
        # On ratings the gate goes by the predictions, and judging lists would take a second fit of the model.
        findings = self._judged(carried, fitted) if self.dataset.task is EVENTS else carried.findings
        if not findings:
            return None
        starts = {SVD: fitted[SVD]} if SVD in fitted else {}
        signals = self._served_signals(names, carried.signals.uses_model, starts, {})
        if list(signals.personal) != names:
            return None
        log.info("Keeping the served version's reranker")
        report(findings)
        return self._pipeline(RankBy.RERANKER, signals, carried.pipeline.reranker), findings

    def _judged(self, carried: Carried, fitted: dict[str, Signal]) -> RankerFindings | None:
        """With the served links, on the rows that came since. If those are too few, the links are counted anew."""
        dataset, past, names = self.dataset, self.fit_past(), list(carried.signals.personal)
        if not past:
            return None
        if holdout := carried.unseen_part(dataset):
            dataset = replace(dataset, holdout=holdout)
        else:
            fitted = {}
        trends = self._trends if dataset.holdout == self.dataset.holdout else fit_trends(dataset)
        others = [name for name in SIGNALS if name in (*names, NEIGHBOURS) and name not in fitted]
        personal = fitted | fit_signals(dataset, others, dataset.holdout, past.counts, {})[0]
        if not personal.keys() >= set(names):
            return None
        signals = self._signals(personal, names, past.spectrum, trends.past, carried.signals.uses_model)
        trial = Trial.of(dataset, past, trends, RankBy.RERANKER, signals, carried.pipeline.reranker)
        ndcg = per_user(dataset.shards.aggregate(judge_shard, trial))
        if not ndcg or best_order(ndcg) is not RankBy.RERANKER:
            return None
        return {
            **findings_of(RankBy.RERANKER, ndcg),
            "gains": carried.findings["gains"],
            "dropped": carried.findings["dropped"],
        }

    def _served_signals(
        self, names: Collection[str], uses_model: bool, warm_starts: dict[str, Any], final: dict[str, Signal]
    ) -> Signals:
        """On every row, unless they are `final` already."""
        dataset, wanted = self.dataset, [name for name in SIGNALS if name in (*names, NEIGHBOURS) and name not in final]
        nothing = Holdout(seed=dataset.holdout.seed)
        fitted = final | fit_signals(dataset, wanted, nothing, dataset.totals.seen_counts, warm_starts)[0]
        return self._signals(fitted, names, self.spectrum, self._trends.served, uses_model)

    def _signals(
        self, fitted: dict[str, Signal], names: Collection[str], spectrum: Spectrum, trend: Trend, uses_model: bool
    ) -> Signals:
        """Those that are judged and those that are served are both made here. `fitted` must have the neighbours."""
        personal = {name: fitted[name] for name in names if name in fitted}
        degrees = degrees_of(fitted, spectrum, len(self.dataset.items))
        return Signals(self._weighting, personal, trend, self.dataset.follows_time, uses_model, degrees)

    def _pipeline(self, serves: RankBy, signals: Signals | None, reranker: Reranker | None) -> Pipeline:
        scorer, exposure, trending = (
            self.pipeline.scorer,
            self.pipeline.exposure,
            fit_peers(self.dataset, self._trends.served),
        )
        return Pipeline(scorer, exposure, serves, signals, reranker, trending, RankBy.TRENDING)

    @cached_property
    def _trends(self) -> Trends:
        return fit_trends(self.dataset)

    @cached_property
    def _weighting(self) -> Weighting:
        dataset, repeats = self.dataset, self.dataset.settings.repeats
        has_repeats = dataset.task is EVENTS and dataset.summary["repeats"] > 0
        if repeats and dataset.task is EVENTS and not has_repeats:
            log.warning(
                "repeats is true, but no user has an item twice in these rows, so lists will seldom repeat one."
            )
        return Weighting.of(dataset.clock, dataset.goal, has_repeats, repeats)
