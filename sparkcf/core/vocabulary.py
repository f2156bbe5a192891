"""Between ids, which are text, and their numbers."""

from functools import cached_property
from itertools import repeat
from typing import Any

import numpy as np
import pandas as pd

from sparkcf.core.arrays import Ints, Strings
from sparkcf.core.stored import stored

UNKNOWN = -1


@stored("vocabulary", "ids")
class Vocabulary:
    """Distinct ids, numbered in their order. The index is built once in each process that looks one up."""

    def __init__(self, ids: Strings) -> None:
        self.ids = ids

    def __len__(self) -> int:
        return len(self.ids)

    def __reduce__(self) -> tuple[Any, ...]:
        return Vocabulary, (self.ids,)

    def numbers(self, ids: Strings) -> Ints:
        """Returns each id's number, or `UNKNOWN`."""
        found = map(self._index.get, np.asarray(ids, object), repeat(UNKNOWN))
        return np.fromiter(found, np.intp, len(ids))

    def count_known(self, ids: Strings) -> int:
        return int((self.numbers(ids) != UNKNOWN).sum())

    @cached_property
    def hashes(self) -> Ints:
        return hash_ids(self.ids)

    @cached_property
    def _index(self) -> dict[str, int]:
        return dict(zip(self.ids, range(len(self.ids))))


def hash_ids(ids: Strings) -> Ints:
    return pd.util.hash_array(np.asarray(ids, object), categorize=False)


def narrowest_type(ids: Strings) -> str:
    """Returns the narrowest Spark type that gives every one of these ids back unchanged."""
    try:
        numbers = ids.astype(np.int64)
    except (ValueError, OverflowError):
        return "string"
    if any(str(number) != text for number, text in zip(numbers.tolist(), ids)):
        return "string"
    fits = {"tinyint": 2**7, "smallint": 2**15, "int": 2**31}
    return next((name for name, size in fits.items() if ((numbers >= -size) & (numbers < size)).all()), "bigint")


def widest_type(*kinds: str) -> str:
    return max(kinds, key=["tinyint", "smallint", "int", "bigint", "string"].index)
