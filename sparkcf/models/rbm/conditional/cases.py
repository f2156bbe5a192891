"""What the machine trains on. A case is a new item in a history, and its context is the baskets before it."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from sparkcf.core.arrays import Bools, Floats, Ints, Sparse
from sparkcf.core.clock import Clock, damping
from sparkcf.core.interactions import Interactions
from sparkcf.core.numerics.sparse import row_numbers, row_pointers
from sparkcf.models.rbm.conditional.context import Context, Ordered

# An item's bias has its popularity in each period, so that a season is not taken for a taste.
PERIODS = 24  # of a log with dates. The first is the latest.
# More would make a mini-batch's cases too alike, and fewer would have it read many events for each.
_CASES_PER_VISIT = 24
_RECENCY_POWER = 0.25
_WEIGHT_WITH_NO_PAST = 0.3
_SHARE_GOING_FIRST = 0.4  # of a user's first basket
_GOLDEN_RATIO = 0.6180339887498949  # its multiples, modulo 1, are evenly spread
_NEVER = 2**15 - 1  # a step after every other


@dataclass(frozen=True)
class Histories:
    """Each user's events, oldest first."""

    indptr: Ints
    items: Ints
    steps: Ints  # how many of the user's baskets came before
    members: Ints  # see `Context.members`
    periods: Ints
    weights: Floats  # at most 1: how often the event is a case, in one pass
    totals: Floats  # per user, of the weights
    labels: Sparse  # the users'

    @classmethod
    def of(
        cls, history: Interactions, labels: Sparse, context: Context, clock: Clock, head: int, emphasis: Floats
    ) -> "Histories":
        """Returns the histories in order, with each event's weight as a case. `emphasis` multiplies those weights."""
        ordered = Ordered.of(history)
        entries, rows, steps = ordered
        items = history.items[entries]
        counts = np.bincount(rows, minlength=len(history))

        # Part of the first basket comes before the rest, so that those who have no other basket teach something too.
        opens_user = np.arange(len(rows)) == (np.cumsum(counts) - counts)[rows]
        draws = (items * _GOLDEN_RATIO + rows * 0.37) % 1
        goes_first = opens_user | ((steps == 0) & (draws < _SHARE_GOING_FIRST))
        is_split = np.bincount(rows[(steps == 0) & ~goes_first], minlength=len(history)) > 0
        steps = steps + (is_split[rows] & ~goes_first)
        order = np.argsort(2 * rows.astype(np.int64) + ~goes_first, kind="stable")

        weights = (1 + ordered.lags / 10) ** -_RECENCY_POWER * np.where(goes_first, _WEIGHT_WITH_NO_PAST, 1)
        weights *= (_is_new(history) * emphasis)[entries] * (items < head) * damping(counts)[rows]
        weights = weights[order].astype(np.float16)

        entries = entries[order]
        periods = np.zeros(len(entries), np.uint8)
        if clock.dated and history.times is not None:
            periods = np.minimum(clock.ages(history.times[entries]) * PERIODS, PERIODS - 1).astype(np.uint8)
        return cls(
            indptr=row_pointers(rows, len(history)),
            items=items[order],
            steps=steps[order],
            members=context.members(history)[entries],
            periods=periods,
            weights=weights,
            totals=np.bincount(rows, weights, len(history)).astype(np.float32),
            labels=labels,
        )

    @classmethod
    def stacked(cls, blocks: list["Histories"]) -> "Histories":
        indptr = np.r_[0, np.cumsum(np.concatenate([np.diff(each.indptr) for each in blocks]))]
        names = "items", "steps", "members", "periods", "weights", "totals"
        arrays = {name: np.concatenate([getattr(each, name) for each in blocks]) for name in names}
        return cls(indptr, labels=sp.vstack([each.labels for each in blocks], "csr"), **arrays)

    def __len__(self) -> int:
        return len(self.indptr) - 1


def _is_new(history: Interactions) -> Bools:
    """Returns whether each event is its pair's earliest."""
    opens = history.opens_pair
    if history.times is None or opens.all():
        return opens
    pairs = np.cumsum(opens) - 1
    times = np.nan_to_num(history.times, nan=-np.inf)
    earliest = np.flatnonzero(times == np.minimum.reduceat(times, np.flatnonzero(opens))[pairs])
    is_new = np.zeros(len(opens), bool)
    is_new[earliest[np.diff(pairs[earliest], prepend=-1) != 0]] = True
    return is_new


class Batch(NamedTuple):
    """A mini-batch of cases. Its items are numbered by their places in `items`."""

    items: Ints
    targets: Ints  # per case. A user's cases are in order.
    periods: Ints
    labels: Sparse  # of each case's user
    added: Sparse  # (sums x cases, items): the weights of the events since the user's last case
    carried: Floats  # (cases, sums, 1): what is left of that last case's sums
    later: list[Ints]  # the cases that are their users' second, third, ...
    drawn: Ints
    is_open: Bools  # (cases, drawn): the user lacks the item, up to and including the case's basket

    @classmethod
    def of(
        cls, histories: Histories, users: Ints, rates: Floats, drawn: Ints, context: Context, rng: np.random.Generator
    ) -> "Batch":
        """Draws the cases of these users. An event is a case with the chance of its weight, times its user's rate."""
        starts = histories.indptr[users]
        indptr = np.r_[0, np.cumsum(histories.indptr[users + 1] - starts)]
        rows = row_numbers(indptr)
        events = (starts - indptr[:-1])[rows] + np.arange(len(rows))
        steps = histories.steps[events]
        cases = np.flatnonzero(rng.random(len(rows), np.float32) < histories.weights[events] * rates[rows])
        owners = rows[cases]
        items, places = np.unique(np.r_[drawn, histories.items[events]], return_inverse=True)
        drawn, places = np.split(places, [len(drawn)])

        # Each event is added to the sums of its user's first case in a later basket, if there is one.
        moments = rows.astype(np.int64) << 16 | steps
        following = np.searchsorted(moments[cases], moments, "right")
        read = np.flatnonzero(np.r_[owners, -1][following] == rows)
        following = following[read]
        weights = context.weights(histories.members[events[read]], steps[cases][following] - 1 - steps[read])
        bounds = row_pointers(following, len(cases))[:-1] + len(read) * np.arange(len(context))[:, None]
        added = sp.csr_matrix(
            (weights.ravel(), np.tile(places[read], len(context)), np.r_[bounds.ravel(), weights.size]),
            (bounds.size, len(items)),
        )
        added.eliminate_zeros()

        # From there it is carried on to the user's later cases, and decays on the way.
        carried = context.decayed(np.maximum(np.diff(steps[cases], prepend=0), 0)).T[:, :, None]
        ranks = np.arange(len(cases)) - np.searchsorted(owners, owners)
        later = np.split(np.argsort(ranks, kind="stable"), np.cumsum(np.bincount(ranks))[:-1])[1:]

        # The step at which each user first had each drawn item. The last column takes all the other items.
        columns = np.full(len(items), len(drawn))
        columns[drawn] = np.arange(len(drawn))
        first_steps = np.full((len(users), len(drawn) + 1), _NEVER, np.int16)
        first_steps[rows[::-1], columns[places[::-1]]] = steps[::-1]  # the earliest is written last
        return cls(
            items=items,
            targets=places[cases],
            periods=histories.periods[events[cases]],
            labels=histories.labels[users[owners]],
            added=added,
            carried=carried,
            later=later,
            drawn=drawn,
            is_open=first_steps[owners, :-1] > steps[cases, None],
        )

    def sums(self, rows: Floats) -> Floats:
        """Returns each case's decayed sums of the items' rows, as (cases, sums, rank)."""
        sums = (self.added @ rows).reshape(-1, len(self.targets), rows.shape[1]).transpose(1, 0, 2).copy()
        for cases in self.later:
            sums[cases] += self.carried[cases] * sums[cases - 1]
        return sums

    def onto_rows(self, by_sum: Floats) -> Floats:
        """Applies the transpose of `sums`. It overwrites its argument."""
        for cases in self.later[::-1]:
            by_sum[cases - 1] += self.carried[cases] * by_sum[cases]
        return self.added.T @ by_sum.transpose(1, 0, 2).reshape(-1, by_sum.shape[2])


def visits(
    histories: Histories, passes: float, part: tuple[int, int], size: int, rng: np.random.Generator
) -> Iterator[tuple[Ints, Floats]]:
    """Yields the users and rates of each mini-batch of about `size` cases, in one of several rounds.

    Over all the rounds, an event is a case `passes` times its weight, on average. Every user who is due a whole case is
    visited.
    """
    number, rounds = part
    totals = histories.totals.astype(np.float64)
    counts = np.ceil(passes * np.maximum(totals / min(_CASES_PER_VISIT, size / 8), 1))  # of visits, in all the rounds
    counts = np.where(passes * totals < 1, passes * totals, counts)
    rates = passes / np.maximum(counts, 1e-9)

    phases = np.arange(len(counts)) * _GOLDEN_RATIO % 1  # they spread the users' visits over the rounds
    before = np.floor(counts * number / rounds + phases).astype(int)
    after = np.floor(counts * (number + 1) / rounds + phases).astype(int)
    users = rng.permutation(np.repeat(np.arange(len(counts)), after - before))
    batch_numbers = np.cumsum((totals * rates)[users]) // size
    for some in np.split(users, np.flatnonzero(np.diff(batch_numbers)) + 1):
        yield some, rates[some].astype(np.float32)
