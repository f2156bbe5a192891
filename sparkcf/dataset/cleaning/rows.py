"""One shard's ratings or events, once cleaned."""

from dataclasses import dataclass, field, replace

import numpy as np

from sparkcf.core.arrays import Ints, Strings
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
    capped: tuple[int, int] = (0, 0)  # users, and their events that were left out
    copies: int = 0
    no_interest: dict[str, int] = field(default_factory=dict)  # rows of the kinds that are ignored, or are dislikes
    dislikes: "CleanRows | None" = None
    busiest: list[BusyId] = field(default_factory=list)  # users
    item_rows: Ints = field(default_factory=lambda: np.zeros(0, int))  # as the table has them, before any is merged

    @property
    def disliked(self) -> "CleanRows":
        return self.dislikes or NO_ROWS

    def renumbered(self, users: Vocabulary, catalogue: Vocabulary, goal: Goal) -> Interactions:
        """For those of its users who are among these. The catalogue holds all its items."""
        numbers = users.numbers(self.user_ids)
        mine = (
            self.interactions if (numbers != UNKNOWN).all() else self.interactions[np.flatnonzero(numbers != UNKNOWN)]
        )
        if mine.kinds is not None:
            mine = replace(mine, kinds=goal.numbers(np.array(self.kinds, object))[mine.kinds])
        numbers, items = numbers[numbers != UNKNOWN], catalogue.numbers(self.item_ids).astype(np.int32)
        in_order = (np.diff(numbers) > 0).all() and (np.diff(items) > 0).all()
        build = Interactions.of if in_order else Interactions.ordered
        return build(np.repeat(numbers, mine.counts), items[mine.items], (len(users), len(catalogue)), mine.arrays)


NO_ROWS = CleanRows(np.array([], object), np.array([], object), Interactions.none(0, 0))


def sorted_ids(codes: Ints, ids: Strings) -> tuple[Ints, Strings]:
    """Without the ids that no code names."""
    used = np.flatnonzero(np.bincount(codes, minlength=len(ids)))
    order = used[np.argsort(ids[used])]
    place = np.zeros(len(ids), np.int32)
    place[order] = np.arange(len(order))
    return place[codes], ids[order]
