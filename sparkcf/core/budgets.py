"""How much work each step of a training may do. Sizes set these budgets, and never choose a method.

Every budget moves smoothly with the size of the data, so that one more row changes little. A test can give tiny data
the budgets of a billion rows, and so run what a large job runs.
"""

import math
from dataclasses import asdict, dataclass
from typing import NamedTuple

import numpy as np


class Sizes(NamedTuple):
    """The counts that all the budgets follow from."""

    rows: int  # ratings and events
    pairs: int  # of a user and an item, which the models learn from
    users: int  # who have a row
    items: int
    head_items: int  # which have factors of their own


@dataclass(frozen=True)
class Budgets:
    """Kept in the manifest as `budgets`, and shown by `--verbose`."""

    # The models.

    # The ranker.
    svd_rank: int
    svd_rounds: int
    regression_pairs: int  # the regression between linked items samples users down to this many pairs
    least_signal_gain: float  # a signal is dropped unless it lowers the reranker's loss by this much for each hit
    searched_items: int  # the likeliest items, which are scored for every query; links reach the others
    fewest_searched_items: int  # that pool may shrink to the items that get listed, but not below this

    @classmethod
    def of(cls, sizes: Sizes) -> "Budgets":
        return cls(
            # The SVD costs the driver and the network its rank times the catalogue.
            svd_rank=min(256, 16_000_000 // max(sizes.head_items, 1)),
            svd_rounds=round(_ramp(sizes.rows, (1_000_000, 4), (3_000_000, 2))),
            # A step of the regression costs a hundred times the pairs.
            regression_pairs=max(1_000_000, 50 * sizes.head_items),
            # With many users each signal is a large part of the cost of scoring, so it must add more.
            least_signal_gain=_ramp(sizes.users, (30_000, 0.001), (50_000, 0.005)),
            searched_items=24_576,
            fewest_searched_items=max(2000, 100_000_000 // max(sizes.users, 1)),
        )

    def __str__(self) -> str:
        return ", ".join(f"{name} {value:g}" for name, value in asdict(self).items())


def _ramp(size: int, small: tuple[int, float], large: tuple[int, float]) -> float:
    """Returns a value between those of two (size, value) points, by the log of the size. It is level outside them."""
    sizes, values = zip(small, large)
    return float(np.interp(math.log(max(size, 1)), np.log(sizes), values))
