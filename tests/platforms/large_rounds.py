"""Rounds with large tables through Spark Connect. Prints, as JSON, how much each job added to the server's folder."""

import json
import os
import sys
import threading
from contextlib import closing, suppress
from pathlib import Path

import numpy as np
import pandas as pd
from pyspark.sql import SparkSession

import sparkcf
from sparkcf.backends.scratch import Scratch
from sparkcf.backends.session import backend_of, prepare

MB = 1_000_000
folder = Path(sys.argv[1])
spark = prepare(SparkSession.builder.getOrCreate())
backend = backend_of(spark)


def megabytes():
    total = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(FileNotFoundError):
                total += os.path.getsize(os.path.join(parent, name))
    return total / MB


def measured(job):
    before, seen, ended = megabytes(), [], threading.Event()

    def watch():
        while not ended.wait(0.2):
            seen.append(megabytes())

    threading.Thread(target=watch, daemon=True).start()
    result = job()
    ended.set()
    return {"result": result, "left": megabytes() - before, "peak": max(seen) - before}


def noise(size):
    return np.random.default_rng(0).random(size // 8)


def zeros(count):
    return backend.shard({"numbers": spark.range(100)}, count).map(lambda _: 0.0)


def training():
    """A round's message has 13 bytes for each item and hidden unit, which makes 40 MB."""
    rng, items = np.random.default_rng(0), np.tile(np.arange(12_000), 2)
    users = np.arange(len(items)) % 199
    ratings = pd.DataFrame({"user_id": users, "item_id": items, "rating": rng.integers(1, 6, len(items))})
    settings = {"side": "item", "user_weights": "shards", "hidden": 256, "epochs": 30, "patience": 0}
    settings |= {"min_evidence": 0, "shards": 2, "ranker": "exposure", "exposure_rounds": 1}
    return len(sparkcf.train("lcrbm", ratings, **settings).manifest["history"])


def messages_that_fit_only_singly():
    table = noise(25 * MB)
    with closing(zeros(2).evolving()) as states:
        for _ in range(6):
            total = states.advance(lambda state, message: state + message[-1], lambda state, _: state, table)
    return total / table[-1]


def mapped_and_shuffled_sums():
    table, backend.parallelism = noise(40 * MB), 5  # with so many tasks, the sums meet in a shuffle
    for _ in range(2):
        total = zeros(5).map(lambda _, rows: rows[:MB], table).aggregate(lambda shard, rows: shard + rows[-1], table)
    return float(total[0] / (table[0] + table[-1]))


def without_a_scratch_folder():
    backend.scratch = Scratch(backend.location, lambda: f"{__file__}/scratch")
    table = noise(40 * MB)
    return float(zeros(2).aggregate(lambda _, rows: rows[-1], table) / table[-1])


jobs = (training, messages_that_fit_only_singly, mapped_and_shuffled_sums, without_a_scratch_folder)
print(json.dumps({job.__name__: measured(job) for job in jobs}))
