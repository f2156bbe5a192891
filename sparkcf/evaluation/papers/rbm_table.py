"""Table I of Verma, Patel and Majumdar, "Collaborative Filtering with Label Consistent Restricted Boltzmann
Machine"."""

from dataclasses import replace
from typing import Any

from pyspark.sql import SparkSession

from sparkcf.evaluation.in_process import fit_locally
from sparkcf.evaluation.papers.runs import Fold, Outcome, mean_over_folds
from sparkcf.evaluation.reports.page import Section

# Each row's model and settings, and the paper's (RMSE, MAE) on each data set.
ROWS: dict[str, tuple[str, dict[str, str], dict[str, tuple[float, float]]]] = {
    "LC-RBM, item side": ("lcrbm", {"side": "item"}, {"100K": (0.9451, 0.7511), "1M": (0.8625, 0.7056)}),
    "Sparse LC-RBM, item side": ("sparse-lcrbm", {"side": "item"}, {"100K": (0.9207, 0.7352), "1M": (0.8521, 0.6895)}),
    "LC-RBM, user side": ("lcrbm", {"side": "user"}, {"100K": (0.9686, 0.7709), "1M": (0.8853, 0.7269)}),
    "Sparse LC-RBM, user side": ("sparse-lcrbm", {"side": "user"}, {"100K": (0.9317, 0.7418), "1M": (0.8721, 0.6995)}),
    "RBM": ("rbm", {"side": "user"}, {"100K": (1.453, 0.8264), "1M": (1.023, 0.7821)}),
    "PMF": ("pmf", {}, {"100K": (0.9639, 0.7564), "1M": (0.9127, 0.7241)}),
    "LCMC": ("lcmc", {}, {"100K": (0.9145, 0.7193), "1M": (0.8559, 0.6731)}),
}
# As in conf/lcrbm-paper.toml.
RECIPE = {
    "hidden": 100,
    "epochs": 100,
    "learning_rate": 0.0005,
    "merge": "average",
    "offsets": False,
    "ordinal": False,
    "patience": 0,
    "validation": 0.0,
    "weight_decay": 0.0,
    "label_decay": 0.0,
}
AGE_EDGES: list[float] = [14, 22, 29, 37, 49, 56, 66]


def table_one(spark: SparkSession, size: str, folds: list[Fold]) -> Outcome:
    cases = [(row, False) for row in ROWS] + [(row, True) for row, (name, *_) in ROWS.items() if name.endswith("rbm")]
    means = dict(zip(cases, mean_over_folds(spark, folds, _errors, cases)))
    rows = []
    met = 0
    for row, (_, _, paper) in ROWS.items():
        ours, recipe = ([means.get((row, plain), {}).get(name) for name in ("rmse", "mae")] for plain in (False, True))
        met += all(mine is not None and mine <= theirs for mine, theirs in zip(ours, paper[size]))
        rows.append([row, *paper[size], *ours, *recipe])
    header = ["model", "paper RMSE", "paper MAE", "our RMSE", "our MAE", "recipe RMSE", "recipe MAE"]
    note = "Five folds. Ours is the default settings; the recipe is the paper's as written, on two shards."
    verdict = f"On MovieLens {size}, {met} of the {len(ROWS)} rows of Table I are met or beaten in both RMSE and MAE."
    return Outcome(
        verdict, [Section(f"Table I, MovieLens {size}", note, header, rows)], [dict(zip(header, row)) for row in rows]
    )


def _errors(fold: Fold, case: tuple[str, bool]) -> dict[str, float]:
    (frames, test), (row, plain) = fold, case
    name, settings, _ = ROWS[row]
    recipe: dict[str, Any] = RECIPE if plain else {}
    if plain:
        frames = replace(frames, user_kinds={"age": AGE_EDGES})
    return fit_locally(name, frames, **{**settings, **recipe}).errors(test)
