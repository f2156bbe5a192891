"""The RBMs' settings."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from sparkcf.core.setting_groups import ModelSettings
from sparkcf.core.settings import Ladder, setting
from sparkcf.errors import InputError

_USUAL_PATIENCE = 5  # driver steps


class EventSteps(NamedTuple):
    """How the RBM of events is trained. It divides each item's step by its curvature, so its units are its own."""

    batch_size: int
    learning_rate: float
    weight_decay: float
    label_decay: float
    cd_steps: int
    patience: int
    seed: int


@dataclass(frozen=True)
class RbmSettings(ModelSettings):
    side: str = setting("user", "Whether a training case is a user or an item.", choices=("user", "item"))
    epochs: int = setting(60, "The most epochs.", low=1, high=100_000)
    patience: int | None = setting(
        None,
        "Stop after this many epochs with no gain in validation, or half as many on events. 0: never. Auto: 5, or down "
        "to 1 with several merges. Events with an order have a fixed schedule.",
        int,
        low=0,
    )
    hidden: int = setting(100, "Hidden units.", low=1, high=10_000, search=Ladder(9, (25, 50, 100, 200)))
    row_width: int | None = setting(
        None,
        "On events with an order, the length of each item's row of weights. Auto: 96, falling to 64 by 30,000 items, "
        "and up to 160 with few baskets.",
        int,
        low=2,
        high=2000,
    )
    workers: int | None = setting(
        None,
        "On events with an order, how many tasks train at once, each on some of the shards. Auto: 2, or more on "
        "large data.",
        int,
        low=1,
        moves_weights=False,
    )
    cd_steps: int = setting(1, "Gibbs steps per update: the k of CD-k.", low=1, high=10_000)
    batch_size: int = setting(
        64, "The most cases per mini-batch. On events it is multiplied by 2, or by 8 if they have an order.", low=1
    )
    learning_rate: float = setting(
        0.0005,
        "The workers' step, per case. On events it is multiplied by 2,000, and divided by each item's curvature; or "
        "by 17, for RMSProp, if they have an order.",
        low=1e-9,
    )
    merge: str = setting(
        "adaptive", "The driver's step: its own adaptive one, or the plain mean delta.", choices=("adaptive", "average")
    )
    merges: int | None = setting(None, "Driver steps per epoch. Auto: more on large data.", int, low=1, high=1000)
    merge_rate: float = setting(
        0.012,
        "Adam's step. It is up to doubled on large data.",
        low=1e-9,
        search=Ladder(5, (0.004, 0.007, 0.012, 0.02, 0.035)),
    )
    weight_decay: float = setting(
        10.0,
        "Pull of the rating weights towards 0. On events it is multiplied by 0.03, or up to 0.06 with an order.",
        low=0,
        search=Ladder(4, (2.5, 5.0, 10.0, 20.0, 40.0, 80.0)),
    )
    label_decay: float = setting(
        8.0, "Pull of the label weights towards 0.", low=0, search=Ladder(6, (0.4, 2.0, 8.0, 40.0, 200.0))
    )
    user_weights: str | None = setting(
        None,
        "Where the item side keeps them. Auto: on the driver up to 50,000 users, and then in the users' shards.",
        str,
        choices=("driver", "shards"),
        moves_weights=False,
    )
    offsets: bool = setting(True, "Give each case its own visible biases.")
    ordinal: bool = setting(True, "Smooth the weights across rating levels.")
    directions: int = setting(2, "With `ordinal`: the weights' shapes across levels (constant, linear, ...).", low=1)
    sparsity: float = setting(0.2, "`sparse-lcrbm` only: the hidden units' target activity.", low=0.01, high=0.99)
    estimate: str = setting(
        "mean", "Predict the expected or the most probable rating.", choices=("mean", "mode"), moves_weights=False
    )

    def patience_for(self, merges: int = 1) -> int:
        return math.ceil(_USUAL_PATIENCE / merges) if self.patience is None else self.patience

    def require_user_side(self) -> None:
        if self.side == "item":
            raise InputError("on events the RBM's cases are users. Leave out --side item.")

    def on_events(self) -> EventSteps:
        """Returns the settings in the units of the RBM of events, so that one set of defaults serves both."""
        return EventSteps(
            batch_size=2 * self.batch_size,
            learning_rate=2000 * self.learning_rate,
            weight_decay=0.03 * self.weight_decay,
            label_decay=self.label_decay,
            cd_steps=self.cd_steps,
            patience=(self.patience_for() + 1) // 2,
            seed=self.seed,
        )
