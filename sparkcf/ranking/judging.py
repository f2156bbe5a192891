"""Lists made from users' pasts, against what they did next."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from sparkcf.core.arrays import Bools, Floats, Ints, Sparse
from sparkcf.core.batches import chunks
from sparkcf.core.holdout import Holdout, to_find
from sparkcf.core.metrics import ndcg_of_hits
from sparkcf.core.users import Users, UserShard
from sparkcf.core.vocabulary import hash_ids
from sparkcf.ranking.candidates import Candidates
from sparkcf.ranking.learnt import candidates_for, shortlists
from sparkcf.ranking.mix import packed
from sparkcf.ranking.mix_fitting import Examples
from sparkcf.ranking.recommender import Recommender
from sparkcf.ranking.request import NO_RULES, Lists, Request
from sparkcf.ranking.shortlist import Owners, Shortlister, Signals

# The sample that the driver sees: this many users with a hit in their shortlist, among at most so many.
_EXAMPLES, _MOST_USERS = 5000, 12_000
_USERS_WITHOUT_SIGNALS = 4000


@dataclass(frozen=True)
class Trial:
    draft: Recommender  # it has seen no held-out row
    signals: Signals | None
    holdout: Holdout
    request: Request
    rankings: tuple[str, ...]  # to measure, as values of `rank_by`
    shards: int


class Judged(NamedTuple):
    """A block of users."""

    ndcg: dict[str, Floats]  # per user, for each ranking
    relevant: Ints
    has_hit: Bools
    examples: Examples | None = None  # of those who have one
    owners: Owners | None = None


def judge_shard(shard: UserShard, trial: Trial) -> list[Judged]:
    users, wanted = _pasts(shard.users, trial)
    blocks, room = [], _EXAMPLES // trial.shards + 1
    shortlister = Shortlister(trial.signals, trial.draft.exposure, trial.draft.scorer) if trial.signals else None
    candidates = candidates_for(shortlister, trial.request) if shortlister else None
    for part in chunks(len(users), min(room, 256)):
        some, theirs = trial.draft.scorer.with_states(users[part]), wanted[part]
        lists = {name: trial.draft.top_items(some, replace(trial.request, rank_by=name)) for name in trial.rankings}
        ndcg = {name: ndcg_of_lists(each, theirs) for name, each in lists.items()}
        if shortlister is None:
            blocks.append(Judged(ndcg, theirs.getnnz(1), np.zeros(len(some), bool)))
            continue
        blocks += (found := list(_examples(some, theirs, ndcg, shortlister, candidates, trial.request)))
        if (room := room - sum(int(block.has_hit.sum()) for block in found)) <= 0:
            break
    return blocks


def _pasts(users: Users, trial: Trial) -> tuple[Users, Sparse]:
    """Of the users with something to find, in the order of their draws."""
    scorer, holdout, history, hashes = trial.draft.scorer, trial.holdout, users.history, hash_ids(users.ids)
    held = holdout.rows(history, hashes, scorer.catalogue.hashes)
    wanted = to_find(history, held, scorer.goal.reached(history), holdout.repeats)
    rows, most = np.flatnonzero(wanted.getnnz(1)), _MOST_USERS if trial.signals else _USERS_WITHOUT_SIGNALS
    rows = rows[np.argsort(holdout.draws(hashes[rows]), kind="stable")][: most // trial.shards + 1]
    return scorer.task.with_history(users[rows], history.kept(~held)[rows]), wanted[rows]


def _examples(
    users: Users,
    wanted: Sparse,
    ndcg: dict[str, Floats],
    shortlister: Shortlister,
    candidates: Candidates | None,
    request: Request,
) -> Iterator[Judged]:
    for part, some, histories, rough, shortlist in shortlists(shortlister, users, request, NO_RULES, candidates):
        features, owners = shortlister.features(some, histories, shortlist)
        hits = (wanted[part][np.arange(len(some))[:, None], shortlist.items].toarray() > 0) & shortlist.real
        examples = Examples(packed(features), hits)
        figures = {name: each[part] for name, each in ndcg.items()} | {"rough": ndcg_of_lists(rough, wanted[part])}
        yield Judged(figures, wanted[part].getnnz(1), hits.any(1), examples[np.flatnonzero(hits.any(1))], owners)


def ndcg_of_lists(lists: Lists, wanted: Sparse) -> Floats:
    hits, top = np.zeros((wanted.shape[0], 10), bool), lists.ranks <= 10
    if top.any():
        hits[lists.rows[top], lists.ranks[top] - 1] = np.asarray(wanted[lists.rows[top], lists.items[top]]).ravel() > 0
    return ndcg_of_hits(hits, wanted.getnnz(1))
