"""The experiments of Abernethy, Bach, Evgeniou and Vert, "Collaborative filtering in Hilbert spaces with spectral
regularization"."""

import math
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from pyspark.sql import SparkSession

from sparkcf.core.metrics import curve_areas
from sparkcf.evaluation.in_process import Frames, fit_locally
from sparkcf.evaluation.papers.runs import FOLDS, Fold, Outcome, mean_over_folds, random_folds
from sparkcf.evaluation.reports import plots
from sparkcf.evaluation.reports.page import Section

_WEIGHTS = (0.0, 0.1, 0.3, 0.6, 1.0)
_SIMULATED = {"size": 60, "features": 6, "observed": 3, "share": 0.25, "noise": 0.3}
_LAMBDAS = {"trace": (0.25, 0.5, 1.0, 2.0, 4.0, 8.0), "rank": (0.001, 0.004, 0.015, 0.06, 0.25, 1.0)}


def simulation(spark: SparkSession) -> Outcome:
    """z = x' B y + noise, where only some of the features of x and y are observed."""
    cases = [("trace", 40, strength) for strength in _LAMBDAS["trace"]]
    cases += [("rank", rank, strength) for rank in (2, 4, 6, 10) for strength in _LAMBDAS["rank"]]
    means = mean_over_folds(spark, [_simulated(seed) for seed in range(FOLDS)], _simulation_error, cases)
    curves: dict[str, tuple[list[float], list[float]]] = {}
    for (penalty, rank, strength), figures in zip(cases, means):
        strengths, errors = curves.setdefault("trace norm" if penalty == "trace" else f"rank {rank}", ([], []))
        strengths.append(strength)
        errors.append(figures.get("mse", math.inf))
    rows: list[list[Any]] = [
        [name, min(mse), f"{at[int(np.argmin(mse))]:g}", mse[0]] for name, (at, mse) in curves.items()
    ]
    best, second = sorted([rows[0], min(rows[1:], key=lambda row: row[1])], key=lambda row: row[1])
    note = (
        "{size} x {size} pairs, {share:.0%} of them for training; {observed} of {features} features observed; noise "
        "{noise}; eta = zeta = 0.5; five draws. As in the paper, each row's best lambda is read off the test error."
    ).format(**_SIMULATED)
    header = ["penalty", "lowest test MSE", "at lambda", "MSE at the least lambda"]
    section = Section(
        "Simulation", note, header, rows, [plots.lines("Simulation", "lambda", "test MSE", curves, log_x=True)]
    )
    return Outcome(
        f"In the simulation, {best[0]} wins, with MSE {best[1]:.4f} against {second[1]:.4f} for {second[0]}.",
        [section],
        rows,
    )


def weight_grid(spark: SparkSession, folds: list[Fold]) -> Outcome:
    cases = list(product(_WEIGHTS, _WEIGHTS))
    errors = {
        case: each.get("mse", math.inf) for case, each in zip(cases, mean_over_folds(spark, folds, _grid_error, cases))
    }
    best = min(errors, key=errors.__getitem__)
    corner = min(errors[eta, zeta] for eta in (0.0, 1.0) for zeta in (0.0, 1.0))
    rows = [[f"zeta {zeta:g}", *(errors[eta, zeta] for eta in _WEIGHTS)] for zeta in _WEIGHTS]
    header = ["test MSE", *(f"eta {eta:g}" for eta in _WEIGHTS)]
    note = "Five folds, trace norm, and no history kernel, as in the paper."
    section = Section("Kernel weights, MovieLens 100K", note, header, rows, [plots.weight_map("Test MSE", errors)])
    verdict = (
        f"The grid is best at eta {best[0]:g}, zeta {best[1]:g}: MSE {errors[best]:.4f}, "
        f"against {corner:.4f} at the best corner."
    )
    return Outcome(verdict, [section], rows)


def drug_targets(spark: SparkSession, folder: Path) -> Outcome:
    cases = [0.0, None]
    means = mean_over_folds(spark, random_folds(read_interactions(folder, "gpcr")), _areas, cases)
    rows: list[list[Any]] = [
        [name, each.get("auc"), each.get("aupr")] for name, each in zip(("Dirac", "both similarities"), means)
    ]
    section = Section(
        "Drug-target interactions, GPCRs", "Logistic loss, five folds over pairs.", ["kernels", "AUC", "AUPR"], rows
    )
    before, after = (each.get("auc", math.nan) for each in means)
    return Outcome(f"On GPCRs, the similarity kernels take AUC from {before:.3f} to {after:.3f}.", [section], rows)


def read_interactions(folder: Path, family: str) -> Frames:
    """Yamanishi and others' square matrices as tables of pairs. Targets are the users, and drugs the items."""
    parts = ("admat_dgc", "simmat_dg", "simmat_dc")
    matrices = (pd.read_csv(folder / f"{family}_{part}.txt", sep="\t", index_col=0) for part in parts)
    interactions, targets, drugs = (matrix.stack().astype(float).reset_index() for matrix in matrices)
    return Frames(interactions, user_kernel=targets, item_kernel=drugs)


def _simulated(seed: int) -> Fold:
    rng, size, width = np.random.default_rng(seed), int(_SIMULATED["size"]), int(_SIMULATED["features"])
    x, y = rng.standard_normal((2, size, width))
    z = x @ rng.standard_normal((width, width)) @ y.T / width + _SIMULATED["noise"] * rng.standard_normal((size, size))
    seen = [each[:, : int(_SIMULATED["observed"])] for each in (x, y)]
    pairs, *kernels = (pd.DataFrame(each).stack().reset_index() for each in (z, *(s @ s.T / s.shape[1] for s in seen)))
    trains = rng.random(len(pairs)) < _SIMULATED["share"]
    return Frames(pairs[trains], user_kernel=kernels[0], item_kernel=kernels[1]), pairs[~trains]


def _simulation_error(fold: Fold, case: tuple[str, int, float]) -> dict[str, float]:
    plain: dict[str, Any] = {
        "eta": 0.5,
        "zeta": 0.5,
        "history": 0,
        "biases": False,
        "standardize": False,
        "validation": 0,
    }
    model = fit_locally("spectral", fold[0], penalty=case[0], rank=case[1], lambda_=case[2], **plain)
    return {"mse": model.errors(fold[1])["rmse"] ** 2}


def _grid_error(fold: Fold, case: tuple[float, float]) -> dict[str, float]:
    model = fit_locally("spectral", fold[0], penalty="trace", eta=case[0], zeta=case[1], history=0, certificate_steps=0)
    return {"mse": model.errors(fold[1])["rmse"] ** 2}


def _areas(fold: Fold, weight: float | None) -> dict[str, float]:
    frames, test = fold
    model = fit_locally("spectral", frames, penalty="trace", loss="logistic", eta=weight, zeta=weight)
    negatives, positives = pd.crosstab(test.iloc[:, 2].to_numpy(), model.predict(test)).to_numpy()
    areas = curve_areas(negatives, positives)
    return {name: area for name, area in areas.items() if area is not None}
