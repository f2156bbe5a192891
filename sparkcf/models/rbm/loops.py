"""Passes over the rating weights, as loops to compile. `divergence` and `machine` have their plain versions."""

import numpy as np

from sparkcf.core.arrays import Floats, Ints
from sparkcf.core.numerics.compiled import exponential


def gibbs_step(
    weights: Floats,
    basis: Floats,
    column_logits: Floats,
    columns: Ints,
    levels: Ints,
    offsets: Floats,
    draws: Floats,
    active: Floats,
    reconstructed_ratings: Floats,
    reconstructed_drive: Floats,
) -> None:
    """Takes one Gibbs step, case by case, while the weights of each are in the cache.

    `active` comes as the drive of the biases and labels, and leaves as the hidden probabilities. The last two come as
    zeros.
    """
    (level_count, directions), hidden, half = basis.shape, weights.shape[2], np.float32(0.5)
    rows, most = weights.reshape(len(weights), -1), columns.shape[1] * directions
    room, values = np.empty((columns.shape[1], rows.shape[1]), np.float32), np.empty(most, np.float32)
    state, chances = np.empty(hidden, np.float32), np.empty(level_count, np.float32)
    for case in range(len(columns)):
        length = 0
        while length < columns.shape[1] and levels[case, length] < level_count:
            source, target = rows[columns[case, length]], room[length]
            for place in range(len(source)):
                target[place] = source[place]
            for direction in range(directions):
                values[length * directions + direction] = basis[levels[case, length], direction]
            length += 1
        gathered, mine = room[:length].reshape(length * directions, hidden), values[: length * directions]
        np.dot(mine, gathered, state)
        for unit in range(hidden):
            active[case, unit] = half / (half + half * np.exp(-active[case, unit] - state[unit]))
            state[unit] = half if draws[case, unit] < active[case, unit] else -half
        np.dot(gathered, state, mine)
        for slot in range(length):
            column, largest, total = columns[case, slot], np.float32(-np.inf), np.float32(0)
            for level in range(level_count):
                logit = column_logits[column, level] + offsets[case, level]
                for direction in range(directions):
                    logit += basis[level, direction] * mine[slot * directions + direction]
                chances[level], largest = logit, max(logit, largest)
            for level in range(level_count):
                chances[level] = np.exp(chances[level] - largest)
                total += chances[level]
            for direction in range(directions):
                value = np.float32(0)
                for level in range(level_count):
                    value += chances[level] * basis[level, direction]
                mine[slot * directions + direction] = reconstructed_ratings[case, slot, direction] = value / total
        np.dot(mine, gathered, reconstructed_drive[case])


def move_weights(
    weights: Floats, columns: Ints, ratings: Floats, reconstructed_ratings: Floats, positive: Floats, negative: Floats
) -> None:
    for case in range(len(columns)):
        for slot in range(columns.shape[1]):
            column = columns[case, slot]
            for direction in range(weights.shape[1]):
                seen, reconstructed = ratings[case, slot, direction], reconstructed_ratings[case, slot, direction]
                for unit in range(weights.shape[2]):
                    weights[column, direction, unit] += (
                        seen * positive[case, unit] - reconstructed * negative[case, unit]
                    )


def level_energies(
    chances: Floats, cases: Ints, weights: Floats, columns: Ints, basis: Floats, energies: Floats, products: Floats
) -> None:
    """Fills `energies` and `products`. Up to a constant, a level's energy is the first plus the log of the second.

    `products` come as ones, and `chances` are the hidden units'. All the pairs of a column share its exponentials.
    """
    hidden, one, limit = weights.shape[2], np.float32(1), np.float32(80)
    last, previous = np.full(len(weights), -1, np.int32), np.empty(len(cases), np.int32)
    for pair in range(len(cases)):
        previous[pair], last[columns[pair]] = last[columns[pair]], pair
    terms = np.empty(hidden, np.float32)
    for start in range(len(cases)):
        if last[columns[start]] != start:
            continue
        theirs = weights[columns[start]]
        for level in range(len(basis)):
            terms[:] = 0
            for direction in range(basis.shape[1]):
                for unit in range(hidden):
                    terms[unit] += basis[level, direction] * theirs[direction, unit]
            total, size, pair = np.float32(0), np.float32(0), start
            for unit in range(hidden):
                total, size = total + terms[unit], size + abs(terms[unit])
                terms[unit] = exponential(terms[unit]) - one
            while pair >= 0:
                mine, energy, product = chances[cases[pair]], -total / np.float32(2), one
                if size < limit:  # so the product fits single precision
                    for unit in range(hidden):
                        product *= one + mine[unit] * terms[unit]
                else:
                    for unit in range(hidden):
                        energy += np.log(one + mine[unit] * terms[unit])
                energies[level, pair], products[level, pair], pair = energy, product, previous[pair]
