"""Each item regressed on the items that list it as a neighbour: all at once, by conjugate gradients."""

import numpy as np

from sparkcf.backends.backend import Shards
from sparkcf.core.arrays import Floats, Ints
from sparkcf.core.interactions import Interactions
from sparkcf.core.numerics.batches import chunks
from sparkcf.core.numerics.sparse import scatter_add
from sparkcf.ranking.signals.data import SequenceShard, SignalData
from sparkcf.ranking.signals.links import Links
from sparkcf.ranking.signals.neighbours import fit_neighbours

REGRESSION = "regression"
_RIDGE, _STEPS = 2.0, 2
# A step costs a hundred times the pairs, so large data is sampled down to the larger of these.
_ENOUGH_PAIRS, _ENOUGH_PAIRS_PER_ITEM = 1_000_000, 50
_CELLS_PER_BLOCK, _FEWEST_USERS_PER_BLOCK = 500_000, 12


def fit(data: SignalData) -> Links:
    return fit_regression(data.shards, fit_neighbours(data), float(data.counts[: data.dataset.head].sum()))


def fit_regression(shards: Shards[SequenceShard], neighbours: Links, pairs: float) -> Links:
    real = (neighbours.weights > 0) & (neighbours.targets < len(neighbours.targets))  # within the head
    targets = neighbours.targets * (neighbours.targets < len(neighbours.targets))
    share = max(_ENOUGH_PAIRS, _ENOUGH_PAIRS_PER_ITEM * len(targets)) / pairs

    def per_target(left: Floats, right: Floats) -> Floats:
        return np.bincount(targets.ravel(), (left * right).ravel(), len(targets)).astype(np.float32) + np.float32(1e-20)

    residual, counts = shards.sending(targets).aggregate(_gram_times, share, targets, None)
    residual, counts = residual * real, counts[:, None].astype(np.float32)
    ridge = _RIDGE * np.sqrt(counts.mean() * (counts + 1e-3)) + np.float32(1e-6)
    weights, direction = np.zeros_like(residual), residual / (counts + ridge)
    size = per_target(residual, direction)
    for _ in range(_STEPS):
        image = shards.sending(targets, direction).aggregate(_gram_times, share, targets, direction)[0]
        image = image * real + ridge * direction
        step = (size / per_target(direction, image))[targets]
        weights += step * direction
        residual -= step * image
        previous, size = size, per_target(residual, scaled := residual / (counts + ridge))
        direction = scaled + (size / previous)[targets] * direction
    return Links(targets, weights)


def _gram_times(shard: SequenceShard, share: float, targets: Ints, weights: Floats | None) -> tuple[Floats, Floats]:
    """X' U X weights at the links alone, and X' U X's diagonal. With no weights, X' U X there. U is count^-1/2."""
    pairs: Interactions = shard.sequences.pairs.kept(shard.sequences.is_latest)[np.flatnonzero(shard.draws < share)]
    pairs = pairs.leading(len(targets))
    total, count, rows = np.zeros(targets.shape, np.float32), pairs.item_count, pairs.rows
    user_weights = np.maximum(pairs.counts, 1).astype(np.float32)[rows] ** -0.5
    size = max(_CELLS_PER_BLOCK // count + 1, _FEWEST_USERS_PER_BLOCK)
    fitted = np.zeros((size * count, 1), np.float32)
    for part in chunks(len(pairs), size):
        entries = slice(pairs.indptr[part.start], pairs.indptr[part.stop])
        items, firsts = pairs.items[entries], (rows[entries] - part.start) * np.int32(count)
        cells = targets.take(items, 0) + firsts[:, None]
        if weights is None:
            fitted[firsts + items] = 1
        else:
            scatter_add(fitted, cells, weights.take(items, 0), np.ones((len(items), 1)))
        scatter_add(total, items[:, None], user_weights[entries, None], fitted.ravel().take(cells))
        if 10 * cells.size < len(fitted):
            fitted.ravel()[firsts + items if weights is None else cells] = 0
        else:
            fitted.fill(0)
    return total, np.bincount(pairs.items, user_weights, count)
