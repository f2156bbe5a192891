"""Which items have enough rows to earn a row of their own in a model. They are the head, and the others the tail."""

from typing import NamedTuple

import numpy as np

from sparkcf.core.arrays import Ints, Strings
from sparkcf.core.vocabulary import Vocabulary
from sparkcf.errors import InputError

# Auto gives rows to this many items, or to one for so many pairs if that is more, and to all that have plenty.
_CHEAP_ITEMS, _PAIRS_PER_ITEM, _PLENTY = 50_000, 200, 20
_FEWEST_ITEMS = 1000
_MOST_ITEMS = 300_000  # the main models then fit the usual max_driver_gb


class Catalogue(NamedTuple):
    vocabulary: Vocabulary  # the head and then the tail, each in the order of its ids
    head: int
    least_evidence: int


def ordered_catalogue(ids: Strings, evidence: Ints, least: int | None) -> Catalogue:
    """From sorted ids, and the number of users who have seen each."""
    if least is None:
        least = _usual_least(evidence)
    elif least > evidence.max():
        raise InputError(
            f"min_evidence is {least:,}, but no item has more than {evidence.max():,} users. Lower it, or leave it out."
        )
    in_head = evidence >= least
    return Catalogue(Vocabulary(np.concatenate([ids[in_head], ids[~in_head]])), int(in_head.sum()), least)


def _usual_least(evidence: Ints) -> int:
    room = min(max(_CHEAP_ITEMS, int(evidence.sum()) // _PAIRS_PER_ITEM), _MOST_ITEMS)
    if len(evidence) <= room:
        return 0
    falling = np.sort(evidence)[::-1]
    plenty = max(_PLENTY, falling[_MOST_ITEMS] + 1 if len(falling) > _MOST_ITEMS else 0)
    return int(min(falling[room] + 1, plenty, max(falling[_FEWEST_ITEMS], 1)))
