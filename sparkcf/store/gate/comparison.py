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
from sparkcf.ranking.training.list_validation import ndcg_of_lists
from sparkcf.store.gate.deletions import Remainder, remainder_of_version
from sparkcf.store.readback import require_scored, users_of
from sparkcf.store.version import ModelVersion

# The sample of users is as large as is wanted, unless the driver would then collect too much.
_WANTED_USERS = 500
_MOST_USERS = 10_000
_MOST_RATINGS = 500_000
_JUDGED_RATINGS = 20_000  # that the served version predicts
_LISTED_USERS = 200  # whose lists are compared
_TOP_K = 10
_HIDDEN_SHARE = 0.2  # of a user's items, for the served version to find
_LEAST_SHARED_IDS = 0.05


@dataclass(frozen=True)
class Overlap:
    """How many users, or items, have ratings in each version, and the share that both have."""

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
        """Says whether users and items are shared. After a change of id format hardly any are."""
        return all(each.share is None or each.share > _LEAST_SHARED_IDS for each in (self.users, self.items))


def compare_versions(served: ModelVersion, new: ModelVersion) -> Comparison:
    raters = served.manifest["data"]["raters"], new.manifest["data"]["raters"]
    comparison = compare_on(served.pipeline, new.pipeline, *_samples(served, new), raters)
    return replace(comparison, remainder=partial(remainder_of_version, served, new))


def compare_on(
    served: Pipeline, new: Pipeline, old_users: Users, new_users: Users, raters: tuple[int, int]
) -> Comparison:
    """Returns the comparison on these samples of each version's users. `raters` has the served count first."""
    to_old, items = _shared_items(served.scorer, new.scorer)
    matches = Vocabulary(old_users.ids).numbers(new_users.ids)
    is_shared = matches >= 0
    fewer = min(len(old_users), len(new_users))
    users = Overlap(*raters, share=float(is_shared.sum() / fewer) if fewer else None)
    before = old_users[matches[is_shared]]
    after = new_users[np.flatnonzero(is_shared)]

    # Both are judged by exposure alone, since the order that serves may differ from night to night.
    served = Pipeline(served.scorer, served.exposure)
    new = Pipeline(new.scorer, new.exposure)
    moved = _lists_moved(served, before[:_LISTED_USERS], new, after[:_LISTED_USERS], to_old)
    if served.scorer.task is not new.scorer.task:
        return Comparison(users, items, None, 0, np.zeros(0), moved)
    if served.scorer.task is EVENTS:
        usual_leads = _leads(served, before, np.arange(len(served.scorer.catalogue)))
        todays_leads = _leads(served, after, to_old)
        return Comparison(users, items, None, 0, np.zeros(0), moved, (usual_leads, todays_leads))
    misses = _misses(served.scorer, before, after.ratings, to_old)
    error = math.sqrt(np.mean(misses**2)) if len(misses) else None
    return Comparison(users, items, error, len(misses), _changes(before.ratings, after.ratings, to_old), moved)


def _shared_items(old: Scorer, new: Scorer) -> tuple[Ints, Overlap]:
    """Returns each new item's number in the old catalogue, or -1 unless both have ratings of it; and the overlap."""
    is_rated_in_old = old.item_counts > 0
    is_rated_in_new = new.item_counts > 0
    to_old = old.catalogue.numbers(new.item_ids)
    to_old[~(is_rated_in_old[to_old] & is_rated_in_new)] = -1
    old_count = int(is_rated_in_old.sum())
    new_count = int(is_rated_in_new.sum())
    return to_old, Overlap(old_count, new_count, share=float((to_old >= 0).sum() / min(old_count, new_count)))


def _samples(served: ModelVersion, new: ModelVersion) -> tuple[Users, Users]:
    """Returns each version's raters whose ids hash below one bound, so that a user is in both samples or neither."""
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
    old_rows = [row for row in rows if not row.is_new]
    new_rows = [row for row in rows if row.is_new]
    require_scored(served, old_rows)
    return users_of(old_rows, served.scorer), users_of(new_rows, new.scorer)


def _misses(served: Scorer, users: Users, ratings: Sparse, to_served: Ints) -> Floats:
    """Returns the served version's errors on a sample of today's ratings."""
    known = np.flatnonzero(to_served[ratings.indices] >= 0)
    known = known[:: len(known) // _JUDGED_RATINGS + 1]
    if not len(known):
        return np.zeros(0)
    rows = row_numbers(ratings.indptr)[known]
    items = to_served[ratings.indices[known]]
    return served.predict(users, rows, items) - ratings.data[known]


def _leads(served: Pipeline, users: Users, to_served: Ints) -> Floats:
    """Returns for each user how much better the served exposure finds some hidden items than popularity does."""
    pairs = users.interactions[:_WANTED_USERS]
    catalogue = served.scorer.catalogue
    pairs = pairs.kept(to_served[pairs.items] >= 0)
    pairs = Interactions.ordered(pairs.rows, to_served[pairs.items], (len(pairs), len(catalogue)), pairs.arrays)
    user_hashes = np.repeat(hash_ids(users.ids[: len(pairs)]), pairs.counts)
    hidden = random_pairs(user_hashes, catalogue.hashes[pairs.items], _HIDDEN_SHARE, 0)
    wanted = to_find(pairs, hidden, hidden, repeats=False)
    rows = np.flatnonzero(wanted.getnnz(1))
    pasts = replace(users[rows], interactions=pairs.kept(~hidden)[rows], events=None)
    by_exposure = served.top_items(pasts, Request(_TOP_K, RankBy.RELEVANCE, 0.5))
    by_popularity = served.top_items(pasts, Request(_TOP_K, RankBy.POPULARITY, 0.5))
    return ndcg_of_lists(by_exposure, wanted[rows]) - ndcg_of_lists(by_popularity, wanted[rows])


def _changes(before: Sparse, after: Sparse, to_old: Ints) -> Floats:
    """Returns today's rating less the served version's, for each pair that both have."""
    width = before.shape[1]
    known = to_old[after.indices] >= 0
    old_pairs = row_numbers(before.indptr).astype(np.int64) * width + before.indices
    new_pairs = (row_numbers(after.indptr).astype(np.int64) * width + to_old[after.indices])[known]
    _, old, new = np.intersect1d(old_pairs, new_pairs, return_indices=True)
    return after.data[known][new].astype(np.float64) - before.data[old]


def _lists_moved(old: Pipeline, before: Users, now: Pipeline, after: Users, to_old: Ints) -> float | None:
    """Returns the share of listed items that differ, among those that both know and neither saw the user rate."""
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

    old_lists = listed(old, before, old_to_new.T, after) @ old_to_new
    new_lists = listed(now, after, old_to_new, before)
    return float(1 - old_lists.multiply(new_lists).sum() / new_lists.nnz) if new_lists.nnz else None
