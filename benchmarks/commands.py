"""The seconds that every command takes on a log, as a whole process and as a Python call in a running session."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

import sparkcf
from benchmarks.processes import table, table_flags

_FEW = 100  # users, items and carts, where a command takes some
_ITEMS_PER_CART = 3
Options = dict[str, Any]


def multiplied(data: Path, times: int, folder: Path) -> Path:
    """Writes a log with so many copies of each user. Every copy lacks its own tenth of the rows."""
    folder.mkdir()
    for name in ("train", "test"):
        rows = pd.read_parquet(table(data, name))
        ids = rows.filter(["user_id", "basket_id"])
        copies = [rows.assign(**(ids * times + copy)).sample(frac=0.9, random_state=copy) for copy in range(times)]
        pd.concat(copies).to_parquet(folder / f"{name}.parquet", index=False, row_group_size=1_000_000)
    pd.read_parquet(table(data, "items")).to_parquet(folder / "items.parquet")
    return folder


def calls(data: Path, work: Path) -> dict[str, tuple[str, Options]]:
    """Returns each call's command, which is also its method, and its options."""
    test = str(table(data, "test"))
    latest = pd.read_parquet(table(data, "train"), columns=["user_id", "item_id"]).tail(100_000)
    latest = latest.sample(frac=1, random_state=0)
    carts = latest[: _FEW * _ITEMS_PER_CART].assign(basket_id=lambda rows: rows.index % _FEW)[["basket_id", "item_id"]]
    users, items = (latest[[name]].drop_duplicates()[:_FEW] for name in latest)
    for name, rows in {"users": users, "items": items, "carts": carts}.items():
        rows.to_parquet(work / name, index=False)
    capped = pd.read_parquet(table(data, "items")).select_dtypes(["object", "string"]).nunique().idxmax()
    return {
        "recommend": ("recommend", {}),
        "recommend --explain": ("recommend", {"explain": True}),
        "recommend --cap": ("recommend", {"cap": {capped: 2}}),
        "recommend --for-users": ("recommend", {"for_users": str(work / "users")}),
        "recommend --for-baskets": ("recommend", {"for_baskets": str(work / "carts")}),
        "recommend --anonymous": ("recommend", {"anonymous": True}),
        "predict": ("predict", {"pairs": test}),
        "similar": ("similar", {}),
        "similar --relation together": ("similar", {"relation": "together"}),
        "audience": ("audience", {"for_items": str(work / "items")}),
        "export": ("export", {}),
        "evaluate": ("evaluate", {"test": test}),
        "bundle": ("bundle", {}),
    }


def as_flags(options: Options) -> list[object]:
    flags: list[object] = []
    for name, value in options.items():
        flags.append(f"--{name.replace('_', '-')}")
        if isinstance(value, dict):
            flags += [f"{column}={most}" for column, most in value.items()]
        elif value is not True:
            flags.append(value)
    return flags


def call_in_python(model: sparkcf.Model, method: str, options: Options, output: Path) -> None:
    if method == "bundle":
        model.bundle(str(output))
        return
    result = getattr(model, method)(**options)
    tables = {"export": result, "evaluate": ()}.get(method, [result])
    for number, rows in enumerate(tables):
        rows.write.parquet(str(output / str(number)))


def run_command(words: Sequence[object]) -> None:
    run = subprocess.run([sys.executable, "-m", "sparkcf", *map(str, words)], capture_output=True, text=True)
    if run.returncode:
        raise SystemExit(f"{words[0]} failed:\n{run.stderr[-3000:]}")


def timed(call: Callable[[], object]) -> float:
    began = time.monotonic()
    call()
    return time.monotonic() - began


def measure(data: Path, given: argparse.Namespace, work: Path) -> pd.DataFrame:
    seconds: dict[str, dict[str, float]] = {"command": {}, "Python": {}}
    folder = work / "model"

    def command(name: str, *words: object) -> None:
        seconds["command"][name] = timed(partial(run_command, words))
        print(f"{name}: {seconds['command'][name]:.1f} s", flush=True)

    command("train lcrbm", "train", "lcrbm", *table_flags(data), "--output", folder, *given.flags)
    scoring = calls(data, work)
    for number, (name, (method, options)) in enumerate(scoring.items()):
        command(name, method, "--model", folder, *as_flags(options), "--output", work / f"command-{number}")

    began = time.monotonic()
    model = sparkcf.load(str(folder))
    seconds["Python"]["load"] = time.monotonic() - began
    for number, (name, (method, options)) in enumerate(scoring.items()):
        seconds["Python"][name] = timed(partial(call_in_python, model, method, options, work / f"call-{number}"))
    seconds["Python"]["save"] = timed(partial(model.save, str(work / "saved")))

    command("inspect", "inspect", "--model", folder)
    command("forget", "forget", "--model", folder, "--users", work / "users")
    return pd.DataFrame(seconds)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=lambda path: Path(path).resolve(), help="a folder with train, test and items")
    parser.add_argument("--times", type=int, default=1, help="copies of each user")
    parser.add_argument("--flags", type=str.split, default=[], help="for the training, in quotes")
    parser.add_argument("--memory", default="4g", help="of the JVM")
    given = parser.parse_args()
    os.environ["PYSPARK_SUBMIT_ARGS"] = f"--driver-memory {given.memory} pyspark-shell"
    with tempfile.TemporaryDirectory() as scratch:
        log = given.data if given.times == 1 else multiplied(given.data, given.times, Path(scratch, "log"))
        print(measure(log, given, Path(scratch)).to_string(float_format="%.1f", na_rep=""))
