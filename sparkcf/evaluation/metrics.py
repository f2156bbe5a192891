"""Metrics as sums that each shard computes and the driver adds, and the figures made from those sums."""

from typing import Any

import numpy as np
import scipy.sparse as sp

from sparkcf.arrays import Bools, Floats, Ints
from sparkcf.data.ratings import Ratings
from sparkcf.data.users import Users, places
from sparkcf.engine.batches import row_numbers
from sparkcf.engine.parcels import hash_ids
from sparkcf.models.scorer import BASES, Scorer
from sparkcf.scoring.ranking import Request, top_items

HISTORY_EDGES = (1, 5, 20, 50, 100, 300)
HISTORY_LABELS = ("0", "1-4", "5-19", "20-49", "50-99", "100-299", "300+")
# Users are hashed into groups, which a bootstrap resamples to put an interval on a difference.
USER_GROUPS = 256
_SCORE_BINS = 2**22
_CALIBRATION_BINS = 10


def shard_sums(scorer: Scorer, users: Users, test: Ratings, request: Request, cutoffs: list[int]) -> dict[str, Any]:
    """`users` are the test ratings' users, in their order."""
    rows, items, scale = test.users, places(scorer.item_ids, test.item_ids)[test.items], scorer.scale
    predictions = scorer.predict(users, rows, items)
    miss, groups = predictions - test.values, (hash_ids(users.ids) >> np.uint64(32)).astype(np.int64) % USER_GROUPS
    seen = row_numbers(users.ratings.indptr).astype(np.int64) * (len(scorer.item_ids) + 1) + users.ratings.indices
    good = test.values > request.good_from
    chance = scorer.chance_above(users, rows, items, request.good_from)
    sums = {
        "by_group": _errors(groups[rows], miss, USER_GROUPS),
        "by_basis": _errors(scorer.basis(users, rows, items), miss, len(BASES)),
        "by_history": _errors(np.digitize(users.counts, HISTORY_EDGES)[rows], miss, len(HISTORY_EDGES) + 1),
        "in_training": int(np.isin(rows.astype(np.int64) * (len(scorer.item_ids) + 1) + items, seen).sum()),
        "dropped": test.dropped,
        "off_scale": (
            int(((test.values < scale.low) | (test.values > scale.high)).sum()),
            int(scale.is_far(test.values).sum()),
        ),
        "calibration": _sums_by(np.minimum(chance * _CALIBRATION_BINS, 9).astype(int), _CALIBRATION_BINS, chance, good),
        **_list_sums(scorer, users, test, good, groups, request, cutoffs),
    }
    if scale.two_valued:
        bins = np.rint((predictions - scale.low) / (scale.high - scale.low) * _SCORE_BINS).astype(int)
        positive = (test.values > scale.levels.mean()).astype(int)
        sums["score_counts"] = sp.csr_matrix((np.ones(len(bins)), (positive, bins)), (2, _SCORE_BINS + 1))
    return sums


def shown_counts(scorer: Scorer, users: Users, request: Request) -> Ints:
    """How many of these users' lists hold each item."""
    return np.bincount(top_items(scorer, users, request).items, minlength=len(scorer.item_ids))


def list_metrics(rows: Ints, ranks: Ints, hits: Bools, relevant: Ints, cutoff: int) -> dict[str, Floats]:
    """Per user, from lists sorted by row and rank, with binary gains. `relevant` counts each user's relevant items."""
    rows, ranks = rows[hits & (ranks <= cutoff)], ranks[hits & (ranks <= cutoff)]
    found, possible = np.bincount(rows, minlength=len(relevant)), np.minimum(relevant, cutoff)
    hits_so_far = np.arange(len(rows)) - np.searchsorted(rows, rows) + 1
    ideal = np.cumsum(1 / np.log2(np.arange(cutoff) + 2))[possible - 1]
    return {
        "precision": found / cutoff,
        "recall": found / relevant,
        "ndcg": np.bincount(rows, 1 / np.log2(ranks + 1), len(relevant)) / ideal,
        "map": np.bincount(rows, hits_so_far / ranks, len(relevant)) / possible,
    }


def curve_areas(negatives: Floats, positives: Floats) -> dict[str, float | None]:
    """AUC and average precision, from counts per distinct score, lowest score first."""
    if not (negatives.sum() and positives.sum()):
        return {"auc": None, "aupr": None}
    wins = positives @ (np.cumsum(negatives) - negatives / 2)
    precision = np.cumsum(positives[::-1]) / np.cumsum((positives + negatives)[::-1])
    return {
        "auc": float(wins / positives.sum() / negatives.sum()),
        "aupr": float(precision @ positives[::-1] / positives.sum()),
    }


def figures(sums: dict[str, Any], scorer: Scorer) -> dict[str, Any]:
    judged, shown, counts = sums["list_groups"][0].sum(), sums["shown"], scorer.item_counts[:-1]
    metrics = error_figures(sums["by_group"].sum(1))
    metrics |= {name: float(total / judged) if judged else None for name, total in sorted(sums["lists"].items())}
    if "score_counts" in sums:
        used = np.unique(sums["score_counts"].indices)
        metrics |= curve_areas(*sums["score_counts"][:, used].toarray())
    return metrics | {
        "coverage": float(np.mean(shown > 0)),
        "popularity_bias": float(shown @ counts / max(shown.sum(), 1) / (counts @ counts / counts.sum())),
        "ranked_users": int(judged),
        "rows_in_training": sums["in_training"],
        "rows_dropped": sums["dropped"],
        "by_basis": _labelled(BASES, sums["by_basis"]),
        "by_history": _labelled(HISTORY_LABELS, sums["by_history"]),
        "calibration": [
            {"rows": int(count), "predicted": float(chance / count), "observed": float(good / count)}
            for count, chance, good in sums["calibration"].T
            if count
        ],
    }


def _list_sums(
    scorer: Scorer, users: Users, test: Ratings, good: Bools, groups: Ints, request: Request, cutoffs: list[int]
) -> dict[str, Any]:
    width = len(test.item_ids) + 1
    relevant = np.unique(test.users[good].astype(np.int64) * width + test.items[good])
    chosen, counts = np.unique(relevant // width, return_counts=True)
    lists = top_items(scorer, users[chosen], request)
    hits = np.isin(chosen[lists.rows] * width + places(test.item_ids, scorer.item_ids)[lists.items] % width, relevant)
    per_user = {
        f"{name}_at_{cutoff}": values
        for cutoff in cutoffs
        for name, values in list_metrics(lists.rows, lists.ranks, hits, counts, cutoff).items()
    }
    return {
        "lists": {name: values.sum() for name, values in per_user.items()},
        "list_groups": _sums_by(groups[chosen], USER_GROUPS, per_user["ndcg_at_10"]),
    }


def _sums_by(groups: Ints, count: int, *values: Floats) -> Floats:
    """A row of counts, then a row of sums for each of the values."""
    return np.array([np.bincount(groups, each, count) for each in (None, *values)], np.float64)


def _errors(groups: Ints, miss: Floats, count: int) -> Floats:
    return _sums_by(groups, count, miss**2, np.abs(miss))


def error_figures(sums: Floats) -> dict[str, Any]:
    return {"rows": int(sums[0]), "rmse": float(np.sqrt(sums[1] / sums[0])), "mae": float(sums[2] / sums[0])}


def _labelled(labels: Any, sums: Floats) -> dict[str, Any]:
    return {label: error_figures(column) for label, column in zip(labels, sums.T) if column[0]}
