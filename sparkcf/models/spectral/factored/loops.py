"""Each user's own row under the squared loss, as a loop to compile. `elimination` has its plain version."""

import numpy as np

from sparkcf.core.arrays import Floats, Ints

MOST_CG_STEPS = 200
LANES = 32  # the compiler's vector loops take so many floats at a time, and do any rest one by one


def solve_squared(
    table: Floats,
    base: Floats,
    indptr: Ints,
    items: Ints,
    targets: Floats,
    shared: Floats,
    to_factors: Floats,
    from_factors: Floats,
    curvature: Floats,
    tolerance: float,
    room: Floats,
    vectors: Floats,
    own: Floats,
    pull: Floats,
    slopes: Floats,
    losses: Floats,
) -> None:
    """Solves user by user, by preconditioned conjugate gradients, while their items' factors are in the cache.

    The last four come as zeros. `room` and `vectors` are scratch: making arrays here doubles the time to compile.
    """
    width, zero, one = table.shape[1], np.float32(0), np.float32(1)
    factors, gathered, image = vectors[0], vectors[1], vectors[2]
    residual, direction, inverse = vectors[3], vectors[4], vectors[5]
    for user in range(len(shared)):
        first, count = indptr[user], indptr[user + 1] - indptr[user]
        while items[first + count - 1] == len(table) - 1:  # padding
            count -= 1
        length, mine = (count + LANES - 1) // LANES * LANES, slopes[first : first + count]
        design, along = room[: width * length].reshape(width, length), room[width * length : (width + 1) * length]
        for slot in range(count):
            item = np.uint32(items[first + slot])
            along[slot] = base[item] - targets[first + slot]
            for k in range(width):
                design[k, slot] = table[item, k]
        for k in range(width):
            factors[k] = shared[user, k]
            for slot in range(count, length):
                design[k, slot] = along[slot] = zero
        size = enough = zero
        for steps in range(MOST_CG_STEPS + 1):  # the first pass finds the slopes at the shared factors
            for k in range(width):
                factor = factors[k]
                for slot in range(length):
                    along[slot] += factor * design[k, slot]
            for k in range(width):
                total = zero
                for slot in range(length):
                    total += along[slot] * design[k, slot]
                gathered[k] = total
            quadratic = zero
            for k in range(width):
                total = zero
                for other in range(width):
                    total += to_factors[k, other] * gathered[other]
                if steps:
                    image[k] = total + direction[k]
                    quadratic += image[k] * direction[k]
                else:
                    image[k], residual[k], direction[k] = total, zero, zero
                    inverse[k] = one / (one + np.float32(count) * curvature[k])
            step = size / (quadratic + np.float32(1e-30)) if steps else one
            previous, size = size, zero
            for slot in range(count):
                mine[slot] += step * along[slot]
                along[slot] = zero
            for k in range(width):
                own[user, k] += step * direction[k]
                pull[user, k] += step * gathered[k]
                residual[k] -= step * image[k]
                size += residual[k] * residual[k] * inverse[k]
            if not steps:
                enough = np.float32(size * tolerance * tolerance + 1e-20)
            if not size > enough:
                break
            kept = size / previous if steps else zero
            for k in range(width):
                direction[k] = residual[k] * inverse[k] + kept * direction[k]
            for k in range(width):
                total = zero
                for other in range(width):
                    total += from_factors[k, other] * direction[other]
                factors[k] = total
        squares = 0.0
        for slot in range(count):
            squares += mine[slot] * mine[slot]
        losses[user] = 0.5 * squares
