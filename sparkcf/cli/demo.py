"""`sparkcf demo`: generate a shop's log, run a night's jobs through spark-submit, and then ask for live lists."""

import json
import os
import shlex
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import sparkcf
from sparkcf.cli.call import Call
from sparkcf.core.metrics import ndcg_of_hits
from sparkcf.errors import InputError
from sparkcf.live.recommender import Listed, Recommender
from sparkcf.models.registry import MAIN_MODELS
from sparkcf.samples.shop import DAY, DAYS, START, Shop

_MARK = ".sparkcf-demo"
_TEST_DAYS = 14
_CUT = START + (DAYS - _TEST_DAYS) * DAY
_COMMANDS = (
    f"train {MAIN_MODELS[1]} --events events.parquet --users users.parquet --items items.parquet --output model",
    "recommend --model model --top-k 5 --output scores --overwrite",
    "similar --model model --top-k 3 --output alike --overwrite",
    "similar --model model --top-k 3 --relation together --output together --overwrite",
    "recommend --model model --top-k 3 --for-baskets cart.parquet --output additions --overwrite",
    "evaluate --model model --test test.parquet --output evaluation --overwrite",
    "bundle --model model --output bundle --overwrite",
)


def demo(call: Call) -> int:
    """Try sparkcf on generated data, in ./sparkcf-demo or --output."""
    folder = Path(call.get("output") or "sparkcf-demo")
    if folder.exists() and not (folder / _MARK).exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} already exists and is not an earlier demo. Choose another --output.")
    remote = call.get("remote") or os.environ.get("SPARK_REMOTE")
    run = partial(_run_remotely, remote) if remote else _submitter()
    items = _generate(folder)
    for command in _COMMANDS:
        if status := run(command.split(), folder):
            return status
    scores = pd.read_parquet(folder / "scores").merge(items, on="item_id").sort_values(["user_id", "rank"])
    shown = scores[scores["user_id"] < 3][["user_id", "rank", "item_id", "genres", "score", "prediction", "basis"]]
    print("\nThree users' home pages:", shown.round(3).to_string(index=False), sep="\n")
    _show_product_page_and_cart(folder, items)
    found = json.loads((folder / "evaluation" / "metrics.json").read_text())["ndcg_at_10"]
    baseline = _bestsellers(folder)
    print(
        f"\nnDCG@10 on the next {_TEST_DAYS} days: {found:.3f}, against {baseline:.3f} for the baseline of the last "
        f"{_TEST_DAYS} days' most popular items. Files: {folder}"
    )
    _show_live_session(folder, items)
    return 0


def _generate(folder: Path) -> pd.DataFrame:
    shop = Shop(users=3000, items=800, ratings_per_user=50)
    events = shop.event_table(0)
    held = events["timestamp"] > _CUT
    tables = {"events": events[~held], "test": events[held], "users": shop.user_table(0), "items": shop.item_table()}
    bought = events[held & (events["event"] == "purchase")].drop_duplicates(["user_id", "timestamp", "item_id"])
    basket = max((rows for _, rows in bought.groupby(["user_id", "timestamp"])), key=len)
    tables["cart"] = basket[["user_id", "item_id"]].head(2).assign(basket_id=1)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / _MARK).touch()
    for name, table in tables.items():
        table.to_parquet(folder / f"{name}.parquet", index=False)
    return tables["items"]


def _show_product_page_and_cart(folder: Path, items: pd.DataFrame) -> None:
    genres = items.set_index("item_id")["genres"]
    cart = pd.read_parquet(folder / "cart.parquet")["item_id"]
    page = f"The page of item {cart[0]} ({genres[cart[0]]})"
    titles = {"alike": f"{page}: alternatives", "together": f"{page}: bought together"}
    for name, title in (titles | {"additions": f"A cart with items {cart[0]} and {cart[1]}: what to add"}).items():
        rows = pd.read_parquet(folder / name)
        if name in titles:
            rows = rows[rows["item_id"] == cart[0]].assign(item_id=lambda rows: rows["similar_item"])
        _show_list(title, rows, genres)


def _show_list(title: str, rows: pd.DataFrame, genres: pd.Series) -> None:
    shown = rows.sort_values("rank").join(genres, "item_id")[["rank", "item_id", "genres", "score"]]
    print(f"\n{title}:", shown.round(3).to_string(index=False), sep="\n")


def _show_live_session(folder: Path, items: pd.DataFrame) -> None:
    """A visitor clicks on three products of different genres, and then puts the last in the cart."""
    recommender = Recommender(folder / "bundle")
    genres = items.set_index("item_id")["genres"]

    def show(title: str, request: Callable[[], Listed]) -> None:
        start = time.perf_counter()
        listed = request()
        milliseconds = 1000 * (time.perf_counter() - start)
        rows = pd.DataFrame(listed).rename(columns={"item": "item_id"})
        _show_list(f"{title}, in {milliseconds:.1f} ms", rows, genres)

    print(f'\nA live session, with no Spark, from sparkcf.Recommender("{folder / "bundle"}").')
    popular = pd.read_parquet(folder / "test.parquet")["item_id"].value_counts().index
    clicked = genres[popular].drop_duplicates().index[:3]
    events = []
    for minute, item in enumerate(clicked):
        events.append({"item": item, "event": "view", "timestamp": _CUT + 60 * (minute + 1)})
        title = f"A new visitor's list after a click on item {item} ({genres[item]})"
        show(title, partial(recommender.recommend, events=events, top_k=3))
    title = f"What to add to their cart, which has item {clicked[-1]}"
    show(title, partial(recommender.recommend, events=events, basket=clicked[-1:], top_k=3))


def _bestsellers(folder: Path) -> float:
    """Returns the bestsellers' nDCG@10, with each user's seen items left out of the list and of the test."""
    events = pd.read_parquet(folder / "events.parquet")
    test = pd.read_parquet(folder / "test.parquet")
    popular = events[events["timestamp"] > _CUT - _TEST_DAYS * DAY]["item_id"].value_counts().index
    seen = events.groupby("user_id")["item_id"].agg(set)
    future = test.groupby("user_id")["item_id"].agg(set)
    wanted = {user: items - seen[user] for user, items in future.items() if user in seen and items - seen[user]}
    hits = [popular[~popular.isin(seen[user])][:10].isin(items) for user, items in wanted.items()]
    return float(ndcg_of_hits(np.array(hits), np.array([len(items) for items in wanted.values()])).mean())


def _run_remotely(url: str, arguments: list[str], folder: Path) -> int:
    print(f"\n$ sparkcf {shlex.join(arguments)}   (through Spark Connect)", flush=True)
    command = [sys.executable, "-m", "sparkcf", *arguments]
    return subprocess.run(command, cwd=folder, env={**os.environ, "SPARK_REMOTE": url}, check=False).returncode


def _submitter() -> Callable[[list[str], Path], int]:
    from pyspark.find_spark_home import _find_spark_home  # pyspark-client has neither

    from sparkcf.backends.classic.launch import require_java

    require_java()
    return partial(_submit, _find_spark_home())


def _submit(home: str, arguments: list[str], folder: Path) -> int:
    print(f"\n$ sparkcf {shlex.join(arguments)}   (through spark-submit)", flush=True)
    script = folder.resolve() / "job.py"
    script.write_text("from sparkcf.cli import main\n\nmain()\n")
    search_path = os.pathsep.join(filter(None, [str(Path(sparkcf.__file__).parents[1]), os.environ.get("PYTHONPATH")]))
    environment = {**os.environ, "SPARK_HOME": home, "PYSPARK_PYTHON": sys.executable, "PYTHONPATH": search_path}
    command = [str(Path(home, "bin", "spark-submit")), "--master", "local[*]", str(script), *arguments]
    return subprocess.run(command, cwd=folder, env=environment, check=False).returncode
