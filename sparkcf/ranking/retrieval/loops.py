"""The first stage's passes, as loops to compile. `weighted_sum` has their plain versions."""

import numpy as np

from sparkcf.core.arrays import Floats, Ints
from sparkcf.core.numerics.compiled import packed_key, replace_least


def add_scaled(
    scores: Floats, score_bits: Ints, total: Floats, weight: np.float32, scales: Floats, scale_bits: Ints
) -> None:
    """Scales each row of `scores` and adds `total` to it. `scales` comes filled with the least divisor.

    The bits are the same memory as the floats. A positive float's bits sort as it does, and the processor finds the
    largest of integers many at a time.
    """
    for row in range(len(scores)):
        largest = scale_bits[row]
        for column in range(scores.shape[1]):
            largest = max(largest, score_bits[row, column])
        scale_bits[row] = largest
        scale = weight / scales[row]
        scales[row] = scale
        before = total[row % len(total)]
        for column in range(scores.shape[1]):
            scores[row, column] = scores[row, column] * scale + before[column]


def add_votes(
    indptr: Ints,
    targets: Ints,
    votes: Floats,
    weight: np.float32,
    seen_indptr: Ints,
    seen: Ints,
    columns: Ints,
    total: Floats,
    is_seen: Ints,
) -> None:
    """Moves each query's scaled votes for the pool's items into `total`. `is_seen` is scratch that comes as zeros."""
    for row in range(len(total)):
        for entry in range(seen_indptr[row], seen_indptr[row + 1]):
            is_seen[seen[entry]] = 1
        values = votes[indptr[row] : indptr[row + 1]]
        items = targets[indptr[row] : indptr[row + 1]]
        largest = np.float32(1e-9)
        for entry in range(len(items)):
            vote = np.float32(0) if is_seen[np.uint32(items[entry])] else values[entry]
            values[entry] = vote
            largest = vote if vote > largest else largest
        scale = weight / largest
        for entry in range(len(items)):
            vote = values[entry] * scale
            column = columns[np.uint32(items[entry])]
            # A branch on whether the item is in the pool would often be mispredicted.
            total[row, np.uint32(max(column, 0))] += vote * np.float32(column >= 0)
            values[entry] = vote * np.float32(column < 0)
        for entry in range(seen_indptr[row], seen_indptr[row + 1]):
            is_seen[seen[entry]] = 0


def leading_votes(
    indptr: Ints,
    targets: Ints,
    votes: Floats,
    bonuses: Floats,
    factors: Floats,
    sums: Floats,
    bits: Ints,
    keys: Ints,
) -> None:
    """Fills each row of `keys` with a query's best items, as `signals.loops.strongest_links` does.

    `indptr` has a row for each table of votes. `sums` is scratch that comes as zeros, and `bits` is the same memory.
    """
    for row in range(len(keys)):
        for bounds in indptr:
            for entry in range(np.uint64(bounds[row]), np.uint64(bounds[row + 1])):
                sums[np.uint32(targets[entry])] += votes[entry]
        heap = keys[row]
        for bounds in indptr:
            for entry in range(np.uint64(bounds[row]), np.uint64(bounds[row + 1])):
                item = np.uint32(targets[entry])
                has_votes = sums[item] != 0
                sums[item] = (sums[item] + bonuses[item]) * factors[item]
                key = packed_key(item, bits[item] * has_votes)
                sums[item] = 0
                if key > heap[0]:
                    replace_least(heap, key)
