"""A worker's part: solving for each user's own row of B, given everything else."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import scipy.linalg
import scipy.sparse as sp

from sparkcf.core.arrays import Floats, Ints, Sparse
from sparkcf.core.numerics.batches import Layout, fill, lay_out
from sparkcf.core.numerics.compiled import compiled, compiling, laid_out
from sparkcf.core.stored import stored
from sparkcf.core.users import Users
from sparkcf.models.predictor import with_zero_row
from sparkcf.models.spectral.factored.loops import LANES, MOST_CG_STEPS, solve_squared
from sparkcf.models.spectral.kernels import history_features
from sparkcf.models.spectral.losses import Loss, Squared
from sparkcf.models.spectral.problem import Problem, Solution

_MOST_NEWTON_STEPS = 30


@dataclass(frozen=True)
class Block:
    """The users who have ratings, in the layout's order. Padding points one past the last item, at factors of 0."""

    layout: Layout
    items: Ints
    targets: Floats
    counts: Ints
    features: Sparse

    @classmethod
    def of(cls, users: Users, problem: Problem, features: Sparse) -> "Block":
        ratings = users.ratings
        layout, source = lay_out(ratings.indptr)
        items = fill(ratings.indices, source, ratings.shape[1])
        targets = fill(problem.units.targets(ratings.data), source, 0)
        return cls(layout, items, targets, users.counts[layout.rows].astype(np.float32), features[layout.rows])

    def matrix(self, values: Floats, items: int) -> Sparse:
        """Returns (users, items + 1) with one value per slot."""
        return sp.csr_matrix((values, self.items, self.layout.indptr), (len(self.counts), items + 1))

    def history(self, weight: float, items: int) -> Sparse:
        scale = np.sqrt(np.float32(weight) / self.counts)
        return self.matrix(np.repeat(scale, np.diff(self.layout.indptr)), items)


@stored("spectral.coordinates", "to_row to_factors curvature")
@dataclass(frozen=True)
class Coordinates:
    """Where the prior is the identity and a typical user's curvature is diagonal, so that few CG steps suffice."""

    to_row: Floats  # z @ to_row is the user's Dirac row of B
    to_factors: Floats  # z @ to_factors is what it adds to the user's factors
    curvature: Floats  # per rating

    @classmethod
    def of(cls, problem: Problem, solution: Solution, item_counts: Floats) -> "Coordinates":
        scale = problem.column_scale(problem.users, len(solution.prior) - 1)
        design = (
            design_table(solution.items)[:-1]
            * scale
            * np.sqrt(item_counts / item_counts.sum(), dtype=np.float32)[:, None]
        )
        curvature, basis = scipy.linalg.eigh((design.T @ design).astype(np.float64), solution.prior)
        return cls(*(each.astype(np.float32) for each in (basis.T, basis.T * scale, np.maximum(curvature, 0))))


@dataclass(frozen=True)
class Solved:
    factors: Floats  # (users, rank + 1)
    own: Floats  # the users' Dirac rows of B
    slopes: Floats  # per slot, 0 for padding
    pull: Floats  # (users, rank + 1): the loss's gradient in the factors
    loss: float


def design_table(items: Floats) -> Floats:
    """Returns what a user's factors and bias multiply: each item's factors, and 1."""
    table = with_zero_row(items)
    table[:-1, -1] = 1
    return table


def shared_factors(users: Users, problem: Problem, solution: Solution, features: Sparse) -> Floats:
    factors = features @ solution.user_map
    if problem.users.history:
        factors += history_features(users.ratings, problem.users.history) @ solution.history_map
    return factors


def solve_users(
    block: Block, shared: Floats, problem: Problem, items: Floats, coordinates: Coordinates, tolerance: float
) -> Solved:
    """Solves for each user's own row. `shared` is the part of their factors that comes from their features."""
    table = design_table(items)
    base = np.append(items[:, -1] + np.float32(problem.units.offset), np.float32(0))
    with compiling(problem.compiled and type(problem.loss) is Squared):
        loop = compiled(solve_squared)
    if loop:
        own, pull, slopes, loss = _solve_compiled(loop, block, shared, table, base, coordinates, tolerance)
    else:
        own, pull, slopes, loss = _solve_batches(block, shared, problem.loss, table, base, coordinates, tolerance)
    return Solved(shared + own @ coordinates.to_factors, own @ coordinates.to_row, slopes, pull, loss)


def _solve_compiled(
    loop: Callable[..., None],
    block: Block,
    shared: Floats,
    table: Floats,
    base: Floats,
    coordinates: Coordinates,
    tolerance: float,
) -> tuple[Floats, Floats, Floats, float]:
    width = table.shape[1]
    longest = np.diff(block.layout.indptr).max(initial=0)
    table, base, shared, to_factors, from_factors = laid_out(
        np.float32, table, base, shared, coordinates.to_factors, coordinates.to_factors.T
    )
    data = table, base, block.layout.indptr, block.items, block.targets, shared
    scratch = np.empty((width + 1) * (longest + LANES), np.float32), np.empty((6, width), np.float32)
    own = np.zeros_like(shared)
    pull = np.zeros_like(shared)
    slopes = np.zeros_like(block.targets)
    losses = np.zeros(len(shared))
    loop(*data, to_factors, from_factors, coordinates.curvature, tolerance, *scratch, own, pull, slopes, losses)
    return own, pull, slopes, float(losses.sum())


def _solve_batches(
    block: Block, shared: Floats, loss: Loss, table: Floats, base: Floats, coordinates: Coordinates, tolerance: float
) -> tuple[Floats, Floats, Floats, float]:
    own = np.empty_like(shared)
    pull = np.empty_like(shared)
    fitted = base.take(block.items)
    slopes = np.empty_like(block.targets)
    real = block.items < len(table) - 1
    for rows, slots, shape in block.layout:
        design = table.take(block.items[slots], 0).reshape(*shape, -1)
        mine = fitted[slots].reshape(shape)
        targets = block.targets[slots].reshape(shape)
        mask = real[slots].reshape(shape)
        mine += _times(design, shared[rows])
        system = _System(design, coordinates, block.counts[rows], tolerance)
        if isinstance(loss, Squared):
            own[rows], moved = system.solve(system.gather(targets - mine))
            mine += moved
        else:
            own[rows] = _newton(system, loss, mine, targets, mask)
        slope = loss.slope(mine, targets) * mask
        slopes[slots] = slope.ravel()
        pull[rows] = _transposed_times(design, slope.astype(design.dtype))
    return own, pull, slopes, float((loss.value(fitted, block.targets) * real).sum(dtype=np.float64))


@dataclass(frozen=True)
class _System:
    """(I + D' W D) z = right, for a batch of users, where D is the design in the given coordinates."""

    design: Floats
    coordinates: Coordinates
    counts: Floats
    tolerance: float

    def gather(self, values: Floats) -> Floats:
        return _transposed_times(self.design, values) @ self.coordinates.to_factors.T

    def solve(self, right: Floats, weights: Floats | None = None) -> tuple[Floats, Floats]:
        """Returns z and D z, by preconditioned conjugate gradients. Each user stops alone, whoever shares the batch."""
        mass = self.counts if weights is None else weights.sum(1)
        inverse = 1 / (1 + mass[:, None] * self.coordinates.curvature)
        solution = np.zeros_like(right)
        moved = np.zeros(self.design.shape[:2], right.dtype)
        residual = right.copy()
        direction = right * inverse
        size = _dots(residual, direction)
        enough = np.maximum(size * self.tolerance**2, 1e-20)
        for _ in range(MOST_CG_STEPS):
            unsolved = size > enough
            if not unsolved.any():
                break
            along = _times(self.design, direction @ self.coordinates.to_factors)
            image = direction + self.gather(along if weights is None else along * weights)
            step = unsolved * size / np.maximum(_dots(direction, image), 1e-30)
            solution += step * direction
            moved += step * along
            residual -= step * image
            scaled = residual * inverse
            previous = size
            size = _dots(residual, scaled)
            direction = scaled + unsolved * size / np.maximum(previous, 1e-30) * direction
        return solution, moved


def _newton(system: _System, loss: Loss, fitted: Floats, targets: Floats, mask: Floats) -> Floats:
    """Returns the users' own rows by damped Newton steps, which update `fitted` in place."""

    def cost(own: Floats, fitted: Floats) -> Floats:
        return (loss.value(fitted, targets) * mask).sum(1, keepdims=True, dtype=np.float64) + 0.5 * _dots(own, own)

    own = np.zeros((len(fitted), system.design.shape[2]), fitted.dtype)
    unsolved = np.ones((len(fitted), 1), bool)
    for _ in range(_MOST_NEWTON_STEPS):
        descent = -own - system.gather((loss.slope(fitted, targets) * mask).astype(own.dtype))
        change, moved = system.solve(descent * unsolved, (loss.curvature(fitted, targets) * mask).astype(own.dtype))
        step = np.ones((len(own), 1), own.dtype)
        now = cost(own, fitted)
        while True:
            is_worse = cost(own + step * change, fitted + step * moved) > now * (1 + 1e-6)
            to_halve = is_worse & (step > 1e-4)
            if not to_halve.any():
                break
            step[to_halve] /= 2
        own += step * change
        fitted += step * moved
        unsolved &= _dots(descent, change) > max(system.tolerance**2, 1e-8)
        if not unsolved.any():
            break
    return own


def _times(design: Floats, vectors: Floats) -> Floats:
    return (design @ vectors[:, :, None])[:, :, 0]


def _transposed_times(design: Floats, values: Floats) -> Floats:
    return (values[:, None, :] @ design)[:, 0]


def _dots(left: Floats, right: Floats) -> Floats:
    return np.einsum("ij,ij->i", left, right)[:, None]
