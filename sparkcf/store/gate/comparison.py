"""How a new version differs from the served one, measured on a bounded sample of their users."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import scipy.sparse as sp
from pyspark.sql import functions as F

from sparkcf.core.arrays import Floats, Ints, Sparse
from sparkcf.core.holdout import random_pairs, to_find
from sparkcf.core.interactions import Interactions
from sparkcf.core.numerics.sparse import row_numbers
from sparkcf.core.rank_by import RankBy
from sparkcf.core.task import EVENTS
from sparkcf.core.users import Users
from sparkcf.core.vocabulary import Vocabulary, hash_ids
from sparkcf.dataset.dataset import row_count
from sparkcf.models.scorer import Scorer
from sparkcf.ranking.pipeline import Pipeline
from sparkcf.ranking.request import Request
from sparkcf.ranking.rules.rules import Rules
from sparkcf.ranking.training.validation import ndcg_of_lists
from sparkcf.store.gate.deletions import Remainder, remainder_of_version
from sparkcf.store.readback import require_scored, users_of
from sparkcf.store.version import ModelVersion

_WANTED_USERS, _MOST_USERS, _MOST_RATINGS = 500, 10_000, 500_000
_JUDGED_RATINGS, _LISTED_USERS, _TOP_K = 20_000, 200, 10


@dataclass(frozen=True)
class Overlap:
    """Of the users, or of the items, that have ratings."""

    served: int
    new: int
    share: float | None  # of the smaller set, so that growth does not lower it


@dataclass(frozen=True)
class Comparison:
    users: Overlap
    items: Overlap
    served_error: float | None  # the served model's RMSE on today's ratings of the users and items that it knows
    judged_ratings: int
    changes: Floats  # today's rating less the served version's, for the pairs that both have
    lists_moved: float | None  # the share of the top 10 that differs
    leads: tuple[Floats, Floats] | None = None  # for events, `_leads` on the served version's rows and on today's
    remainder: Callable[[], Remainder | None] = field(default=lambda: None)  # it reads every user, so only on demand

    @property
    def has_same_ids(self) -> bool:
        """False where hardly a user or hardly an item is left, as after a change of id format."""
        return all(each.share is None or each.share > 0.05 for each in (self.users, self.items))


def compare_versions(served: ModelVersion, new: ModelVersion) -> Comparison:
    raters = served.manifest["data"]["raters"], new.manifest["data"]["raters"]
    comparison = compare_on(served.pipeline, new.pipeline, *_samples(served, new), raters)
    return replace(comparison, remainder=partial(remainder_of_version, served, new))


def compare_on(
    served: Pipeline, new: Pipeline, old_users: Users, new_users: Users, raters: tuple[int, int]
) -> Comparison:
    old, now = served.scorer, new.scorer
    old_rated, new_rated = old.item_counts > 0, now.item_counts > 0
    to_old = old.catalogue.numbers(now.item_ids)
    to_old[~(old_rated[to_old] & new_rated)] = -1
    matches = Vocabulary(old_users.ids).numbers(new_users.ids)
    fewer = min(len(old_users), len(new_users))
    users = Overlap(*raters, share=float((matches >= 0).sum() / fewer) if fewer else None)
    rated = int(old_rated.sum()), int(new_rated.sum())
    items = Overlap(*rated, share=float((to_old >= 0).sum() / min(rated)))
    before, after = old_users[matches[matches >= 0]], new_users[np.flatnonzero(matches >= 0)]
    served, new = (Pipeline(each.scorer, each.exposure) for each in (served, new))
    moved = _lists_moved(served, before[:_LISTED_USERS], new, after[:_LISTED_USERS], to_old)
    if EVENTS in (old.task, now.task):
        leads = (
            (_leads(served, before, np.arange(len(old.catalogue))), _leads(served, after, to_old))
            if old.task is now.task
            else None
        )
        return Comparison(users, items, None, 0, np.zeros(0), moved, leads)
    miss = _misses(old, before, after.ratings, to_old)
    error = math.sqrt(np.mean(miss**2)) if len(miss) else None
    return Comparison(users, items, error, len(miss), _changes(before.ratings, after.ratings, to_old), moved)


def _samples(served: ModelVersion, new: ModelVersion) -> tuple[Users, Users]:
    """Each version's raters whose ids hash below one bound, so that a user of both is in both samples or neither."""
    data = [each.manifest["data"] for each in (served, new)]
    sizes = [row_count(each.manifest["data"], each.manifest["task"]) for each in (served, new)]
    share = min(
        _WANTED_USERS / min(each["raters"] for each in data),
        _MOST_USERS / max(each["users"] for each in data),
        _MOST_RATINGS / max(sizes),
    )
    draw = F.pmod(F.xxhash64("user"), F.lit(2**40)) / 2**40
    both = served.users.withColumn("is_new", F.lit(False)).union(new.users.withColumn("is_new", F.lit(True)))
    rows = both.withColumn("draw", draw).where((F.col("draw") < share) & (F.length("items") > 0)).collect()
    rows.sort(key=lambda row: row.draw)
    old_rows, new_rows = ([row for row in rows if row.is_new == is_new] for is_new in (False, True))
    require_scored(served, old_rows)
    return users_of(old_rows, served.scorer), users_of(new_rows, new.scorer)


def _misses(served: Scorer, users: Users, ratings: Sparse, to_served: Ints) -> Floats:
    known = np.flatnonzero(to_served[ratings.indices] >= 0)
    known = known[:: len(known) // _JUDGED_RATINGS + 1]
    if not len(known):
        return np.zeros(0)
    rows, items = row_numbers(ratings.indptr)[known], to_served[ratings.indices[known]]
    return served.predict(users, rows, items) - ratings.data[known]


def _leads(served: Pipeline, users: Users, to_served: Ints) -> Floats:
    """Per user, how much better the served exposure finds a hidden fifth of their items than popularity does."""
    pairs, catalogue = users.interactions[:_WANTED_USERS], served.scorer.catalogue
    pairs = pairs.kept(to_served[pairs.items] >= 0)
    pairs = Interactions.ordered(pairs.rows, to_served[pairs.items], (len(pairs), len(catalogue)), pairs.arrays)
    hidden = random_pairs(
        np.repeat(hash_ids(users.ids[: len(pairs)]), pairs.counts), catalogue.hashes[pairs.items], 0.2, 0
    )
    wanted = to_find(pairs, hidden, hidden, repeats=False)
    rows = np.flatnonzero(wanted.getnnz(1))
    pasts = replace(users[rows], interactions=pairs.kept(~hidden)[rows], events=None)
    lists = (served.top_items(pasts, Request(_TOP_K, each, 0.5)) for each in (RankBy.RELEVANCE, RankBy.POPULARITY))
    return np.subtract(*(ndcg_of_lists(each, wanted[rows]) for each in lists))


def _changes(before: Sparse, after: Sparse, to_old: Ints) -> Floats:
    width, known = before.shape[1], to_old[after.indices] >= 0
    old_pairs = row_numbers(before.indptr).astype(np.int64) * width + before.indices
    new_pairs = (row_numbers(after.indptr).astype(np.int64) * width + to_old[after.indices])[known]
    _, old, new = np.intersect1d(old_pairs, new_pairs, return_indices=True)
    return after.data[known][new].astype(np.float64) - before.data[old]


def _lists_moved(old: Pipeline, before: Users, now: Pipeline, after: Users, to_old: Ints) -> float | None:
    """Like for like: both by exposure, over the items that both know and that neither saw the user rate."""
    shared = np.flatnonzero(to_old >= 0)
    if not len(before) or not len(shared):
        return None
    old_to_new = sp.csr_matrix(
        (np.ones(len(shared)), (to_old[shared], shared)), (len(old.scorer.catalogue), len(to_old))
    )

    def listed(model: Pipeline, users: Users, mapping: Sparse, other: Users) -> Sparse:
        request = Request(_TOP_K, RankBy.RELEVANCE, model.scorer.scale.good_from(None))
        lists = model.top_items(users, request, Rules(mapping.getnnz(0) > 0).denying(other.seen.pattern() @ mapping))
        return sp.csr_matrix((np.ones(len(lists.rows)), (lists.rows, lists.items)), users.ratings.shape)

    old_lists, new_lists = listed(old, before, old_to_new.T, after) @ old_to_new, listed(now, after, old_to_new, before)
    return float(1 - old_lists.multiply(new_lists).sum() / new_lists.nnz) if new_lists.nnz else None
