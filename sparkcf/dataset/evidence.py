"""Which items have enough rows to earn a row of their own in a model. They are the head, and the others the tail."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from sparkcf.core.arrays import Bools, Ints, Strings
from sparkcf.core.vocabulary import Vocabulary
from sparkcf.dataset.profile import Profile
from sparkcf.errors import InputError

# Unless min_evidence is set, the head has room for the largest of these three.
_CHEAP_ITEMS = 50_000  # so many rows cost little at any size
_PAIRS_PER_ITEM = 200  # one item for so many pairs
_PLENTY = 20  # every item that has so many users
_MOST_ITEMS = 300_000  # the main models then fit the usual max_driver_gb


class Catalogue(NamedTuple):
    vocabulary: Vocabulary  # the head and then the tail, each in the order of its ids
    head: int
    least_evidence: int  # that any item of the head has


def whole_catalogue(profile: Profile, kernel_ids: Strings, least: int | None) -> Catalogue:
    """Returns the catalogue of every item that any table names."""
    seen = profile.rated.merged(profile.seen)
    named = np.concatenate([seen.ids, profile.items.index.to_numpy(), kernel_ids, profile.other_items])
    distinct = pa.array(named, pa.large_string()).unique().sort()  # many times numpy's speed
    everything = Vocabulary(distinct.to_numpy(zero_copy_only=False))
    evidence = np.bincount(everything.numbers(seen.ids), seen.users, len(everything)).astype(np.int64)
    return ordered_catalogue(everything.ids, evidence, least)


def ordered_catalogue(ids: Strings, evidence: Ints, least: int | None) -> Catalogue:
    """Returns the catalogue of these sorted ids. `evidence` is the number of users who have seen each."""
    if least is None:
        in_head = _most_seen(evidence)
        least = int(evidence[in_head].min()) if len(evidence) > _CHEAP_ITEMS else 0
    elif least > evidence.max():
        raise InputError(
            f"min_evidence is {least:,}, but no item has more than {evidence.max():,} users. Lower it, or leave it out."
        )
    else:
        in_head = evidence >= least
    return Catalogue(Vocabulary(np.concatenate([ids[in_head], ids[~in_head]])), int(in_head.sum()), least)


def _most_seen(evidence: Ints) -> Bools:
    """Says which items are in the head. Ties go by id, so that one more item moves at most one other out."""
    room = max(_CHEAP_ITEMS, int(evidence.sum()) // _PAIRS_PER_ITEM, int((evidence >= _PLENTY).sum()))
    chosen = np.zeros(len(evidence), bool)
    chosen[np.argsort(-evidence, kind="stable")[: min(room, _MOST_ITEMS)]] = True
    return chosen
