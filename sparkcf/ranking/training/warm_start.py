"""What a warm start takes from the served version's ranker."""

from dataclasses import dataclass, replace

from sparkcf.core.holdout import Holdout
from sparkcf.core.task import EVENTS
from sparkcf.dataset.dataset import Dataset
from sparkcf.models.lineage import WarmStart
from sparkcf.ranking.pipeline import Pipeline
from sparkcf.ranking.queries import Weighting
from sparkcf.ranking.reranking.reranker import Reranker
from sparkcf.ranking.signals.signal import Signal
from sparkcf.ranking.training.choice import RankerFindings


@dataclass(frozen=True)
class PipelineStart(WarmStart):
    """A warm start with the served pipeline, which is stored beside the model's warm start and not in it."""

    pipeline: Pipeline | None = None
    findings: RankerFindings | None = None


@dataclass(frozen=True)
class PreviousRanker:
    """The served version's reranker, and what it was served with."""

    reranker: Reranker
    findings: RankerFindings
    signal_names: list[str]
    uses_model: bool
    counted_signals: dict[str, Signal]  # those that it counted from its rows, renumbered for today's catalogue
    latest: float | None  # the time of the last row that it has seen

    @classmethod
    def of(cls, warm: WarmStart | None, dataset: Dataset, weighting: Weighting) -> "PreviousRanker | None":
        """Returns None unless a reranker is served, and today's features would mean to it what they did."""
        if not isinstance(warm, PipelineStart) or not warm.pipeline or not warm.findings:
            return None
        reranker = warm.pipeline.reranker
        signals = warm.pipeline.signals
        if not reranker or not signals:
            return None
        lacks_ages = signals.follows_time and signals.trend.ages is None
        lacks_repeats = signals.weighting.own and signals.trend.repeats is None
        if not reranker.input_ranges or lacks_ages or lacks_repeats:  # an earlier release had other features
            return None
        goal = warm.pipeline.scorer.goal
        before = signals.weighting, signals.follows_time, goal.chosen, goal.good_from
        today = weighting, dataset.follows_time, dataset.goal.chosen, dataset.goal.good_from
        if before != today or signals.shop_features.features != dataset.features:
            return None
        if signals.shop_features.dropped:  # only a new fit can find that one has begun to matter
            return None

        old_numbers = warm.pipeline.scorer.catalogue.numbers(dataset.items.ids)
        renumbered = {name: signal.renumbered(old_numbers, dataset.head) for name, signal in signals.personal.items()}
        counted = {name: signal for name, signal in renumbered.items() if signal}
        latest = warm.lineage.latest if warm.lineage else None
        return cls(reranker, warm.findings, list(signals.personal), signals.uses_model, counted, latest)

    def unseen_holdout(self, dataset: Dataset) -> Holdout | None:
        """Returns the part of today's holdout that came after the served version's rows, if that is most of it.

        On ratings there is none, since learning from it would take a second fit of the model.
        """
        holdout = dataset.holdout
        if dataset.task is not EVENTS or holdout.rule != "period" or self.latest is None:
            return None
        middle = (holdout.since + dataset.clock.now) / 2
        if self.latest > middle:
            return None
        return replace(holdout, since=max(holdout.since, self.latest))
