"""Audiences that share their users: going down all the pairs by score, take each that its user still has room for."""

from collections import Counter
from typing import NamedTuple

import numpy as np
import pandas as pd

from sparkcf.core.arrays import Bools
from sparkcf.ranking.rules.rules import Caps


class UserLimits(NamedTuple):
    """On the items that one user is offered."""

    audiences: int | None
    caps: Caps | None
    repeats: int | None


def allot(pairs: pd.DataFrame, limits: UserLimits, top_k: int) -> Bools:
    """`pairs` has item, user and is_repeat, the best first."""
    sizes, offered, repeats, by_value = Counter[int](), Counter[str](), Counter[str](), Counter[tuple[str, int]]()
    most, most_repeats = (np.inf if each is None else each for each in (limits.audiences, limits.repeats))
    caps, taken = limits.caps, np.zeros(len(pairs), bool)
    capped: dict[int, list[int]] = {
        item: caps.members[item].indices.tolist() if caps else [] for item in pairs["item"].unique()
    }
    room = caps.limits.tolist() if caps else []
    for place, (item, user, is_repeat) in enumerate(
        zip(*(pairs[name].tolist() for name in ("item", "user", "is_repeat")))
    ):
        if sizes[item] >= top_k or offered[user] >= most or repeats[user] + is_repeat > most_repeats:
            continue
        if all(by_value[user, value] < room[value] for value in capped[item]):
            taken[place] = True
            sizes[item] += 1
            offered[user] += 1
            repeats[user] += is_repeat
            by_value.update((user, value) for value in capped[item])
    return taken
