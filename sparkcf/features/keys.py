"""The values that rules are keyed by, such as a user's store. They are stored and compared as hashes."""

import numpy as np
import pandas as pd

from sparkcf.core.arrays import Ints, Strings
from sparkcf.io.values import canonical, tidy

NO_VALUE = pd.util.hash_array(np.array([""], object))[0]
_SAMPLE_FOR_UNIQUENESS = 1000


def key_columns(users: pd.DataFrame) -> list[str]:
    """Returns the columns that group a sample's users. One that tells nearly all apart, as a name does, is left out."""
    is_telling = len(users) > _SAMPLE_FOR_UNIQUENESS
    return sorted(name for name in users.columns if not (is_telling and users[name].nunique() > 0.9 * len(users)))


def key_texts(values: pd.Series) -> Strings:
    """Returns the values in one spelling, whatever their letter case or type. A missing one is the empty text."""
    codes, distinct = pd.factorize(values)
    return canonical(tidy(pd.Series([*distinct, ""], dtype=object))).to_numpy(object)[codes]


def key_hashes(rows: pd.DataFrame) -> Ints:
    """Returns (rows, columns): the hash of each cell."""
    hashes = [pd.util.hash_array(key_texts(rows[name])) for name in rows.columns]
    return np.array(hashes, np.uint64).reshape(rows.shape[::-1]).T
