"""What weights were trained on and with, and whether a few epochs from them can still match a cold start."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sparkcf.core.arrays import Floats
from sparkcf.core.holdout import Holdout
from sparkcf.core.setting_groups import ModelSettings, all_declared
from sparkcf.core.settings import as_plain, declaration, declared
from sparkcf.core.stored import stored
from sparkcf.core.task import EVENTS
from sparkcf.core.vocabulary import Vocabulary
from sparkcf.dataset.dataset import Dataset
from sparkcf.dataset.summary import DataSummary

# The share of the ratings that may come or go between cold starts. It is summed over the nights, as the lag is.
# Past it, a warm start's few epochs fall more than 0.005 behind a cold start's RMSE.
_MOST_DRIFT = 0.12


@stored("lineage", "choices ratings drift sketch holdout latest")
@dataclass(frozen=True)
class Lineage:
    choices: dict[str, Any]  # settings, and which attributes and kernels there were
    ratings: int
    drift: float = 0.0
    sketch: Floats | None = None
    holdout: Holdout | None = None  # of events
    latest: float | None = None  # the time of the last row

    @classmethod
    def recorded(cls, settings: Mapping[str, Any], summary: DataSummary) -> "Lineage":
        """Returns as much of a lineage as a manifest holds."""
        attributes = {
            f"{side}_attributes": sorted(name for name, kind in kinds.items() if kind not in ("skip", "prose"))
            for side, kinds in summary["attribute_kinds"].items()
        }
        return cls({**settings, **attributes}, summary["ratings"])

    @classmethod
    def of(cls, dataset: Dataset, settings: ModelSettings) -> "Lineage":
        kernels = {"user_kernel": dataset.user_kernel_width > 0, "item_kernel": dataset.items.kernel.shape[1] > 0}
        recorded = cls.recorded(as_plain(settings) | kernels, dataset.summary)
        return replace(
            recorded,
            sketch=dataset.totals.sketch,
            holdout=dataset.holdout if dataset.task is EVENTS else None,
            latest=max(dataset.totals.latest, default=None),
        )

    def drift_to(self, new: "Lineage") -> float:
        """Returns the share of the ratings that came or went since the last cold start. A changed rating did both."""
        changed = abs(new.ratings - self.ratings)
        if self.sketch is not None and new.sketch is not None:
            changed = max(changed, np.sum((new.sketch - self.sketch) ** 2))
        return float(self.drift + changed / self.ratings)

    def reason_to_start_cold(self, new: "Lineage", model: type[ModelSettings]) -> str | None:
        """Returns why a training with the `new` lineage cannot go on from these weights, or None if it can."""
        if (self.holdout is None) != (new.holdout is None):
            return "one of the two versions learns from ratings and the other from events"
        if self.holdout and new.holdout and not self.holdout.covers(new.holdout):
            return "the served version's weights have seen events that are held out now"
        if changed := self._changed_choices(new, model):
            return ", ".join(
                f"{name} changed from {_shown(self.choices[name])} to {_shown(new.choices[name])}" for name in changed
            )
        share = self.drift_to(new)
        if share > _MOST_DRIFT:
            return (
                f"the {'events' if new.holdout else 'ratings'} have changed by {share:.1%} since the last cold start, "
                f"and a warm start keeps up with only {_MOST_DRIFT:.0%}"
            )
        return None

    def _changed_choices(self, new: "Lineage", model: type[ModelSettings]) -> list[str]:
        """Returns the names of the choices that have changed in a way that moves the weights."""
        before = self.choices
        now = new.choices
        harmless = set(all_declared())
        harmless.update(name for name, each in declared(model).items() if not declaration(each).moves_weights)
        names = [name for name in now if name in before and name not in harmless and before[name] != now[name]]
        if before["epochs"] and (now["epochs"] is None or now["epochs"] > before["epochs"]):
            names.append("epochs")  # the old weights may have been cut short
        return names


@stored("warm_start.directions", "items vectors")
@dataclass(frozen=True)
class Directions:
    """The spectrum's directions, which never saw the validation rows."""

    items: Vocabulary
    vectors: Floats  # in half precision


@stored("warm_start", "weights lineage directions")
@dataclass(frozen=True)
class WarmStart:
    weights: object  # what the model's fit kept
    lineage: Lineage | None
    directions: Directions | None = None


def _shown(value: Any) -> str:
    return "auto" if value is None else str(value)
