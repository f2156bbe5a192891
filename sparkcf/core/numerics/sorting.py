"""A stable sort of integers, at the speed of numpy's unstable one, which alone is vectorised."""

import numpy as np

from sparkcf.core.arrays import Ints


def stable_argsort(keys: Ints) -> Ints:
    """Returns the stable order of keys that are not negative. Each is sorted with its place below it, if both fit."""
    place_bits = len(keys).bit_length()
    if int(keys.max(initial=0)).bit_length() + place_bits > 63:
        return np.argsort(keys, kind="stable")
    packed = keys.astype(np.int64) << place_bits | np.arange(len(keys))
    packed.sort()
    return packed & (2**place_bits - 1)
