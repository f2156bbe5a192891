"""How far a trace-norm solution is from the global optimum.

With R the negative slopes of the loss, alpha is optimal when |X' R Y|_2 <= lambda and <alpha, X' R Y> is lambda times
its trace norm.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from sparkcf.arrays import Floats, Sparse
from sparkcf.engine.shards import Shards
from sparkcf.models.predictor import with_zero_row
from sparkcf.models.spectral.elimination import Coordinates
from sparkcf.models.spectral.problem import Problem, Solution
from sparkcf.models.spectral.rounds import Prepared, solve
from sparkcf.models.spectral.settings import SpectralSettings

_BLOCK_WIDTH = 8
# Singular values below this share of the largest are taken for 0.
_NEGLIGIBLE = 0.01


def verdict(measures: dict[str, Any], strength: float, objective: float, most_rank: int | None) -> dict[str, Any]:
    singular = measures["singular_values"]
    rank = int((singular > _NEGLIGIBLE * singular.max(initial=1e-3)).sum())
    findings: dict[str, Any] = {"effective_rank": rank}
    if "dual_norm" in measures:
        norm, ratio = float(singular.sum()), measures["dual_norm"] / strength
        # The Frank-Wolfe gap, over the alphas whose penalty alone is no more than the present objective.
        gap = abs(strength * norm - measures["alignment"]) + max(ratio - 1, 0) * objective
        findings["certificate"] = {
            "dual_norm_over_lambda": ratio,
            "relative_gap": gap / objective,
            "optimal": ratio < 1.02,
        }
        findings["rank_limited"] = rank == most_rank and ratio >= 1.02
    return findings


@dataclass(frozen=True)
class _Residuals:
    matrix: Sparse  # (users, items + 1)
    features: Sparse
    history: Sparse
    alignment: float


def residual_norm(
    shards: Shards,
    problem: Problem,
    features: Floats,
    solution: Solution,
    coordinates: Coordinates,
    settings: SpectralSettings,
) -> dict[str, float]:
    """By block Lanczos, which approaches the norm from below. X is [sqrt(dirac) I, features]."""
    own, items = math.sqrt(problem.items.dirac), len(features)
    start = solution.items[:, :-1] @ np.random.default_rng(0).standard_normal(
        (solution.items.shape[1] - 1, _BLOCK_WIDTH)
    )
    start += np.random.default_rng(1).standard_normal(start.shape) * (start.std() + 1e-6)
    block = np.vstack([own * start, features.T @ start])
    bases: list[Floats] = []
    images = []
    with shards.map(_residuals, problem, solution, coordinates) as residuals:
        for _ in range(settings.certificate_steps):
            block = np.linalg.qr(np.hstack([*bases, block]))[0][:, sum(each.shape[1] for each in bases) :]
            if not block.shape[1]:
                break
            probe = with_zero_row(own * block[:items] + features @ block[items:]).astype(np.float32)
            by_features, by_history, alignment = residuals.total(_forward, probe)
            back = residuals.total(_backward, probe, by_features, by_history, problem.users.dirac)[:-1]
            bases.append(block)
            images.append(block := np.vstack([own * back, features.T @ back]))
    # |T T' v| for a unit v of the Krylov space is at most |T|^2, and closer to it than v' T T' v.
    return {"dual_norm": math.sqrt(np.linalg.norm(np.hstack(images), 2)), "alignment": alignment}


def _residuals(shard: Prepared, problem: Problem, solution: Solution, coordinates: Coordinates) -> _Residuals:
    block, items = shard.block, len(solution.items)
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
