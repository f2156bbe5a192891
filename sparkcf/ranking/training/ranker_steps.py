"""Giving a pipeline its signals and its reranker.

1. Fit the signals without the held-out rows.
2. Retrieve candidates for the held-out users, and learn a reranker from which of those they went on to choose.
3. Choose the order to serve: the reranker, or a simpler one that beats it.
4. Fit the signals that were kept again, on every row.

If most of the held-out rows came after the previous version, a warm start takes that version's signals for step 1.
Otherwise it validates that version's reranker in place of step 2, and keeps it while it leads.
"""

import logging
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from sparkcf.backends.resume import remembered_phase
from sparkcf.core.holdout import Holdout
from sparkcf.core.rank_by import RankBy
from sparkcf.core.task import EVENTS
from sparkcf.dataset.dataset import Dataset
from sparkcf.models.lineage import WarmStart
from sparkcf.models.statistics.spectrum import Spectrum
from sparkcf.models.statistics.trends import Trend, Trends, fit_trends
from sparkcf.ranking.queries import Weighting
from sparkcf.ranking.rankers.trending import TrendingRanker
from sparkcf.ranking.reranking.reranker import Reranker
from sparkcf.ranking.shop_features.columns import ShopFeatures
from sparkcf.ranking.shop_features.serving import report_features
from sparkcf.ranking.signals import SIGNALS, fit_signals
from sparkcf.ranking.signals.attributes import TEXT
from sparkcf.ranking.signals.neighbours import NEIGHBOURS, TRANSITIONS
from sparkcf.ranking.signals.regression import REGRESSION
from sparkcf.ranking.signals.signal import Signal
from sparkcf.ranking.signals.signal_set import MODEL, Signals, degrees_of
from sparkcf.ranking.signals.svd import SVD
from sparkcf.ranking.training.choice import (
    RankerFindings,
    best_order,
    findings_of,
    fit_and_choose,
    ndcg_per_user,
    report,
)
from sparkcf.ranking.training.holdout_model import ModelBeforeHoldout
from sparkcf.ranking.training.list_validation import (
    ValidatedUsers,
    gather_examples,
    measure_orders,
    periods_of,
    pipeline_before_holdout,
)
from sparkcf.ranking.training.peers import fit_trending_among_peers
from sparkcf.ranking.training.warm_start import PreviousRanker

log = logging.getLogger(__name__)


class LearntRanker(NamedTuple):
    signals: Signals | None  # None if the order that is served needs none
    reranker: Reranker | None
    trending: TrendingRanker
    findings: RankerFindings


class _Choice(NamedTuple):
    """The result of the first three steps."""

    findings: RankerFindings
    reranker: Reranker | None
    offered: list[str]  # the signals that the reranker could choose among
    starts: dict[str, Signal]  # signals for the last step to start from
    final: dict[str, Signal]  # signals that the last step need not fit again


@dataclass(frozen=True)
class RankerTraining:
    dataset: Dataset
    spectrum: Spectrum  # of every row
    before_holdout: Callable[[], ModelBeforeHoldout | None]  # called only if needed, since it may take a fit

    def run(self, warm: WarmStart | None) -> LearntRanker:
        previous = PreviousRanker.of(warm, self.dataset, self._weighting)
        learnt = None
        if previous:
            unseen = previous.unseen_holdout(self.dataset)
            learnt = self._learn_again(previous, unseen) if unseen else self._keep_previous(previous)
        return learnt or self._with_every_row(self._choose(None))

    def _learn_again(self, previous: PreviousRanker, unseen: Holdout) -> LearntRanker | None:
        """Returns a reranker of the previous signals that is learnt on tonight's rows, or None if it will not do.

        A log whose holdout is new every night moves so fast that the previous reranker is out of date.
        """
        tonight = replace(self, dataset=replace(self.dataset, holdout=unseen))
        choice = tonight._choose(previous)
        if not choice.reranker:
            return None
        learnt = tonight._with_every_row(choice)
        # Tonight's rows may not give every one of those signals, as when the catalogue has lost its tail.
        return learnt if learnt.signals and list(learnt.signals.personal) == choice.offered else None

    def _choose(self, previous: PreviousRanker | None) -> _Choice:
        log.debug("Learning the ranker on the held-out rows")
        model = self.before_holdout()
        trends = self._trends
        return remembered_phase("reranker", lambda: self._fit_on_past(model, trends, previous))

    def _with_every_row(self, choice: _Choice) -> LearntRanker:
        report(choice.findings)
        if choice.reranker:
            report_features(self.dataset.features, choice.findings)

        signals = None
        if choice.findings["serves"] in (RankBy.RERANKER, RankBy.RETRIEVAL):
            uses_model = MODEL not in choice.findings["dropped"]
            signals = self._fit_on_every_row(self._names_to_serve(choice), uses_model, choice.starts, choice.final)
        trending = fit_trending_among_peers(self.dataset, self._trends.served)
        return LearntRanker(signals, choice.reranker, trending, choice.findings)

    def _fit_on_past(
        self, model: ModelBeforeHoldout | None, trends: Trends, previous: PreviousRanker | None
    ) -> _Choice:
        """Runs the first three steps. With `previous`, the signals are just those that it has."""
        dataset = self.dataset
        blocks: list[ValidatedUsers] = []
        starts: dict[str, Signal] = {}
        final: dict[str, Signal] = {}
        offered: list[str] = []
        if model and dataset.holdout.rule != "none":
            names = previous.signal_names if previous else list(SIGNALS)
            fitted = self._fit_missing(names, previous.counted_signals if previous else {}, model)
            log.debug(f"Fitted the ranker's signals without the held-out rows: {', '.join(fitted)}")
            offered = [name for name in names if name in fitted]
            for period, trend in periods_of(dataset.with_states(model.states), trends):
                signals = self._signal_set(fitted, offered, model.spectrum, trend, not previous or previous.uses_model)
                pipeline = pipeline_before_holdout(period, model, trend, signals)
                blocks += gather_examples(period, pipeline, trend, len(trends.by_period))

            # The SVD always goes on from where it is, since it needs more rounds.
            starts = {name: signal for name, signal in fitted.items() if name == SVD}
            if model.lacks_little(dataset):
                final = {name: signal for name, signal in fitted.items() if name != SVD}
            del fitted, signals, pipeline  # the links are large, and the reranker's fit needs the memory

        has_more_than_ratings = bool(dataset.summary["events"] or self._declared_signals)
        if_too_few_users = RankBy.RETRIEVAL if has_more_than_ratings else RankBy.EXPOSURE
        least_gain = dataset.budgets.least_signal_gain
        always_kept = self._declared_signals + ([] if dataset.budgets.drops_links else [NEIGHBOURS, TRANSITIONS])
        if previous:  # a signal that a warm night dropped could not come back
            always_kept += [*previous.signal_names, MODEL]
        findings, reranker = fit_and_choose(blocks, if_too_few_users, dataset.holdout.seed, least_gain, always_kept)
        if previous:
            findings["gains"] = previous.findings["gains"] | findings["gains"]
            findings["dropped"] += previous.findings["dropped"]
        return _Choice(findings, reranker, offered, starts, final)

    def _fit_missing(self, names: list[str], fitted: dict[str, Signal], model: ModelBeforeHoldout) -> dict[str, Signal]:
        """Returns `fitted`, and the other named signals as they would be without the held-out rows."""
        missing = {*names, NEIGHBOURS} - fitted.keys()
        return fitted | fit_signals(self.dataset, missing, self.dataset.holdout, model.counts, earlier={})

    def _names_to_serve(self, choice: _Choice) -> list[str]:
        if choice.reranker:
            return [name for name in choice.offered if name not in choice.findings["dropped"]]
        # With no evidence, the two signals that often add nothing are left out.
        return [name for name in SIGNALS if name not in (REGRESSION, TEXT) or name in self._declared_signals]

    def _keep_previous(self, previous: PreviousRanker) -> LearntRanker | None:
        """Returns the previous reranker with today's signals, or None if it no longer fits them or no longer leads."""
        # On ratings the gate goes by the predictions, and validating lists would take a second fit of the model.
        findings = self._validate_previous(previous) if self.dataset.task is EVENTS else previous.findings
        if not findings:
            return None
        signals = self._fit_on_every_row(previous.signal_names, previous.uses_model, previous.counted_signals, final={})
        if list(signals.personal) != previous.signal_names:
            return None
        log.info("Keeping the served version's reranker")
        report(findings)
        trending = fit_trending_among_peers(self.dataset, self._trends.served)
        return LearntRanker(signals, previous.reranker, trending, findings)

    def _validate_previous(self, previous: PreviousRanker) -> RankerFindings | None:
        """Returns the previous reranker's findings on today's held-out rows, or None if it does not lead there."""
        model = self.before_holdout()
        if not model:
            return None
        dataset = self.dataset
        fitted = self._fit_missing(previous.signal_names, {}, model)
        if any(name not in fitted for name in previous.signal_names):
            return None

        blocks: list[ValidatedUsers] = []
        for period, trend in periods_of(dataset, self._trends):
            signals = self._signal_set(fitted, previous.signal_names, model.spectrum, trend, previous.uses_model)
            pipeline = pipeline_before_holdout(period, model, trend, signals, previous.reranker)
            blocks += measure_orders(period, pipeline, trend, [RankBy.RERANKER, RankBy.EXPOSURE])
        ndcg = ndcg_per_user(blocks)
        if not ndcg or best_order(ndcg) is not RankBy.RERANKER:
            return None
        findings = findings_of(RankBy.RERANKER, ndcg)
        findings["gains"] = previous.findings["gains"]
        findings["dropped"] = previous.findings["dropped"]
        return findings

    def _fit_on_every_row(
        self, names: list[str], uses_model: bool, starts: Mapping[str, Signal], final: dict[str, Signal]
    ) -> Signals:
        dataset = self.dataset
        missing = {*names, NEIGHBOURS} - final.keys()
        no_holdout = Holdout(seed=dataset.holdout.seed)
        fitted = final | fit_signals(dataset, missing, no_holdout, dataset.totals.seen_counts, starts)
        return self._signal_set(fitted, names, self.spectrum, self._trends.served, uses_model)

    def _signal_set(
        self, fitted: dict[str, Signal], names: Collection[str], spectrum: Spectrum, trend: Trend, uses_model: bool
    ) -> Signals:
        """Returns the named signals as a set. It makes both those that are validated and those that are served.

        `fitted` must have the neighbours even if they are not named, since the items' degrees come from them.
        """
        personal = {name: fitted[name] for name in names if name in fitted}
        degrees = degrees_of(fitted[NEIGHBOURS], spectrum, len(self.dataset.items))
        signals = Signals(self._weighting, personal, trend, self.dataset.follows_time, uses_model, degrees)
        return replace(signals, shop_features=ShopFeatures(self.dataset.features))

    @property
    def _declared_signals(self) -> list[str]:
        """Returns the signals that are never dropped: the text, if the user declared a column as such."""
        return [TEXT] if self.dataset.item_encoding.is_word.any() else []

    @cached_property
    def _trends(self) -> Trends:
        return fit_trends(self.dataset)

    @cached_property
    def _weighting(self) -> Weighting:
        dataset = self.dataset
        wants_repeats = dataset.settings.repeats
        has_repeats = dataset.task is EVENTS and dataset.summary["repeats"] > 0
        if wants_repeats and dataset.task is EVENTS and not has_repeats:
            log.warning(
                "repeats is true, but no user has an item twice in these rows, so lists will seldom repeat one."
            )
        return Weighting.of(dataset.clock, dataset.goal, has_repeats, wants_repeats)
