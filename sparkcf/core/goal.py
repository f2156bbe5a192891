"""The kinds of event, and which rows lists should lead to."""

from dataclasses import dataclass, field

import numpy as np

from sparkcf.core.arrays import Bools, Floats, Ints, Strings
from sparkcf.core.interactions import NO_KIND, Interactions
from sparkcf.core.kinds import kind_name
from sparkcf.core.stored import stored


def goal_names(goal: str | None) -> list[str]:
    """Returns the kinds that the setting names. An empty list means any kind."""
    names = [kind_name(name) for name in (goal or "").split(",")]
    return [] if names == ["any"] else list(filter(None, names))


@stored("goal", "kinds counts chosen usual_amount good_from confidence weights")
@dataclass(frozen=True)
class Goal:
    kinds: list[str] = field(default_factory=list)  # numbered in this order
    counts: list[int] = field(default_factory=list)
    chosen: list[str] = field(default_factory=list)  # none: any event, or a good rating
    usual_amount: float | None = None
    good_from: float | None = None  # None: there are no ratings
    confidence: float = 1.0
    weights: list[float] = field(default_factory=list)  # of the kinds; a typical event's is 1

    def numbers(self, names: Strings) -> Ints:
        known = {name: number for number, name in enumerate(self.kinds)}
        return np.array([known.get(name, NO_KIND) for name in names], np.uint8)

    def reached(self, history: Interactions) -> Bools:
        """Says whether each entry reaches the goal."""
        if not self.chosen:
            return np.isnan(history.ratings) | (history.ratings > (self.good_from or 0))
        if history.kinds is None:
            return np.zeros(len(history.items), bool)
        return np.isin(history.kinds, self.numbers(np.array(self.chosen)))

    def kind_weights(self, history: Interactions) -> Floats:
        """Returns the weight of each entry's kind."""
        if history.kinds is None:
            return np.ones(len(history.items), np.float32)
        weights = np.ones(NO_KIND + 1, np.float32)
        weights[: len(self.weights)] = self.weights
        return weights[history.kinds]

    def strengths(self, history: Interactions) -> Floats:
        """Returns how much each event says, by its kind and its amount. A rating gets 0."""
        strengths = np.isnan(history.ratings) * np.float32(self.confidence) * self.kind_weights(history)
        if history.amounts is not None and self.usual_amount:
            strengths *= np.sqrt(np.nan_to_num(history.amounts / np.float32(self.usual_amount), nan=1))
        return strengths


ANY_GOAL = Goal()
