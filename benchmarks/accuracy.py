"""Accuracy with default settings on the public data sets: through the commands, and scored from their parquet."""

import argparse
import io
import tempfile
from collections.abc import Iterator
from contextlib import redirect_stdout
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import average_precision_score, roc_auc_score

from benchmarks.processes import newest_manifest
from sparkcf.backends import session
from sparkcf.cli import main as sparkcf
from sparkcf.evaluation.in_process import Frames
from sparkcf.evaluation.papers.runs import Fold, movielens_folds, random_folds
from sparkcf.evaluation.papers.spectral_experiments import read_interactions
from sparkcf.samples.movielens import read_movielens

MAIN = ("spectral", "lcrbm --side user", "lcrbm --side item")
ALL = (*MAIN, "blend", "sparse-lcrbm --side user", "sparse-lcrbm --side item", "bias")
Rows = Iterator[dict[str, Any]]


class Commands:
    def __init__(self, work: Path) -> None:
        self.work = work

    def train(self, model: str, frames: Frames, folder: Path | None = None) -> Path:
        folder = folder or Path(tempfile.mkdtemp(dir=self.work))
        words = ["train", *model.split(), "--set", "ranker=exposure"]  # so that the lists' figures are the model's own
        self._run(words, folder, {each.name: getattr(frames, each.name) for each in fields(frames)})
        return folder

    def score(self, model: Path, **tables: pd.DataFrame) -> pd.DataFrame:
        output = Path(tempfile.mkdtemp(dir=self.work))
        self._run(["score", "--model", str(model)], output, tables)
        return pd.read_parquet(output)

    def _run(self, words: list[str], output: Path, tables: dict[str, Any]) -> None:
        folder = Path(tempfile.mkdtemp(dir=self.work))
        for name, table in tables.items():
            if table is not None:
                table.rename(columns=str).to_parquet(folder / name, index=False)
                words += [f"--{name.replace('_', '-')}", str(folder / name)]
        with redirect_stdout(io.StringIO()):
            sparkcf([*words, "--output", str(output)])


def rmse(rows: pd.DataFrame) -> float:
    return float(np.sqrt(np.mean((rows["prediction"] - rows["rating"]) ** 2)))


def ndcg_at_10(lists: pd.DataFrame, test: pd.DataFrame) -> float:
    relevant = test[test["rating"] >= 4]
    hits = lists.merge(relevant, on=["user_id", "item_id"])
    gains = (1 / np.log2(hits["rank"] + 1)).groupby(hits["user_id"]).sum()
    counts = relevant.groupby("user_id").size().clip(upper=10)
    return float(
        np.mean(gains.reindex(counts.index, fill_value=0) / np.cumsum(1 / np.log2(np.arange(2, 12)))[counts - 1])
    )


def held_out(run: Commands, folds: list[Fold], models: tuple[str, ...]) -> Rows:
    for model in models:
        for frames, test in folds:
            folder = run.train(model, frames)
            rows, manifest = run.score(folder, pairs=test), newest_manifest(folder)
            yield {
                "case": model,
                "RMSE": rmse(rows),
                "MAE": (rows["prediction"] - rows["rating"]).abs().mean(),
                "nDCG@10": ndcg_at_10(run.score(folder), test),
                "hidden activity": manifest.get("hidden_activity", np.nan),
            }


def with_time(run: Commands, data: Path) -> Rows:
    """The pairs to predict keep their times."""
    small, large = (read_movielens(data / name) for name in ("ml-100k", "ml-1m"))
    for fold in range(1, 6):
        train, test = (small[f"folds/u{fold}/{part}"] for part in ("train", "test"))
        model = run.train("blend", Frames(train, small["users"], small["items"]))
        error = rmse(run.score(model, pairs=test))
        yield from ({"case": case, "with time": error} for case in ("100K, blend", f"its fold {fold}"))
    rows = pd.concat([pd.read_parquet(data / "ml-1m-by-time" / f"{part}.parquet") for part in ("train", "test")])
    held = np.random.default_rng(0).permutation(len(rows)) % 10 == 0
    for name in MAIN[:2]:
        figures = {}
        for title, table in {"with time": rows, "without": rows.drop(columns="timestamp")}.items():
            model = run.train(name, Frames(table[~held], large["users"], large["items"]))
            figures[title] = rmse(run.score(model, pairs=table[held]))
        yield {"case": f"1M, {name}", **figures}


def late_users(run: Commands, folds: list[Fold]) -> Rows:
    """A fifth of the users give their ratings only at scoring time."""
    for model in MAIN:
        frames, test = folds[0]
        late, test = frames.ratings["user_id"] % 5 == 0, test[test["user_id"] % 5 == 0]
        without = run.train(model, replace(frames, ratings=frames.ratings[~late]))
        yield {
            "case": model,
            "trained on them": rmse(run.score(run.train(model, frames), pairs=test)),
            "folded in": rmse(run.score(without, pairs=test, ratings=frames.ratings[late])),
        }


def newcomers(run: Commands, folds: list[Fold]) -> Rows:
    """Each fifth of the users, and of the items, in turn has no rating at all."""
    frames, ratings = folds[0][0], pd.concat([folds[0][0].ratings, folds[0][1]])
    for side, other in (("user", "item_id"), ("item", "user_id")):
        for fifth in range(5):
            new = ratings[f"{side}_id"] % 5 == fifth
            known, test = ratings[~new], ratings[new]
            plain = test[other].map(known.groupby(other)["rating"].mean()).fillna(known["rating"].mean())
            errors = {
                model.split()[0]: rmse(run.score(run.train(model, replace(frames, ratings=known)), pairs=test))
                for model in ("spectral", f"lcrbm --side {side}")
            }
            yield {"case": f"new {side}s", "plain mean": rmse(test.assign(prediction=plain)), **errors}


def warm_starts(run: Commands, folds: list[Fold]) -> Rows:
    frames, test = folds[0]
    for model in MAIN:
        yesterday = run.train(model, replace(frames, ratings=frames.ratings.sample(frac=0.95, random_state=0)))
        folders = {"cold": run.train(model, frames), "warm": run.train(f"{model} --warm-start", frames, yesterday)}
        for start, folder in folders.items():
            epochs = len(newest_manifest(folder)["history"])
            yield {"case": f"{model}, {start}", "RMSE": rmse(run.score(folder, pairs=test)), "epochs": epochs}


def drugs(run: Commands, folder: Path) -> Rows:
    frames = read_interactions(folder, "gpcr")
    named = frames.ratings.set_axis(["user_id", "item_id", "rating"], axis=1)
    for train, test in random_folds(replace(frames, ratings=named)):
        rows = run.score(run.train("spectral --set loss=logistic", train), pairs=test)
        scored = rows["rating"], rows["prediction"]
        yield {"case": "GPCR", "AUC": roc_auc_score(*scored), "AUPR": average_precision_score(*scored)}


def experiments(run: Commands, data: Path) -> dict[str, Any]:
    def folds(name: str) -> list[Fold]:
        return movielens_folds(read_movielens(data / name))

    sharded = tuple(f"{model} --shards {count}" for model in MAIN[1:] for count in (1, 8, 64))
    return {
        "100k": lambda: held_out(run, folds("ml-100k"), ALL),
        "1m": lambda: held_out(run, folds("ml-1m")[:1], ALL),
        "latest-small": lambda: held_out(run, folds("ml-latest-small")[:1], (*MAIN, "bias")),
        "time": lambda: with_time(run, data),
        "shards": lambda: held_out(run, folds("ml-100k")[:1], sharded),
        "late-users": lambda: late_users(run, folds("ml-100k")),
        "newcomers": lambda: newcomers(run, folds("ml-100k")),
        "warm-start": lambda: warm_starts(run, folds("ml-1m")),
        "drugs": lambda: drugs(run, data / "yamanishi"),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="holds ml-100k, ml-1m, ml-1m-by-time, ml-latest-small and yamanishi")
    names = list(experiments(Commands(Path()), Path()))
    parser.add_argument("--only", nargs="+", choices=names, default=names)
    given = parser.parse_args()
    session.start("accuracy")  # the commands share one JVM
    for name in given.only:
        with tempfile.TemporaryDirectory() as work:
            table = pd.DataFrame(experiments(Commands(Path(work)), given.data)[name]())
        print(f"\n{name}\n{table.groupby('case', sort=False).mean().round(4).to_string()}", flush=True)
