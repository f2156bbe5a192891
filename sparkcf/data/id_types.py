"""The Spark type that a set of ids needs."""

import numpy as np

from sparkcf.core.arrays import Strings


def narrowest_type(ids: Strings) -> str:
    """The narrowest Spark type that gives every one of these ids back unchanged."""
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
