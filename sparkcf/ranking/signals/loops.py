"""Each item's strongest links, as a loop to compile. `cooccurrence` has its plain version, with the same bits."""

import numpy as np

from sparkcf.core.arrays import Floats, Ints


def strongest_links(
    own: Ints,
    indptr: Ints,
    anchors: Ints,
    firsts: Ints,
    lasts: Ints,
    weights: Floats,
    by_lag: Floats,
    items: Ints,
    baskets: Ints,
    column_scale: Floats,
    sums: Floats,
    bits: Ints,
    touched: Ints,
    keys: Ints,
) -> None:
    """Each of a row's anchors votes for the entries from its first to before its last.

    A vote is the anchor's weight, or `by_lag`'s if that has rows. `sums` is scratch that comes as zeros, `bits` is the
    same memory, and each row of `keys` is left as a heap whose least comes first.
    """
    width, window = keys.shape[1], by_lag.shape[1] // 2
    for row in range(len(own)):
        count = 0
        for number in range(indptr[row], indptr[row + 1]):
            anchor, weight = anchors[number], weights[number]
            for entry in range(firsts[number], lasts[number]):
                if window:
                    ahead = np.int8(baskets[anchor] - baskets[entry])
                    weight = by_lag[1 + (ahead > 0) - (ahead < 0), entry - anchor + window]
                item = np.uint32(items[np.uint32(entry)])
                touched[count] = item
                count += (sums[item] == 0) & (weight > 0)
                sums[item] += weight
        heap = keys[row]
        for number in range(count):
            item = np.uint32(touched[number])
            sums[item] *= column_scale[item]
            key = np.int64(bits[item]) << 32 | (2**31 - 1 - np.int64(item))
            sums[item] = 0
            if key > heap[0] and item != own[row]:
                place, child = 0, 1
                while child < width:
                    if child + 1 < width and heap[child + 1] < heap[child]:
                        child += 1
                    if heap[child] >= key:
                        break
                    heap[place] = heap[child]
                    place, child = child, 2 * child + 1
                heap[place] = key
