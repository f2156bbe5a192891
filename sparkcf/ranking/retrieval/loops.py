"""The first stage's passes, as loops to compile. `first_stage` has their plain versions."""

import numpy as np

from sparkcf.core.arrays import Floats, Ints


def add_scaled(scores: Floats, bits: Ints, total: Floats, weight: np.float32, scales: Floats, most: Ints) -> None:
    """`bits` is the memory of `scores`, and `most` of `scales`, which comes as the least divisor.

    A positive float's bits sort as it does, and the largest of integers is found many at a time.
    """
    for row in range(len(scores)):
        largest, before = most[row], total[row % len(total)]
        for column in range(scores.shape[1]):
            largest = max(largest, bits[row, column])
        most[row] = largest
        scale = scales[row] = weight / scales[row]
        for column in range(scores.shape[1]):
            scores[row, column] = scores[row, column] * scale + before[column]


def add_votes(
    indptr: Ints,
    targets: Ints,
    votes: Floats,
    weight: np.float32,
    had_indptr: Ints,
    had: Ints,
    columns: Ints,
    total: Floats,
    is_had: Ints,
) -> None:
    """It leaves in `votes` those for unseen items outside the pool, scaled, and 0 for the others."""
    for row in range(len(total)):
        for entry in range(had_indptr[row], had_indptr[row + 1]):
            is_had[had[entry]] = 1
        theirs, items = votes[indptr[row] : indptr[row + 1]], targets[indptr[row] : indptr[row + 1]]
        largest = np.float32(1e-9)
        for entry in range(len(items)):
            theirs[entry] = vote = np.float32(0) if is_had[np.uint32(items[entry])] else theirs[entry]
            largest = vote if vote > largest else largest
        scale = weight / largest
        for entry in range(len(items)):
            vote, column = theirs[entry] * scale, columns[np.uint32(items[entry])]
            total[row, np.uint32(max(column, 0))] += vote * np.float32(column >= 0)
            theirs[entry] = vote * np.float32(column < 0)
        for entry in range(had_indptr[row], had_indptr[row + 1]):
            is_had[had[entry]] = 0
