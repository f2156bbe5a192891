"""What a warm start takes from the served version's ranker."""

from dataclasses import dataclass, replace

from sparkcf.core.arrays import Ints
from sparkcf.core.holdout import Holdout
from sparkcf.dataset.dataset import Dataset
from sparkcf.models.lineage import WarmStart
from sparkcf.ranking.pipeline import Pipeline
from sparkcf.ranking.queries import Weighting
from sparkcf.ranking.signals.signal import Signal
from sparkcf.ranking.signals.signal_set import Signals
from sparkcf.ranking.training.choice import RankerFindings


@dataclass(frozen=True)
class PipelineStart(WarmStart):
    """With the served pipeline, which is stored beside the warm start and not in it."""

    pipeline: Pipeline | None = None
    findings: RankerFindings | None = None


@dataclass(frozen=True)
class Carried:
    pipeline: Pipeline
    signals: Signals
    findings: RankerFindings
    numbers: Ints  # of today's items in its catalogue
    latest: float | None  # the time of the last row that it has seen

    @classmethod
    def of(cls, warm: WarmStart | None, dataset: Dataset, weighting: Weighting) -> "Carried | None":
        """None unless a reranker is served, and today's features would mean to it what they did."""
        if not (isinstance(warm, PipelineStart) and (old := warm.pipeline) and old.reranker and warm.findings):
            return None
        if not old.reranker.input_ranges:  # it was stored by a release that had other features
            return None
        signals, goal = old.signals, old.scorer.goal
        today = weighting, dataset.follows_time, dataset.goal.chosen, dataset.goal.good_from
        if not signals or (signals.weighting, signals.follows_time, goal.chosen, goal.good_from) != today:
            return None
        numbers = old.scorer.catalogue.numbers(dataset.items.ids)
        return cls(old, signals, warm.findings, numbers, warm.lineage.latest if warm.lineage else None)

    def unseen_part(self, dataset: Dataset) -> Holdout | None:
        """Of today's holdout, what came after the served version's rows, if that is most of it."""
        holdout = dataset.holdout
        if holdout.rule != "period" or self.latest is None or self.latest > (holdout.since + dataset.clock.now) / 2:
            return None
        return replace(holdout, since=max(holdout.since, self.latest))

    def fitted(self, head: int) -> dict[str, Signal]:
        """The signals that it counted from its rows, for today's catalogue."""
        renumbered = {name: each.renumbered(self.numbers, head) for name, each in self.signals.personal.items()}
        return {name: signal for name, signal in renumbered.items() if signal}
