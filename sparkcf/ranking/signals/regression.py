"""Each item regressed on the items that list it as a neighbour: all at once, by conjugate gradients."""

import numpy as np

from sparkcf.backends.backend import Shards
from sparkcf.core.arrays import Floats, Ints
from sparkcf.core.interactions import Interactions
from sparkcf.core.numerics.batches import chunks
from sparkcf.core.numerics.compiled import compiled, laid_out
from sparkcf.core.numerics.sparse import scatter_add
from sparkcf.ranking.signals import loops
from sparkcf.ranking.signals.data import SequenceShard, SignalData
from sparkcf.ranking.signals.links import Links
from sparkcf.ranking.signals.neighbours import fit_neighbours

REGRESSION = "regression"
_RIDGE = 2.0
_STEPS = 2
_CELLS_PER_BLOCK = 500_000
_FEWEST_USERS_PER_BLOCK = 12


def fit(data: SignalData) -> Links:
    pairs = float(data.counts[: data.dataset.head].sum())
    return fit_regression(data.shards, fit_neighbours(data), data.dataset.budgets.regression_pairs / pairs)


def fit_regression(shards: Shards[SequenceShard], neighbours: Links, user_share: float) -> Links:
    """Returns the neighbours' links within the head, with the weights of a ridge regression on a share of the users.

    Each target has a linear system of its own. Its unknowns are spread over the table, wherever it is linked to.
    """
    head = len(neighbours.targets)
    is_in_head = neighbours.targets < head
    is_link = (neighbours.weights > 0) & is_in_head
    targets = neighbours.targets * is_in_head

    def dot_by_target(left: Floats, right: Floats) -> Floats:
        return np.bincount(targets.ravel(), (left * right).ravel(), head).astype(np.float32) + np.float32(1e-20)

    right_side, diagonal = shards.aggregate(_gram_times, user_share, targets, None)
    diagonal = diagonal[:, None].astype(np.float32)
    ridge = _RIDGE * np.sqrt(diagonal.mean() * (diagonal + 1e-3)) + np.float32(1e-6)

    residual = right_side * is_link
    weights = np.zeros_like(residual)
    direction = residual / (diagonal + ridge)
    residual_size = dot_by_target(residual, direction)
    for steps_left in reversed(range(_STEPS)):
        product, _ = shards.aggregate(_gram_times, user_share, targets, direction)
        product = product * is_link + ridge * direction
        step = (residual_size / dot_by_target(direction, product))[targets]
        weights += step * direction
        if not steps_left:
            break
        residual -= step * product
        preconditioned = residual / (diagonal + ridge)
        new_size = dot_by_target(residual, preconditioned)
        direction = preconditioned + (new_size / residual_size)[targets] * direction
        residual_size = new_size
    return Links(targets, weights)


def _gram_times(
    shard: SequenceShard, user_share: float, targets: Ints, weights: Floats | None
) -> tuple[Floats, Floats]:
    """Returns G W at the links, or G itself there if there are no weights W, and G's diagonal.

    G is the Gram matrix X' U X of who has seen what, where U weighs a user by 1 / sqrt(their items).
    """
    head = len(targets)
    latest = shard.sequences.pairs.kept(shard.sequences.is_latest)
    pairs = latest[np.flatnonzero(shard.draws < user_share)].leading(head)
    by_user = np.maximum(pairs.counts, 1).astype(np.float32) ** -0.5
    diagonal = np.bincount(pairs.items, by_user[pairs.rows], head)

    total = np.zeros(targets.shape, np.float32)
    if loop := compiled(loops.gram_times, exact=True):
        table = np.zeros((0, 0), np.float32) if weights is None else weights
        indptr, items, targets = laid_out(np.int32, pairs.indptr, pairs.items, targets)
        loop(indptr, items, by_user, targets, *laid_out(np.float32, table, np.zeros(head)), total)
    else:
        _add_gram_times(pairs, by_user, targets, weights, total)
    return total, diagonal


def _add_gram_times(pairs: Interactions, by_user: Floats, targets: Ints, weights: Floats | None, total: Floats) -> None:
    """The plain version of `loops.gram_times`."""
    head = len(targets)
    rows = pairs.rows
    user_weights = by_user[rows]
    users_per_block = max(_CELLS_PER_BLOCK // head + 1, _FEWEST_USERS_PER_BLOCK)
    fitted = np.zeros((users_per_block * head, 1), np.float32)  # X W for one block of users, flat
    for part in chunks(len(pairs), users_per_block):
        entries = slice(pairs.indptr[part.start], pairs.indptr[part.stop])
        items = pairs.items[entries]
        row_starts = (rows[entries] - part.start) * np.int32(head)
        cells = targets.take(items, 0) + row_starts[:, None]
        if weights is None:
            written = row_starts + items
            fitted[written] = 1
        else:
            written = cells
            scatter_add(fitted, cells, weights.take(items, 0), np.ones((len(items), 1)))
        scatter_add(total, items[:, None], user_weights[entries, None], fitted.ravel().take(cells))
        if 10 * cells.size < len(fitted):  # clearing a few cells is sooner than clearing all
            fitted.ravel()[written] = 0
        else:
            fitted.fill(0)
