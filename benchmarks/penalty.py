"""Default `spectral` against Spark's ALS at its best, on a million generated ratings of a known rank."""

import argparse
import tempfile
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.accuracy import Commands, rmse
from benchmarks.jobs import als_job
from benchmarks.processes import newest_manifest
from sparkcf.backends import session
from sparkcf.evaluation.in_process import Frames
from sparkcf.samples.ratings import World

_BIAS_FACTORS = 2  # ALS has no biases, and spends these on them


def main(ranks: list[int], noises: list[float], regs: list[float], seed: int) -> None:
    spark = session.start("penalty")
    for rank, noise in product(ranks, noises):
        world = World(10_000, 2000, 125, noise=noise, seed=seed, rank=rank)
        ratings = pd.concat(map(world.rating_table, range(world.blocks))).drop(columns="latent")
        held = np.random.default_rng(seed).random(len(ratings)) < 0.05
        with tempfile.TemporaryDirectory() as folder:
            run, paths = Commands(Path(folder)), [f"{folder}/{name}.parquet" for name in ("train", "test")]
            for rows, path in zip((ratings[~held], ratings[held]), paths):
                rows.to_parquet(path, index=False)
            train, test = map(spark.read.parquet, paths)
            als = {reg: als_job.rmse(als_job.fit(train, rank + _BIAS_FACTORS, reg, 20, 2), test) for reg in regs}
            model = run.train("spectral", Frames(ratings[~held]))  # with no attributes, which ALS cannot read
            ours, concavity = rmse(run.score(model, pairs=ratings[held])), newest_manifest(model)["concavity"]
        best = min(als, key=als.__getitem__)
        print(
            f"rank {rank}, noise {noise}: ALS {als[best]:.4f} at regParam {best}; "
            f"spectral {ours:.4f} at c = {concavity:g}, {ours / als[best] - 1:+.1%}",
            flush=True,
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ranks", type=int, nargs="+", default=[3, 12, 30])
    parser.add_argument("--noises", type=float, nargs="+", default=[0.65, 0.33])
    parser.add_argument("--regs", type=float, nargs="+", default=[0.022, 0.04, 0.065], help="ALS's, tried on the test")
    parser.add_argument("--seed", type=int, default=1)
    main(**vars(parser.parse_args()))
