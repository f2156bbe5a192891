"""The signals' loops to compile. The modules that call them have their plain versions."""

import numpy as np

from sparkcf.core.arrays import Bools, Floats, Ints
from sparkcf.core.numerics.compiled import exponential, packed_key, replace_least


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
    """Fills each row of `keys` with the strongest links of the item `own[row]`, as a heap whose least comes first.

    Each anchor of that item votes for the entries from `firsts` to before `lasts`. A vote is the anchor's weight, or
    `by_lag`'s if that has rows. `sums` is scratch that comes as zeros, and `bits` is the same memory.
    """
    window = by_lag.shape[1] // 2
    for row in range(len(own)):
        count = 0  # of the items in `touched`
        work = 0
        for number in range(indptr[row], indptr[row + 1]):
            work += lasts[number] - firsts[number]
        is_dense = not window and work > 2 * len(sums)  # looking through every item then beats keeping track
        for number in range(indptr[row], indptr[row + 1]):
            anchor = anchors[number]
            weight = weights[number]
            if is_dense:
                for entry in range(np.uint64(firsts[number]), np.uint64(lasts[number])):
                    sums[np.uint32(items[entry])] += weight
                continue
            for entry in range(firsts[number], lasts[number]):
                if window:
                    ahead = np.int8(baskets[anchor] - baskets[entry])
                    weight = by_lag[1 + (ahead > 0) - (ahead < 0), entry - anchor + window]
                item = np.uint32(items[np.uint32(entry)])
                touched[count] = item
                count += (sums[item] == 0) & (weight > 0)
                sums[item] += weight
        heap = keys[row]
        for number in range(len(sums) if is_dense else count):
            item = np.uint32(number if is_dense else touched[number])
            sums[item] *= column_scale[item]
            key = packed_key(item, bits[item])
            sums[item] = 0
            if key > heap[0] and item != own[row]:
                replace_least(heap, key)


def votes(
    indptr: Ints,
    sources: Ints,
    strengths: Floats,
    targets: Ints,
    weights: Floats,
    sums: Floats,
    ends: Ints,
    items: Ints,
    values: Floats,
) -> None:
    """Adds up each query's links into `ends`, `items` and `values`, a CSR matrix. `sums` is scratch, of zeros."""
    count = 0
    for row in range(len(indptr) - 1):
        named = count
        for entry in range(indptr[row], indptr[row + 1]):
            source = np.uint32(sources[entry])
            strength = strengths[entry]
            for link in range(targets.shape[1]):
                item = np.uint32(targets[source, link])
                items[np.uint32(named)] = item
                named += sums[item] == 0
                sums[item] += strength * weights[source, link]
        for entry in range(count, named):  # an item whose sum came back to 0 is named twice, and taken once
            item = np.uint32(items[np.uint32(entry)])
            items[np.uint32(count)] = item
            values[np.uint32(count)] = sums[item]
            count += sums[item] != 0
            sums[item] = 0
        ends[row + 1] = count


def votes_in_pool(indptr: Ints, sources: Ints, strengths: Floats, columns: Ints, weights: Floats, sums: Floats) -> None:
    """Fills `sums`, which is (queries, pool), with each query's summed links."""
    for row in range(len(sums)):
        total = sums[row]
        total[:] = 0  # which also brings it into the cache
        for entry in range(indptr[row], indptr[row + 1]):
            source = np.uint32(sources[entry])
            strength = strengths[entry]
            for link in range(columns.shape[1]):
                total[np.uint32(columns[source, link])] += strength * weights[source, link]


def votes_by_view(
    indptr: Ints,
    sources: Ints,
    views: Floats,
    targets: Ints,
    weights: Floats,
    candidates: Ints,
    filled: Bools,
    slots: Ints,
    found: Ints,
    sums: Floats,
) -> None:
    """Adds the votes for the candidates to `sums`, (queries, views, slots). `slots` and `found` are scratch."""
    for row in range(len(candidates)):
        for slot in range(candidates.shape[1]):
            if filled[row, slot]:
                slots[candidates[row, slot]] = slot + 1
        for entry in range(indptr[row], indptr[row + 1]):
            source = np.uint32(sources[entry])
            count = 0
            for link in range(targets.shape[1]):  # most miss, and a branch on that would often be mispredicted
                found[np.uint32(count)] = link
                count += slots[np.uint32(targets[source, link])] != 0
            for number in range(count):
                hit = np.uint32(found[number])
                place = np.uint32(slots[np.uint32(targets[source, hit])] - 1)
                weight = weights[source, hit]
                for view in range(views.shape[1]):
                    sums[row, view, place] += weight * views[entry, view]
        for slot in range(candidates.shape[1]):
            slots[candidates[row, slot]] = 0


def gram_times(
    indptr: Ints, items: Ints, user_weights: Floats, targets: Ints, weights: Floats, fitted: Floats, total: Floats
) -> None:
    """Adds G W at the links to `total`, or G if `weights` has no rows. `fitted` is scratch that comes as zeros."""
    for user in range(len(user_weights)):
        seen = items[indptr[user] : indptr[user + 1]]
        for item in seen:
            if not len(weights):
                fitted[item] = 1
                continue
            for link in range(targets.shape[1]):
                fitted[np.uint32(targets[np.uint32(item), link])] += weights[np.uint32(item), link]
        for item in seen:
            sums, linked = total[item], targets[item]
            for link in range(len(linked)):
                sums[link] += user_weights[user] * fitted[np.uint32(linked[link])]
        if not len(weights):
            fitted[seen] = 0
        elif 10 * len(seen) * targets.shape[1] > len(fitted):
            fitted[:] = 0
        else:
            for item in seen:
                for target in targets[item]:
                    fitted[np.uint32(target)] = 0


def add_product(
    left_indptr: Ints,
    left_columns: Ints,
    right_indptr: Ints,
    right_columns: Ints,
    left: Floats,
    right: Floats,
    sums: Floats,
    total: Floats,
) -> None:
    """Adds the product of two CSR matrices to `total`. `sums` is scratch that comes as zeros."""
    for row in range(len(total)):
        for entry in range(left_indptr[row], left_indptr[row + 1]):
            inner = left_columns[entry]
            for other in range(np.uint64(right_indptr[inner]), np.uint64(right_indptr[inner + 1])):
                sums[np.uint32(right_columns[other])] += left[entry] * right[other]
        for column in range(len(sums)):
            total[row, column] += sums[column]
            sums[column] = 0


def clipped_exponentials(values: Floats, low: np.float32, high: np.float32) -> None:
    for place in range(len(values)):
        value = values[place] if values[place] > low else low
        values[place] = exponential(value if value < high else high)
