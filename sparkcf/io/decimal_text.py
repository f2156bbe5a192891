"""The text of ids from a decimal column, as Oracle has them: 7.0000000000 is the id 7."""

import re

import numpy as np

from sparkcf.core.arrays import Strings

TRAILING_ZEROS = r"(?<=\d)\.0+$|(?<=^0)E-\d+$"  # Spark may write zero as 0E-10


def is_decimal(kind: str) -> bool:
    return kind.startswith("decimal")


def plain_decimal_ids(ids: Strings) -> Strings:
    return np.array([re.sub(TRAILING_ZEROS, "", each) for each in ids], object)


def fitting_ids(kind: str) -> str:
    """Returns a regular expression for the plain ids that a column of this type gives back unchanged."""
    precision, scale = map(int, re.findall(r"\d+", kind))
    whole = rf"0|[1-9][0-9]{{0,{precision - scale - 1}}}" if precision > scale else "0"
    return rf"^-?(?:{whole})(?:\.[0-9]{{{scale}}})?$" if scale else rf"^-?(?:{whole})$"
