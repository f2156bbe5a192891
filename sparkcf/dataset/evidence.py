"""Which items have enough rows to earn a row of their own in a model. They are the head, and the others the tail."""

from typing import NamedTuple

import numpy as np

from sparkcf.core.arrays import Bools, Ints, Strings
from sparkcf.core.vocabulary import Vocabulary
from sparkcf.errors import InputError

# Auto gives rows to this many items, or to one for so many pairs if that is more, and to all that have plenty.
_CHEAP_ITEMS, _PAIRS_PER_ITEM, _PLENTY = 50_000, 200, 20
_MOST_ITEMS = 300_000  # the main models then fit the usual max_driver_gb


class Catalogue(NamedTuple):
    vocabulary: Vocabulary  # the head and then the tail, each in the order of its ids
    head: int
    least_evidence: int  # that any item of the head has


def ordered_catalogue(ids: Strings, evidence: Ints, least: int | None) -> Catalogue:
    """From sorted ids, and the number of users who have seen each."""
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
    """Ties go by id, so that one more item moves at most one other out of the head."""
    room = max(_CHEAP_ITEMS, int(evidence.sum()) // _PAIRS_PER_ITEM, int((evidence >= _PLENTY).sum()))
    chosen = np.zeros(len(evidence), bool)
    chosen[np.argsort(-evidence, kind="stable")[: min(room, _MOST_ITEMS)]] = True
    return chosen
