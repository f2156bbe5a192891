"""Lists against test events, as sums that each shard computes and the driver adds."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from sparkcf.core.arrays import Bools, Floats, Ints
from sparkcf.core.goal import Goal
from sparkcf.core.interactions import Interactions
from sparkcf.core.metrics import NDCG
from sparkcf.core.users import Users
from sparkcf.dataset.cleaning.rows import CleanRows
from sparkcf.evaluation.figures import Figures, HistoryFigures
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
        """Returns the sums of the users with a history; or, if the test has none, of the others."""
        return self.known if self.known.by_group[0].any() else self.newcomers


def event_outcomes(
    lister: Lister, users: Users, test: CleanRows, request: Request, cutoffs: list[int]
) -> EventOutcomes:
    """Returns one shard's sums. `users` are the test rows' users. A list that may not hold a seen item need not."""
    scorer = lister.scorer
    events = test.interactions
    items = scorer.catalogue.numbers(test.item_ids)[events.items]
    seen = (items >= 0) & np.isin(events.rows.astype(np.int64) * len(scorer.catalogue) + items, users.history.keys)
    reached = Goal(list(test.kinds), chosen=scorer.goal.chosen if test.kinds else []).reached(events)
    judged, per_user = list_metrics_of(lister, users, test, reached & (request.include_seen | ~seen), request, cutoffs)
    counts = users.seen.counts[judged]
    groups = user_groups(users)[judged]
    ndcg = per_user[NDCG.figure]

    def sums_of(chosen: Bools) -> ListSums:
        totals = {name: values[chosen].sum() for name, values in per_user.items()}
        return ListSums(sums_by(groups[chosen], USER_GROUPS, ndcg[chosen]), totals)

    return EventOutcomes(
        known=sums_of(counts > 0),
        newcomers=sums_of(counts == 0),
        by_history=sums_by(np.digitize(counts, HISTORY_EDGES), len(HISTORY_LABELS), ndcg),
        rows=len(items) + test.copies,
        in_training=_in_training(events.kept(seen), items[seen], users.history),
        seen=int(seen.sum()),
        dropped=test.dropped + test.returns + sum(test.no_interest.values()),
    )


def _in_training(seen: Interactions, items: Ints, history: Interactions) -> int:
    """Counts the test events of seen items whose time the history has too, or all of them if there are no times."""
    if seen.times is None or history.times is None:
        return len(items)
    timed = ["ratings", "times"]
    renumbered = replace(seen.having(timed), items=items, item_count=history.item_count)
    return int(are_stored(renumbered, history.having(timed)).sum())


def event_figures(sums: EventOutcomes, shown: Ints, scorer: Scorer) -> Figures:
    """Returns the figures of a test of events. `shown` is how many lists hold each item."""
    by_history = {
        label: HistoryFigures(users=int(users), ndcg_at_10=float(total / users))
        for label, (users, total) in zip(HISTORY_LABELS, sums.by_history.T)
        if users
    }
    return Figures(
        rows=sums.rows,
        lists=list_figures(sums.judged.lists, sums.judged.by_group[0].sum(), shown, scorer.item_counts),
        rows_in_training=sums.in_training,
        rows_of_seen_items=sums.seen,
        rows_dropped=sums.dropped,
        by_history=by_history,
    )
