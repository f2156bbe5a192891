"""How far a trace-norm solution is from the global optimum.

With R the negative slopes of the loss, alpha is optimal when |X' R Y|_2 <= lambda and <alpha, X' R Y> is lambda times
its trace norm.
"""

import math
from dataclasses import dataclass
from typing import TypedDict

import numpy as np

from sparkcf.backends.backend import Shards
from sparkcf.core.arrays import Floats, Sparse
from sparkcf.models.predictor import with_zero_row
from sparkcf.models.spectral.factored.elimination import Coordinates
from sparkcf.models.spectral.factored.rounds import SolverShard, solve
from sparkcf.models.spectral.problem import Problem, Solution
from sparkcf.models.spectral.settings import SpectralSettings
from sparkcf.models.spectral.solver import Measures

STATIONARY_RATIO = 1.02
_BLOCK_WIDTH = 8
# Singular values below this share of the largest are taken for 0.
_NEGLIGIBLE = 0.01


class Certificate(TypedDict):
    objective: str  # which one it speaks of: "trace" or "concave"
    dual_norm_over_lambda: float
    relative_gap: float
    optimal: bool  # globally, for the trace norm; the concave penalty can only be shown to be stationary


def effective_rank(singular: Floats) -> int:
    return int((singular > _NEGLIGIBLE * singular.max(initial=1e-3)).sum())


def certificate(measures: Measures, strength: float, objective: float) -> Certificate | None:
    """Returns how far the solution is from the optimum, or None if that was not measured."""
    if measures.dual_norm is None:
        return None
    slopes = 1 if measures.slopes is None else measures.slopes
    norm = float((slopes * measures.singular_values).sum())
    ratio = measures.dual_norm / strength
    # The Frank-Wolfe gap, over the alphas whose penalty alone is no more than the present objective.
    gap = abs(strength * norm - measures.alignment) + max(ratio - 1, 0) * objective
    return Certificate(
        objective="trace" if measures.slopes is None else "concave",
        dual_norm_over_lambda=ratio,
        relative_gap=gap / max(objective, 1e-30),
        optimal=measures.slopes is None and ratio < STATIONARY_RATIO,
    )


@dataclass(frozen=True)
class _Residuals:
    matrix: Sparse  # (users, items + 1)
    features: Sparse
    history: Sparse
    alignment: float


def residual_norm(
    shards: Shards[SolverShard],
    problem: Problem,
    features: Floats,
    solution: Solution,
    coordinates: Coordinates,
    settings: SpectralSettings,
) -> tuple[float, float]:
    """Returns the dual norm, by block Lanczos from below, and the alignment. X is [sqrt(dirac) I, features]."""
    own = math.sqrt(problem.items.dirac)
    items = len(features)
    start = solution.items[:, :-1] @ np.random.default_rng(0).standard_normal(
        (solution.items.shape[1] - 1, _BLOCK_WIDTH)
    )
    start += np.random.default_rng(1).standard_normal(start.shape) * (start.std() + 1e-6)
    block = np.vstack([own * start, features.T @ start])
    bases: list[Floats] = []
    images = []
    with shards.map(_residuals, problem, solution, coordinates).cached() as residuals:
        for _ in range(settings.certificate_steps):
            block = np.linalg.qr(np.hstack([*bases, block]))[0][:, sum(each.shape[1] for each in bases) :]
            if not block.shape[1]:
                break
            probe = with_zero_row(own * block[:items] + features @ block[items:]).astype(np.float32)
            by_features, by_history, alignment = residuals.aggregate(_forward, probe)
            back = residuals.aggregate(_backward, probe, by_features, by_history, problem.users.dirac)[:-1]
            bases.append(block)
            block = np.vstack([own * back, features.T @ back])
            images.append(block)
    # |T T' v| for a unit v of the Krylov space is at most |T|^2, and closer to it than v' T T' v.
    return math.sqrt(np.linalg.norm(np.hstack(images), 2)), alignment


def _residuals(shard: SolverShard, problem: Problem, solution: Solution, coordinates: Coordinates) -> _Residuals:
    block = shard.block
    items = len(solution.items)
    solved = solve(block, problem, solution, coordinates, 1e-3)
    alignment = -float(np.sum(solved.pull[:, :-1] * solved.factors[:, :-1], dtype=np.float64))
    return _Residuals(
        block.matrix(-solved.slopes, items), block.features, block.history(problem.users.history, items), alignment
    )


def _forward(shard: _Residuals, probe: Floats) -> tuple[Floats, Floats, float]:
    by_user = shard.matrix @ probe
    return shard.features.T @ by_user, with_zero_row((shard.history.T @ by_user)[:-1]), shard.alignment


def _backward(shard: _Residuals, probe: Floats, by_features: Floats, by_history: Floats, dirac: float) -> Floats:
    return shard.matrix.T @ (dirac * (shard.matrix @ probe) + shard.features @ by_features + shard.history @ by_history)
