"""What the experiments share: folds, and running many small fits side by side."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from pyspark.sql import SparkSession

from sparkcf.backends.failures import root_cause
from sparkcf.backends.session import backend_of
from sparkcf.evaluation.in_process import Frames
from sparkcf.evaluation.reports.page import Section

log = logging.getLogger(__name__)

FOLDS = 5
Fold = tuple[Frames, pd.DataFrame]


@dataclass(frozen=True)
class Outcome:
    verdict: str
    sections: list[Section]
    figures: Any


def random_folds(frames: Frames) -> list[Fold]:
    ratings = frames.ratings
    fold = np.random.default_rng(0).permutation(len(ratings)) % FOLDS
    return [(replace(frames, ratings=ratings[fold != each]), ratings[fold == each]) for each in range(FOLDS)]


def movielens_folds(tables: dict[str, pd.DataFrame]) -> list[Fold]:
    """Returns the standard folds, where the download has them. They have no times, since the papers use none."""
    frames = Frames(tables["ratings"].iloc[:, :3], tables.get("users"), tables["items"])
    if f"folds/u{FOLDS}/test" not in tables:
        return random_folds(frames)
    splits = ([tables[f"folds/u{n + 1}/{part}"].iloc[:, :3] for part in ("train", "test")] for n in range(FOLDS))
    return [(replace(frames, ratings=train), test) for train, test in splits]


def mean_over_folds(
    spark: SparkSession, folds: Sequence[Fold], measure: Callable[[Fold, Any], dict[str, float]], cases: Sequence[Any]
) -> list[dict[str, float]]:
    """Returns the mean figures of each case. One that fails in any fold is reported, and has none."""
    backend = backend_of(spark)
    shared = list(map(backend.share, folds))

    def run(task: tuple[Any, int]) -> dict[str, float] | str:
        logging.getLogger("sparkcf").setLevel(logging.ERROR)  # or every fit repeats the same warnings
        try:
            return measure(shared[task[1]].value, task[0])
        except Exception as error:
            return root_cause(error)

    tasks = [(case, fold) for case in cases for fold in range(len(folds))]
    results = backend.run_tasks(run, tasks)
    for each in shared:
        each.destroy()
    means = []
    for number, case in enumerate(cases):
        mine = results[number * len(folds) : (number + 1) * len(folds)]
        failure = next((result for result in mine if isinstance(result, str)), None)
        if failure:
            log.warning(f"{case} failed: {failure}.")
        means.append({} if failure else pd.DataFrame(mine).mean().to_dict())
    return means
