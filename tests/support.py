"""Small generated data, and ways to look at what a command wrote."""

import json
from pathlib import Path

import numpy as np
import pandas as pd

from sparkcf.data.generated import World
from sparkcf.workflows.in_process import Frames

ROOT = Path(__file__).resolve().parents[1]
QUICK = ("--set", "epochs=1", "--set", "exposure_rounds=1")


def quick_settings(name):
    """Those of the shared models that the `served` fixture trains."""
    return {"epochs": 3, "exposure_rounds": 1} | ({"lambda": 0.1} if name == "als" else {})


def generated(users=300, items=120, per_user=25, test_share=0.2, **world):
    """(training frames, test ratings). The ratings keep `latent`, from which other scales can be made."""
    source = World(users, items, per_user, **world)
    ratings = source.rating_table(0)
    held = np.random.default_rng(0).random(len(ratings)) < test_share
    return Frames(ratings[~held], source.user_table(0), source.item_table()), ratings[held]


def rating_table(matrix):
    """Users are the rows. A NaN is a pair with no rating."""
    return pd.DataFrame(matrix).stack().rename_axis(["user_id", "item_id"]).reset_index(name="rating")


def write_shop(folder, **size):
    frames, test = generated(**size)
    tables = {"ratings": frames.ratings, "test": test, "users": frames.users, "items": frames.items}
    for name, table in tables.items():
        table.drop(columns="latent", errors="ignore").to_parquet(folder / name, index=False)
    return folder


def table_flags(folder):
    return [part for name in ("ratings", "users", "items") for part in (f"--{name}", folder / name)]


def saved(path, **columns):
    pd.DataFrame(columns).to_parquet(path, index=False)
    return path


def read(path):
    table = pd.read_parquet(path)
    order = [table.columns[0], "rank" if "rank" in table else table.columns[1]]
    return table.sort_values(order).reset_index(drop=True)


def manifests(model):
    return [json.loads(file.read_text()) for file in sorted(Path(model).glob("versions/*/manifest.json"))]


def snapshot(folder):
    return {file: file.read_bytes() for file in Path(folder).rglob("*") if file.is_file()}
