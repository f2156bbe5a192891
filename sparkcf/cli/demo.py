"""`sparkcf demo`: generate data, then train, score and evaluate through spark-submit, as a scheduler would."""

import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from pyspark.find_spark_home import _find_spark_home

import sparkcf
from sparkcf.cli.call import Call
from sparkcf.data.generated import World
from sparkcf.engine.session import require_java
from sparkcf.errors import InputError
from sparkcf.models.registry import MAIN_MODELS

_MARK = ".sparkcf-demo"


def demo(call: Call) -> int:
    """Try sparkcf on generated data, in ./sparkcf-demo or --output."""
    folder = Path(call.get("output") or "sparkcf-demo")
    if folder.exists() and not (folder / _MARK).exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} already exists and is not an earlier demo. Choose another --output.")
    require_java()
    train, test, items = _generate(folder)
    tables = [part for name in ("ratings", "users", "items") for part in (f"--{name}", f"{name}.parquet")]
    for arguments in (
        ["train", MAIN_MODELS[1], *tables, "--output", "model"],
        ["recommend", "--model", "model", "--top-k", "5", "--output", "scores", "--overwrite"],
        ["evaluate", "--model", "model", "--test", "test.parquet", "--output", "evaluation", "--overwrite"],
    ):
        if status := _submit(arguments, folder):
            return status
    scores = pd.read_parquet(folder / "scores").merge(items, on="item_id").sort_values(["user_id", "rank"])
    shown = scores[scores["user_id"] < 3][["user_id", "rank", "item_id", "genres", "score", "prediction", "basis"]]
    print("\nThree users' recommendations:", shown.round(2).to_string(index=False), sep="\n")
    guess = test["item_id"].map(train.groupby("item_id")["rating"].mean()).fillna(train["rating"].mean())
    baseline = np.sqrt(np.mean((guess - test["rating"]) ** 2))
    error = json.loads((folder / "evaluation" / "metrics.json").read_text())["rmse"]
    print(f"\nHeld-out RMSE: {error:.3f}, against {baseline:.3f} for the baseline of each item's mean. Files: {folder}")
    return 0


def _generate(folder: Path) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
    world = World(users=3000, items=800, ratings_per_user=50)
    ratings = world.rating_table(0).drop(columns="latent")
    held = np.random.default_rng(0).random(len(ratings)) < 0.2
    tables = {
        "ratings": ratings[~held],
        "test": ratings[held],
        "users": world.user_table(0),
        "items": world.item_table(),
    }
    folder.mkdir(parents=True, exist_ok=True)
    (folder / _MARK).touch()
    for name, table in tables.items():
        table.to_parquet(folder / f"{name}.parquet", index=False)
    return tables["ratings"], tables["test"], tables["items"]


def _submit(arguments: list[str], folder: Path) -> int:
    print(f"\n$ sparkcf {shlex.join(arguments)}   (through spark-submit)", flush=True)
    home, script = _find_spark_home(), folder.resolve() / "job.py"
    script.write_text("from sparkcf.cli import main\n\nmain()\n")
    search_path = os.pathsep.join(filter(None, [str(Path(sparkcf.__file__).parents[1]), os.environ.get("PYTHONPATH")]))
    environment = {**os.environ, "SPARK_HOME": home, "PYSPARK_PYTHON": sys.executable, "PYTHONPATH": search_path}
    command = [str(Path(home, "bin", "spark-submit")), "--master", "local[*]", str(script), *arguments]
    return subprocess.run(command, cwd=folder, env=environment, check=False).returncode
