"""A test table's metrics as sums that each shard computes and the driver adds, and the figures made from those sums."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from sparkcf.core.arrays import Bools, Floats, Ints, Sparse, Strings
from sparkcf.core.metrics import NDCG, RMSE, curve_areas, list_metrics
from sparkcf.core.users import Users
from sparkcf.core.vocabulary import UNKNOWN, Vocabulary, hash_ids
from sparkcf.dataset.cleaning.rows import CleanRows
from sparkcf.evaluation.figures import CalibrationBin, ErrorFigures, Figures, ListFigures
from sparkcf.models.scorer import BASES, Scorer
from sparkcf.ranking.request import Lists, Request

HISTORY_EDGES = (1, 5, 20, 50, 100, 300)
HISTORY_LABELS = ("0", "1-4", "5-19", "20-49", "50-99", "100-299", "300+")
# Users are hashed into groups, which a bootstrap resamples to put an interval on a difference.
USER_GROUPS = 256
VALUE_PER_USER = "value_per_user"  # the money that a list's hits brought
_SCORE_BINS = 2**22
_CALIBRATION_BINS = 10


class Lister(NamedTuple):
    """Where the lists that are judged come from."""

    scorer: Scorer
    top_items: Callable[[Users, Request], Lists]
    item_ids: Strings  # the catalogue's, and then any others that the lists hold
    judged_ids: Strings | None = None  # the only users to judge

    def remembering(self, known: Users, lists: Lists) -> "Lister":
        """Returns a lister that has these users' lists already. It must be asked with their request."""

        def top_items(users: Users, request: Request) -> Lists:
            rows = Vocabulary(users.ids).numbers(known.ids)
            found = lists.take(rows[lists.rows] != UNKNOWN).renumbered(rows)
            others = np.setdiff1d(np.arange(len(users)), rows)
            return Lists.joined([found, self.top_items(users[others], request).renumbered(others)]).sorted_by_row()

        return self._replace(top_items=top_items)


class Outcomes(NamedTuple):
    """Each array has a row of counts and then rows of sums, with a column per group."""

    by_group: dict[str, Floats]  # for each metric's key
    by_basis: Floats
    by_history: Floats
    calibration: Floats
    lists: dict[str, float]
    in_training: int
    dropped: int
    outside_scale: int
    far_from_scale: int
    score_counts: Sparse | None  # for two-valued ratings


def outcomes(lister: Lister, users: Users, test: CleanRows, request: Request, cutoffs: list[int]) -> Outcomes:
    """Returns one shard's sums. `users` are the test rows' users, in their order."""
    scorer = lister.scorer
    scale = scorer.scale
    pairs = test.interactions
    rows = pairs.rows
    items = scorer.catalogue.numbers(test.item_ids)[pairs.items]
    ratings = pairs.ratings
    predictions = scorer.predict(users, rows, items, pairs.times)
    miss = predictions - ratings
    groups = user_groups(users)
    width = np.int64(len(scorer.catalogue) + 1)
    seen = users.interactions.rows.astype(np.int64) * width + users.interactions.items
    good = ratings > request.good_from
    chance = scorer.chance_above(users, rows, items, request.good_from)
    judged, per_user = list_metrics_of(lister, users, test, good, request, cutoffs)
    score_counts = None
    if scale.two_valued:
        bins = np.rint((predictions - scale.low) / (scale.high - scale.low) * _SCORE_BINS).astype(int)
        positive = (ratings > scale.levels.mean()).astype(int)
        score_counts = sp.csr_matrix((np.ones(len(bins)), (positive, bins)), (2, _SCORE_BINS + 1))
    return Outcomes(
        by_group={
            RMSE.key: _errors(groups[rows], miss, USER_GROUPS),
            NDCG.key: sums_by(groups[judged], USER_GROUPS, per_user["ndcg_at_10"]),
        },
        by_basis=_errors(scorer.basis(users, rows, items), miss, len(BASES)),
        by_history=_errors(np.digitize(users.counts, HISTORY_EDGES)[rows], miss, len(HISTORY_EDGES) + 1),
        calibration=sums_by(np.minimum(chance * _CALIBRATION_BINS, 9).astype(int), _CALIBRATION_BINS, chance, good),
        lists={name: values.sum() for name, values in per_user.items()},
        in_training=int(np.isin(rows.astype(np.int64) * width + items, seen).sum()),
        dropped=test.dropped,
        outside_scale=int(((ratings < scale.low) | (ratings > scale.high)).sum()),
        far_from_scale=int(scale.is_far(ratings).sum()),
        score_counts=score_counts,
    )


def figures(sums: Outcomes, shown: Ints, scorer: Scorer) -> Figures:
    """Returns the figures of a test of ratings. `shown` is how many lists hold each item."""
    errors = error_figures(sums.by_group[RMSE.key].sum(1))
    areas = {}
    if sums.score_counts is not None:
        negatives, positives = sums.score_counts[:, np.unique(sums.score_counts.indices)].toarray()
        areas = curve_areas(negatives, positives)
    return Figures(
        rows=errors["rows"],
        rmse=errors["rmse"],
        mae=errors["mae"],
        lists=list_figures(sums.lists, sums.by_group[NDCG.key][0].sum(), shown, scorer.item_counts),
        areas=areas,
        rows_in_training=sums.in_training,
        rows_dropped=sums.dropped,
        by_basis=_labelled(BASES, sums.by_basis),
        by_history=_labelled(HISTORY_LABELS, sums.by_history),
        calibration=[
            CalibrationBin(rows=int(count), predicted=float(chance / count), observed=float(good / count))
            for count, chance, good in sums.calibration.T
            if count
        ],
    )


def list_metrics_of(
    lister: Lister, users: Users, test: CleanRows, good: Bools, request: Request, cutoffs: list[int]
) -> tuple[Ints, dict[str, Floats]]:
    """Returns the users who have something to find, and each metric for each of them."""
    pairs = test.interactions
    width = len(test.item_ids) + 1
    if lister.judged_ids is not None:
        good = good & (Vocabulary(lister.judged_ids).numbers(users.ids) != UNKNOWN)[pairs.rows]
    good_pairs = pairs.rows[good].astype(np.int64) * width + pairs.items[good]
    relevant, pair_of_row = np.unique(good_pairs, return_inverse=True)
    judged, counts = np.unique(relevant // width, return_counts=True)
    lists = lister.top_items(users[judged], request)
    listed = Vocabulary(test.item_ids).numbers(lister.item_ids)[lists.items] % width
    listed_pairs = judged[lists.rows] * width + listed
    hits = np.isin(listed_pairs, relevant)
    per_user = {
        f"{name}_at_{cutoff}": values
        for cutoff in cutoffs
        for name, values in list_metrics(lists.rows, lists.ranks, hits, counts, cutoff).items()
    }
    if pairs.values is not None:
        pair_values = np.bincount(pair_of_row, np.nan_to_num(pairs.values[good]), len(relevant))
        hit_values = pair_values[np.searchsorted(relevant, listed_pairs[hits])]
        for cutoff in cutoffs:
            counted = hit_values * (lists.ranks[hits] <= cutoff)
            per_user[f"{VALUE_PER_USER}_at_{cutoff}"] = np.bincount(lists.rows[hits], counted, len(judged))
    return judged, per_user


def list_figures(sums: dict[str, float], judged: float, shown: Ints, counts: Floats) -> ListFigures:
    listed_popularity = shown @ counts / max(shown.sum(), 1)
    seen_popularity = counts @ counts / counts.sum()
    means = {name: float(summed / judged) if judged else None for name, summed in sorted(sums.items())}
    totals = {name.replace(VALUE_PER_USER, "value"): float(sums[name]) for name in means if VALUE_PER_USER in name}
    return ListFigures(
        accuracy=means | totals,
        coverage=float(np.mean(shown > 0)),
        popularity_bias=float(listed_popularity / seen_popularity),
        ranked_users=int(judged),
    )


def user_groups(users: Users) -> Ints:
    return (hash_ids(users.ids) >> np.uint64(32)).astype(np.int64) % USER_GROUPS


def sums_by(groups: Ints, count: int, *values: Floats) -> Floats:
    """Returns a row of counts by group, and then a row of sums for each of the values."""
    return np.array([np.bincount(groups, each, count) for each in (None, *values)], np.float64)


def _errors(groups: Ints, miss: Floats, count: int) -> Floats:
    return sums_by(groups, count, miss**2, np.abs(miss))


def error_figures(sums: Floats) -> ErrorFigures:
    rows, squares, misses = sums
    return ErrorFigures(rows=int(rows), rmse=float(np.sqrt(squares / rows)), mae=float(misses / rows))


def _labelled(labels: Sequence[str], sums: Floats) -> dict[str, ErrorFigures]:
    return {label: error_figures(column) for label, column in zip(labels, sums.T) if column[0]}
