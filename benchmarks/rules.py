"""Time a stock for each of 500 stores, a cap, audiences and bought together, against the plain top 10.

python -m benchmarks.rules FOLDER, from benchmarks.prepare --million-events
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.processes import submit

STORES = 500


def write_stock(items: Path, folder: Path) -> None:
    """Each store has a different tenth."""
    ids, rng = pd.read_parquet(items, columns=["item_id"])["item_id"].to_numpy(), np.random.default_rng(0)
    folder.mkdir()
    for first in range(0, STORES, 50):
        stores = [
            pd.DataFrame({"store": store, "item_id": ids[rng.random(len(ids)) < 0.1]})
            for store in range(first, first + 50)
        ]
        pd.concat(stores).to_parquet(folder / f"part-{first}.parquet", index=False)


def main(data: Path, folder: Path) -> None:
    users = pd.read_parquet(data / "users")
    users.assign(store=users["user_id"] % STORES).to_parquet(folder / "users", index=False)
    write_stock(data / "items", folder / "stock")
    tables = ["--events", data / "train", "--users", folder / "users", "--items", data / "items"]
    print(submit("jobs/train_lcrbm.py", *tables, "--output", folder / "model", memory="4g").output[-1500:], flush=True)

    def timed(job: str, *flags: object) -> tuple[float, pd.Series]:
        run = submit(
            f"jobs/{job}.py",
            "--model",
            folder / "model",
            *flags,
            "--output",
            folder / "out",
            "--overwrite",
            "--force",
            memory="4g",
        )
        return run.seconds, pd.read_parquet(folder / "out", columns=["rank"])["rank"].value_counts()

    plain, ranks = timed("score")
    print(f"no rules: {plain:.0f} s for {ranks[1]:,} users", flush=True)
    for name, flags in (("stock by store", ["--allow", folder / "stock"]), ("a cap", ["--cap", "genres=1"])):
        seconds, found = timed("score", *flags)
        print(f"{name}: {seconds:.0f} s, or {seconds / plain:.2f}; {found.get(10, 0):,} lists of ten", flush=True)
    for job, flags in (("audience", ["--for-items", data / "items"]), ("similar", ["--relation", "together"])):
        seconds, found = timed(job, *flags)
        print(f"{job}: {seconds:.0f} s, or {seconds / plain:.2f}, for {found[1]:,} items", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    with tempfile.TemporaryDirectory() as scratch:
        main(parser.parse_args().data.resolve(), Path(scratch))
