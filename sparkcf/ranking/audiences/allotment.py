"""Audiences that share their users: going down all the pairs by score, take each that its user still has room for."""

import math
from collections import Counter
from typing import NamedTuple

import numpy as np
import pandas as pd

from sparkcf.core.arrays import Bools
from sparkcf.ranking.rules.rules import Caps


class UserLimits(NamedTuple):
    """The limits on the items that one user is offered."""

    audiences: int | None
    caps: Caps | None
    repeats: int | None


def allot(pairs: pd.DataFrame, limits: UserLimits, top_k: int) -> Bools:
    """Returns whether each pair is taken. `pairs` has the columns item, user and is_repeat, with the best first."""
    most_offers = math.inf if limits.audiences is None else limits.audiences
    most_repeats = math.inf if limits.repeats is None else limits.repeats
    caps = limits.caps
    cap_of_value = caps.limits.tolist() if caps else []
    values_of_item: dict[int, list[int]] = {}
    for item in pairs["item"].unique():
        values_of_item[item] = caps.members[item].indices.tolist() if caps else []

    audience_sizes = Counter[int]()
    offers = Counter[str]()
    repeats = Counter[str]()
    offers_by_value = Counter[tuple[str, int]]()
    is_taken = np.zeros(len(pairs), bool)
    rows = zip(pairs["item"].tolist(), pairs["user"].tolist(), pairs["is_repeat"].tolist())
    for place, (item, user, is_repeat) in enumerate(rows):
        if audience_sizes[item] >= top_k or offers[user] >= most_offers or repeats[user] + is_repeat > most_repeats:
            continue
        if all(offers_by_value[user, value] < cap_of_value[value] for value in values_of_item[item]):
            is_taken[place] = True
            audience_sizes[item] += 1
            offers[user] += 1
            repeats[user] += is_repeat
            offers_by_value.update((user, value) for value in values_of_item[item])
    return is_taken
