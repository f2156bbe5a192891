"""Lists against test events, as sums that each shard computes and the driver adds."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from sparkcf.core.arrays import Floats, Ints
from sparkcf.core.goal import Goal
from sparkcf.core.interactions import Interactions
from sparkcf.core.metrics import NDCG
from sparkcf.core.users import Users
from sparkcf.dataset.cleaning.rows import CleanRows
from sparkcf.evaluation.metrics import (
    HISTORY_EDGES,
    HISTORY_LABELS,
    USER_GROUPS,
    Lister,
    list_figures,
    list_metrics_of,
    sums_by,
    user_groups,
)
from sparkcf.models.scorer import Scorer
from sparkcf.ranking.request import Request
from sparkcf.scoring.core.late_users import are_stored


class ListSums(NamedTuple):
    by_group: Floats  # of nDCG@10
    lists: dict[str, float]


class EventOutcomes(NamedTuple):
    known: ListSums
    newcomers: ListSums
    by_history: Floats
    rows: int
    in_training: int
    seen: int  # rows of items that the user had seen before
    dropped: int

    @property
    def judged(self) -> ListSums:
        """The users with a history; or, if the test has none, the others."""
        return self.known if self.known.by_group[0].any() else self.newcomers


def event_outcomes(
    lister: Lister, users: Users, test: CleanRows, request: Request, cutoffs: list[int]
) -> EventOutcomes:
    """`users` are the test rows' users, in their order. A list that may not hold a seen item is not asked to."""
    scorer, events = lister.scorer, test.interactions
    items = scorer.catalogue.numbers(test.item_ids)[events.items]
    seen = (items >= 0) & np.isin(events.rows.astype(np.int64) * len(scorer.catalogue) + items, users.history.keys)
    reached = Goal(list(test.kinds), chosen=scorer.goal.chosen if test.kinds else []).reached(events)
    judged, per_user = list_metrics_of(lister, users, test, reached & (request.include_seen | ~seen), request, cutoffs)
    counts, groups, ndcg = users.seen.counts[judged], user_groups(users)[judged], per_user[NDCG.figure]
    known, newcomers = (
        ListSums(
            sums_by(groups[mine], USER_GROUPS, ndcg[mine]), {name: each[mine].sum() for name, each in per_user.items()}
        )
        for mine in (counts > 0, counts == 0)
    )
    by_history = sums_by(np.digitize(counts, HISTORY_EDGES), len(HISTORY_LABELS), ndcg)
    rows, dropped = len(items) + test.copies, test.dropped + test.returns + sum(test.no_interest.values())
    in_training = _in_training(events.kept(seen), items[seen], users.history)
    return EventOutcomes(known, newcomers, by_history, rows, in_training, int(seen.sum()), dropped)


def _in_training(seen: Interactions, items: Ints, history: Interactions) -> int:
    """Of the test events of seen items, those at the same time too. With no times to tell by, all of them."""
    if seen.times is None or history.times is None:
        return len(items)
    timed = ["ratings", "times"]
    renumbered = replace(seen.having(timed), items=items, item_count=history.item_count)
    return int(are_stored(renumbered, history.having(timed)).sum())


def event_figures(sums: EventOutcomes, shown: Ints, scorer: Scorer) -> dict[str, Any]:
    """What metrics.json holds. It has every key that it has for ratings."""
    by_history = {
        label: {"users": int(users), NDCG.figure: float(total / users)}
        for label, (users, total) in zip(HISTORY_LABELS, sums.by_history.T)
        if users
    }
    return {
        **{"rows": sums.rows, "rmse": None, "mae": None},
        **list_figures(sums.judged.lists, sums.judged.by_group[0].sum(), shown, scorer.item_counts),
        **{"rows_in_training": sums.in_training, "rows_of_seen_items": sums.seen, "rows_dropped": sums.dropped},
        **{"by_basis": {}, "by_history": by_history, "calibration": []},
    }
