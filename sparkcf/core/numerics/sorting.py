"""Stable sorts, at the speed of numpy's unstable one, which alone is vectorised."""

import numpy as np

from sparkcf.core.arrays import Floats, Ints


def stable_argsort(keys: Ints) -> Ints:
    """Returns the stable order of keys that are not negative. Each is sorted with its place below it, if both fit."""
    place_bits = len(keys).bit_length()
    if int(keys.max(initial=0)).bit_length() + place_bits > 63:
        return np.argsort(keys, kind="stable")
    packed = keys.astype(np.int64) << place_bits | np.arange(len(keys))
    packed.sort()
    return packed & (2**place_bits - 1)


def order_by_time(rows: Ints, times: Floats) -> Ints:
    """Returns the stable order of entries by row and then by time. A time may be infinite, but not NaN."""
    finite = times[np.isfinite(times)]
    span = float(np.ptp(finite)) if len(finite) else np.inf
    if span < 2**31 and (finite == np.rint(finite)).all():  # whole seconds need no sort to be ranked
        ranks = np.clip(times - finite.min(), -1, span + 1).astype(np.int64) + 1
    else:
        _, ranks = np.unique(times, return_inverse=True)
    return stable_argsort(rows.astype(np.int64) * (ranks.max(initial=0) + 1) + ranks)
