"""Small generated data, and ways to look at what a command wrote."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from sparkcf.core.budgets import Budgets, Sizes
from sparkcf.evaluation.in_process import Frames
from sparkcf.ranking.audiences import best_users as audience
from sparkcf.ranking.request import Lists, Request
from sparkcf.ranking.rules.rules import NO_RULES
from sparkcf.samples.ratings import World
from sparkcf.samples.shop import DAY, DAYS, START, Shop

ROOT = Path(__file__).resolve().parents[1]
QUICK = ("--set", "epochs=1", "--set", "exposure_rounds=1", "--set", "ranker=exposure")
OF_A_BILLION_ROWS = Budgets.of(Sizes(rows=10**9, pairs=10**9, users=10**7, head_items=300_000))


def quick_settings(name):
    """Those of the shared models that the `served` fixture trains."""
    own = {"als": {"lambda": 0.1}, "implicit-als:events": {"lambda": 0.1, "alpha": 10, "rank": 8}}
    # The main models, and `bias`, which most tests of scoring use, have the default ranker. The others save its time.
    ranker = {} if name.partition(":")[0] in ("lcrbm", "spectral", "bias") else {"ranker": "exposure"}
    return {"epochs": 3, "exposure_rounds": 1} | ranker | own.get(name, {})


def generated(users=300, items=120, per_user=25, test_share=0.2, **world):
    """(training frames, test ratings). The ratings keep `latent`, from which other scales can be made."""
    source = World(users, items, per_user, **world)
    ratings = source.rating_table(0)
    held = np.random.default_rng(0).random(len(ratings)) < test_share
    return Frames(ratings[~held], source.user_table(0), source.item_table()), ratings[held]


def shop_log(users=600, items=260, per_user=40):
    """(training frames, the last four weeks' events)."""
    source = Shop(users, items, per_user)
    events = source.event_table(0)
    held = events["timestamp"] > START + (DAYS - 28) * DAY
    return Frames(users=source.user_table(0), items=source.item_table(), events=events[~held]), events[held]


def write_log(folder, **size):
    frames, test = shop_log(**size)
    for name, table in {"events": frames.events, "test": test, "users": frames.users, "items": frames.items}.items():
        table.to_parquet(folder / name, index=False)
    return folder


def log_flags(folder):
    return [part for name in ("events", "users", "items") for part in (f"--{name}", folder / name)]


def local_lists(model, top_k=10, users=None, rules=NO_RULES, rank_by="relevance", good_from=0.5, **request):
    """Of a model from `fit_locally`. By default for everyone but its blank user."""
    users, pipeline = model.users[:-1] if users is None else users, model.pipeline
    rules = replace(rules, eligible=request.pop("eligible", None))
    lists = pipeline.top_items(users, Request(top_k, rank_by, good_from, **request), rules)
    ids = {"user_id": users.ids[lists.rows], "item_id": pipeline.scorer.item_ids[lists.items]}
    return pd.DataFrame(ids | {"rank": lists.ranks, "score": lists.scores})


def hits(lists, test):
    return len(lists.merge(test[["user_id", "item_id"]].drop_duplicates().astype(str)))


def rating_table(matrix):
    """Users are the rows. A NaN is a pair with no rating."""
    return pd.DataFrame(matrix).stack().rename_axis(["user_id", "item_id"]).reset_index(name="rating")


def two_camps():
    """Each item pleases one camp of users and annoys the other, which no biases can explain."""
    rng = np.random.default_rng(0)
    stars = 3 + 1.5 * np.outer(*(rng.choice([-1, 1], size) for size in (150, 40))) + rng.normal(0, 0.5, (150, 40))
    table = rating_table(np.rint(stars).clip(1, 5)).sample(frac=0.7, random_state=0)
    return Frames(table[500:]), table[:500]


def sittings(moods=0.7, drifts=1.0):
    """Each user rates on eight days, in a mood. Item 0 grows on people, and even users grow harsher."""
    rng = np.random.default_rng(0)
    users, items = np.nonzero(rng.random((300, 100)) < 0.5)
    sitting, days = rng.integers(0, 8, len(users)), rng.uniform(0, 700, (300, 8))
    late = days[users, sitting] / 700 - 0.5
    drift = np.where(items == 0, 3 * late, np.where(users % 2, 2 * late, -2 * late))
    stars = 3 + moods * rng.normal(size=(300, 8))[users, sitting] + drifts * drift + rng.normal(0, 0.4, len(users))
    times = START + (days[users, sitting] * DAY).astype(int) + rng.integers(0, 600, len(users))
    table = pd.DataFrame({"user_id": users, "item_id": items, "rating": np.rint(stars).clip(1, 5), "timestamp": times})
    held = rng.random(len(table)) < 0.1
    return table[~held], table[held]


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


def best_users(*arguments, **options):
    lists = Lists.joined(audience.best_users(*arguments, **options))
    return lists.take(np.argsort(lists.rows, kind="stable"))
