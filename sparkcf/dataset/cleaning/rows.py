"""One shard's ratings or events, once cleaned."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkcf.backends.shard_tables import factorize
from sparkcf.core.arrays import Bools, Ints, Strings
from sparkcf.core.goal import Goal
from sparkcf.core.interactions import Interactions
from sparkcf.core.vocabulary import UNKNOWN, Vocabulary
from sparkcf.dataset.cleaning.placeholders import BusyId


@dataclass(frozen=True)
class CleanRows:
    """Interactions among only the users, items and kinds that occur, each numbered as their text sorts."""

    user_ids: Strings
    item_ids: Strings
    interactions: Interactions
    dropped: int = 0
    repeats: int = 0
    unmerged: tuple[float, ...] = ()  # the first few distinct ratings, before repeats were merged
    time_fault: str | None = None  # why the time column was not read
    day_first: bool | None = None
    kinds: tuple[str, ...] = ()
    returns: int = 0
    capped_users: int = 0  # who have too many events
    capped_events: int = 0  # of theirs, which were left out
    copies: int = 0
    no_interest: dict[str, int] = field(default_factory=dict)  # rows of the kinds that are ignored, or are dislikes
    dislikes: "CleanRows | None" = None
    busiest: list[BusyId] = field(default_factory=list)  # users
    item_rows: Ints = field(default_factory=lambda: np.zeros(0, int))  # as the table has them, before any is merged

    @property
    def disliked(self) -> "CleanRows":
        return self.dislikes or NO_ROWS

    def renumbered(self, users: Vocabulary, catalogue: Vocabulary, goal: Goal) -> Interactions:
        """Returns the rows of these users, numbered as the arguments are. The catalogue must hold every item."""
        if self is NO_ROWS:
            return Interactions.none(len(users), len(catalogue))
        numbers = users.numbers(self.user_ids)
        is_known = numbers != UNKNOWN
        mine = self.interactions
        if not is_known.all():
            mine = mine[np.flatnonzero(is_known)]
            numbers = numbers[is_known]
        if mine.kinds is not None:
            mine = replace(mine, kinds=goal.numbers(np.array(self.kinds, object))[mine.kinds])
        items = catalogue.numbers(self.item_ids).astype(np.int32)
        in_order = (np.diff(numbers) > 0).all() and (np.diff(items) > 0).all()
        build = Interactions.of if in_order else Interactions.ordered
        return build(np.repeat(numbers, mine.counts), items[mine.items], (len(users), len(catalogue)), mine.arrays)


NO_ROWS = CleanRows(np.array([], object), np.array([], object), Interactions.none(0, 0))


class CodedIds(NamedTuple):
    """A column of ids, as a code for each row and the text of each code."""

    codes: Ints
    ids: Strings

    @classmethod
    def of(cls, column: pa.ChunkedArray) -> "CodedIds":
        return cls(*factorize(column))

    @property
    def is_filled(self) -> Bools:
        return (self.ids != "")[self.codes]

    def among(self, rows: Ints) -> "CodedIds":
        return CodedIds(*sorted_ids(self.codes[rows], self.ids))


def sorted_ids(codes: Ints, ids: Strings) -> tuple[Ints, Strings]:
    """Returns new codes, and the ids that they name in sorted order. An id that no code names is dropped."""
    used = np.flatnonzero(np.bincount(codes, minlength=len(ids)))
    order = used[pc.sort_indices(pa.array(ids[used], pa.large_string())).to_numpy()]  # many times numpy's speed
    place = np.zeros(len(ids), np.int32)
    place[order] = np.arange(len(order))
    return place[codes], ids[order]
