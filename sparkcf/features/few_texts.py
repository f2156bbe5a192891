"""A column's distinct texts, and a cache for functions of them: pandas takes a millisecond, however few they are."""

from collections.abc import Callable, Hashable
from functools import lru_cache, wraps
from typing import TypeAlias, TypeVar

import numpy as np
import pandas as pd

from sparkcf.core.arrays import Ints, Strings

T = TypeVar("T")
Texts: TypeAlias = tuple[str, ...]

# These two bound a cache's memory.
_MOST_CHARACTERS = 200
_MOST_CALLS = 4096


def distinct_texts(cells: pd.Series | Strings) -> tuple[Ints, Texts]:
    """Returns a code for each cell, and the text of each code. The last is the empty text, for the missing cells."""
    codes, distinct = pd.factorize(np.asarray(cells, object))
    return np.where(codes < 0, len(distinct), codes), (*map(str, distinct), "")


def cached_for_few_texts(function: Callable[..., T]) -> Callable[..., T]:
    """Remembers the results of a pure function, whose first argument is some texts. Callers must not change them."""
    cached = lru_cache(_MOST_CALLS)(function)

    @wraps(function)
    def call(texts: Texts, *others: Hashable) -> T:
        are_few = len(texts) <= _MOST_CHARACTERS and sum(map(len, texts)) <= _MOST_CHARACTERS
        return cached(texts, *others) if are_few else function(texts, *others)

    return call
