"""How much work each step of a training may do. Sizes set these budgets, and never choose a method.

Every budget follows the size of the data in small steps, so that one more row changes little. A tight one can stop the
RBM early or drop a weak signal. A test can give tiny data the budgets of a billion rows, and so run what a large
job runs.
"""

import math
from dataclasses import asdict, dataclass
from typing import NamedTuple

import numpy as np

from sparkcf.core.numerics.quantising import FLOAT32_BITS


class Sizes(NamedTuple):
    """The counts that all the budgets follow from."""

    rows: int  # ratings and events
    pairs: int  # of a user and an item, which the models learn from
    users: int  # who have a row
    head_items: int  # the items that have factors of their own


@dataclass(frozen=True)
class Budgets:
    """Kept in the manifest as `budgets`, and shown by `--verbose`. A setting wins over its budget."""

    # The models.
    spare_bits: int  # the precision that tables and sums travel in, above the least that a training can bear
    rating_spectrum_rounds: int  # which fit the biases too
    warm_rating_spectrum_rounds: int
    event_spectrum_rounds: int
    spectral_patience: int  # `spectral` stops after this many epochs with no gain in validation
    spectral_first_step: float  # of L-BFGS. A whole one overshoots on large data, and each retreat costs a round.
    merges: int  # the driver's steps in each epoch of an RBM of ratings
    # These are the conditional RBM's.
    row_width: int
    drawn_items: int  # which stand for the catalogue in a mini-batch's softmax
    rbm_products: float  # of two numbers, in all the forward passes. A training's time follows them.
    rbm_cases: int  # next-item examples that a training may have, however many products those take
    rbm_cases_per_round: int  # each round costs a broadcast and a merge, while too few let the workers drift apart
    rbm_catch_up_rounds: int
    rbm_workers: int
    rbm_trial_share: float  # the share of a cold training that runs before the RBM must show a lead
    rbm_replay: float  # a warm night goes over all the earlier rows again at 1, and only catches up at 0

    # The ranker.
    svd_rank: int
    svd_rounds: int
    regression_pairs: int  # the regression between linked items samples users down to this many pairs
    least_signal_gain: float  # a signal is dropped unless it lowers the reranker's loss by this much for each hit
    drops_links: bool  # whether the neighbours and the transitions may be dropped too
    searched_items: int  # the likeliest items, which are scored for every query; links reach the others
    fewest_searched_items: int  # that pool may shrink to the items that get listed, but not below this

    @classmethod
    def of(cls, sizes: Sizes) -> "Budgets":
        rbm_cases = round(_ramp(sizes.rows, (3_000_000, 20), (10_000_000, 10)) * sizes.head_items)
        rbm_cases = max(rbm_cases, sizes.pairs // 12)
        svd_cells = _ramp(sizes.rows, (3_000_000, 16_000_000), (10_000_000, 6_000_000))
        # This bounds what a query costs. Nearly all that a wider search lists is in this pool, or is linked to.
        searched_items = 24_576
        return cls(
            spare_bits=round(_ramp(sizes.rows, (1_000_000, FLOAT32_BITS), (1_500_000, 0))),
            rating_spectrum_rounds=round(_ramp(sizes.pairs, (1_000_000, 7), (5_000_000, 3))),
            warm_rating_spectrum_rounds=round(_ramp(sizes.pairs, (1_000_000, 7), (5_000_000, 2))),
            event_spectrum_rounds=round(_ramp(sizes.pairs, (1_000_000, 5), (5_000_000, 3))),
            spectral_patience=round(_ramp(sizes.rows, (1_000_000, 30), (3_000_000, 3))),
            spectral_first_step=_ramp(sizes.rows, (1_000_000, 1), (3_000_000, 0.3)),
            merges=int(np.clip(sizes.pairs // 1_500_000, 1, 12)),
            # Matrix products are quickest on multiples of 8.
            row_width=8 * round(_ramp(sizes.head_items, (15_000, 96), (30_000, 64)) / 8),
            drawn_items=int(np.clip(sizes.head_items // 10, 512, 1024)),
            # On large logs the other signals know so much that a longer training hardly improves the served lists.
            rbm_products=_ramp(sizes.rows, (3_000_000, 3.2e11), (10_000_000, 1e11)),
            rbm_cases=rbm_cases,
            rbm_cases_per_round=max(60_000, 2 * sizes.head_items),
            rbm_catch_up_rounds=round(_ramp(sizes.rows, (3_000_000, 3), (10_000_000, 1))),
            # A worker needs about a million cases to be worth its copy of the weights.
            rbm_workers=max(2, rbm_cases // 1_000_000),
            rbm_trial_share=_ramp(sizes.rows, (1_000_000, 1), (3_000_000, 0.3)),
            rbm_replay=_ramp(sizes.rows, (1_000_000, 1), (3_000_000, 0)),
            # The SVD costs the driver and the network its rank times the catalogue.
            svd_rank=min(256, int(svd_cells // max(sizes.head_items, 1))),
            svd_rounds=round(_ramp(sizes.rows, (1_000_000, 4), (3_000_000, 2))),
            # A step of the regression costs a hundred times the pairs.
            regression_pairs=max(1_000_000, 50 * sizes.head_items),
            # With many users each signal is a large part of the cost of scoring, so it must add more.
            least_signal_gain=_ramp(sizes.users, (30_000, 0.001), (50_000, 0.005)),
            # Either can stand in for the other, so chance would pick the one to drop, and lists would change with it.
            drops_links=sizes.users > 30_000,
            searched_items=searched_items,
            # A narrower pool can cost the lists 2%, which only the time saved on many users is worth.
            fewest_searched_items=round(_ramp(sizes.users, (30_000, searched_items), (50_000, 2000))),
        )

    def __str__(self) -> str:
        return ", ".join(f"{name} {round(value, 4)}" for name, value in asdict(self).items())


def _ramp(size: int, small: tuple[int, float], large: tuple[int, float]) -> float:
    """Returns a value between those of two (size, value) points, by the log of the size. It is level outside them."""
    sizes, values = zip(small, large)
    return float(np.interp(math.log(max(size, 1)), np.log(sizes), values))
