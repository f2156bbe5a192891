"""What each shard computes for the factored solver."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sparkcf.core.arrays import Bools, Floats
from sparkcf.core.holdout import RatedPairs
from sparkcf.core.metrics import squared_error
from sparkcf.core.users import UserShard
from sparkcf.models.predictor import with_zero_row
from sparkcf.models.spectral.factored.elimination import Block, Coordinates, Solved, design_table, solve_users
from sparkcf.models.spectral.problem import Problem, Solution
from sparkcf.models.validation import judged_ratings


@dataclass(frozen=True)
class SolverShard:
    block: Block
    held_out: RatedPairs  # by rows of the block


class GradientSums(NamedTuple):
    loss: float
    own_gram: Floats  # of the users' Dirac rows
    factor_gram: Floats  # of their factors, once for each rating
    to_items: Floats
    to_user_map: Floats
    to_history_map: Floats
    validation: Floats
    validation_loss: float
    squares_by_rank: Floats  # the validation rows' squared errors with only the first 1, 2, ... factors


def prepare(shard: UserShard, problem: Problem, trained_items: Bools, everything: bool) -> SolverShard:
    users = shard.visible(everything)
    block = Block.of(users, problem, problem.users.kernel.features(users))
    rows, items, ratings = judged_ratings(shard, trained_items & (not everything))
    place = np.zeros(len(users), np.int32)
    place[block.layout.rows] = np.arange(len(block.counts))
    return SolverShard(block, RatedPairs(place[rows], items, ratings))


def solve(block: Block, problem: Problem, solution: Solution, coordinates: Coordinates, tolerance: float) -> Solved:
    shared = block.features @ solution.user_map
    if problem.users.history:
        shared += block.history(problem.users.history, len(solution.items)) @ with_zero_row(solution.history_map)
    return solve_users(block, shared, problem, solution.items, coordinates, tolerance)


def loss_and_gradient(
    shard: SolverShard, problem: Problem, solution: Solution, coordinates: Coordinates, tolerance: float
) -> GradientSums:
    """Returns a shard's sums. Each user's own row is at its optimum, so the gradient needs no term for its move."""
    block = shard.block
    count = len(solution.items)
    solved = solve(block, problem, solution, coordinates, tolerance)
    to_history = solution.history_map
    if problem.users.history:
        to_history = (block.history(problem.users.history, count).T @ solved.pull)[:-1]
    to_items = (block.matrix(solved.slopes, count).T @ design_table(solved.factors)[:-1])[:-1]
    rows, items, ratings = shard.held_out
    biases = solved.factors[rows, -1] + solution.items[items, -1] + problem.units.offset
    by_rank = np.cumsum(solved.factors[rows, :-1] * solution.items[items, :-1], 1) + biases[:, None]
    fitted = by_rank[:, -1]
    targets = problem.units.targets(ratings)
    own = solved.own.astype(np.float64)
    return GradientSums(
        loss=solved.loss,
        own_gram=own.T @ own,
        factor_gram=(solved.factors.T * block.counts) @ solved.factors,
        to_items=to_items,
        to_user_map=block.features.T @ solved.pull,
        to_history_map=to_history,
        validation=squared_error(problem.units.ratings(fitted), ratings, problem.units.scale),
        validation_loss=float(problem.loss.value(fitted, targets).sum(dtype=np.float64)),
        squares_by_rank=np.square(by_rank - targets[:, None]).sum(0, np.float64),
    )


def feature_moments(shard: UserShard, problem: Problem) -> Floats:
    """Returns the users' features, summed over their ratings."""
    return problem.users.kernel.features(shard.users).T @ shard.users.counts.astype(np.float64)
