"""Whether a bundle's lists are those of the batch commands, with rules and late events."""

import argparse
import io
import tempfile
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np
import pandas as pd

import sparkcf
from benchmarks.live.traffic import KINDS, Keywords, Traffic
from sparkcf.backends import session
from sparkcf.cli import main

SAME, TIED, DIFFERENT = "the same", "with near ties swapped", "different"
_FIRST_NEW_USER = 2_000_000_000  # the batch commands need an id for each session


class Comparison:
    def __init__(
        self, run: Callable[..., object], model: Path, work: Path, seed: int, flags: Sequence[str] = ()
    ) -> None:
        """Bundles the model with `Traffic`'s rules and these flags. `run` takes a command's words."""
        self._run = run
        self._work = work
        self._flags = ["--model", model, *flags]
        self.traffic = Traffic(model, seed)
        self._rules = self.traffic.rule_tables()
        self._command("bundle", self._rules)
        self.live = sparkcf.Recommender(work / "bundle")

    def verdicts(self, kind: str, count: int) -> Counter[str]:
        requests = self.traffic.requests(kind, count)
        if kind in ("alike", "together"):
            live = [self.live.similar(**request) for request in requests]
            batch = self._pages(requests, kind)
        else:
            live = [self.live.recommend(**request, explain=True) for request in requests]
            batch = self._lists(requests)
        assert any(live), "every list is empty"
        return Counter(map(_verdict, live, batch))

    def _pages(self, requests: list[Keywords], relation: str) -> list[pd.DataFrame]:
        tables = {name: table for name, table in self._rules.items() if name != "users"}
        tables["for-items"] = pd.DataFrame({"item_id": [request["item"] for request in requests]})
        rows = pd.read_parquet(self._command("similar", tables, "--relation", relation))
        store, item = rows.columns[:2]
        keys = [f"{request['attributes']['store']} {request['item']}" for request in requests]
        return _by_key(rows.rename(columns={"similar_item": "listed"}), rows[store] + " " + rows[item].map(_text), keys)

    def _lists(self, requests: list[Keywords]) -> list[pd.DataFrame]:
        ids = [request.get("user", str(_FIRST_NEW_USER + place)) for place, request in enumerate(requests)]
        by_user = dict(zip(ids, requests))
        tables = dict(self._rules)
        stores = {user: request["attributes"]["store"] for user, request in by_user.items() if "attributes" in request}
        stores = dict(self._rules["users"].to_numpy()) | stores
        tables["users"] = pd.DataFrame(stores.items(), columns=["user_id", "store"])
        tables["deny"] = pd.concat([tables["deny"], _pairs(by_user, "deny")])

        late = pd.DataFrame([{"user_id": user, **event} for user in ids for event in by_user[user].get("events", ())])
        if len(late):
            tables["ratings" if "rating" in late else "events"] = late.rename(columns={"item": "item_id"})
        flags: list[str | Path] = ["--explain"]
        if "allow" in requests[0]:
            flags += ["--allow", self._written("search", _pairs(by_user, "allow"))]
        if "basket" in requests[0]:
            tables["for-baskets"] = _pairs(by_user, "basket").assign(basket_id=lambda rows: rows["user_id"])
        else:
            tables["for-users"] = pd.DataFrame({"user_id": ids})
        rows = pd.read_parquet(self._command("recommend", tables, *flags))
        return _by_key(rows.rename(columns={rows.columns[1]: "listed"}), rows.iloc[:, 0].map(_text), ids)

    def _command(self, name: str, tables: dict[str, pd.DataFrame], *flags: str | Path) -> Path:
        of_tables = [word for flag, table in tables.items() for word in (f"--{flag}", self._written(flag, table))]
        self._run(name, *self._flags, *of_tables, *flags, "--output", self._work / name, "--overwrite", "--force")
        return self._work / name

    def _written(self, name: str, table: pd.DataFrame) -> Path:
        table.to_parquet(self._work / f"{name}.parquet", index=False)
        return self._work / f"{name}.parquet"


def _pairs(by_user: dict[str, Keywords], field: str) -> pd.DataFrame:
    pairs = [(user, item) for user, request in by_user.items() for item in request.get(field, ())]
    return pd.DataFrame(pairs, columns=["user_id", "item_id"])


def _by_key(rows: pd.DataFrame, keys: pd.Series, wanted: list[str]) -> list[pd.DataFrame]:
    lists = dict(iter(rows.assign(_key=keys).sort_values("rank").groupby("_key")))
    return [lists.get(key, rows[:0]) for key in wanted]


def _text(id_: object) -> str:
    """Returns the id in one spelling. pandas reads a column of integers with nulls as floats."""
    if pd.isna(id_):
        return ""
    return id_ if isinstance(id_, str) else str(int(id_))  # type: ignore[call-overload]


def _verdict(live: list[Keywords], batch: pd.DataFrame) -> str:
    """A product of one row rounds differently from one of many, which can swap two items whose scores all but tie."""
    if len(live) != len(batch) or not np.allclose([row["score"] for row in live], batch["score"], rtol=1e-3, atol=0):
        return DIFFERENT
    if [_text(row["item"]) for row in live] != list(map(_text, batch["listed"])):
        return TIED
    has_other_reasons = "because" in batch and [_text(row["because"]) for row in live] != list(
        map(_text, batch["because"])
    )
    return DIFFERENT if has_other_reasons else SAME


def run_quietly(*words: object) -> None:
    with redirect_stdout(io.StringIO()):
        main(list(map(str, words)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("--requests", type=int, default=1000, help="of each kind")
    given = parser.parse_args()
    session.start()
    with tempfile.TemporaryDirectory() as scratch:
        comparison = Comparison(run_quietly, given.model, Path(scratch), seed=0)
        for each in KINDS:
            print(f"{each}: {dict(comparison.verdicts(each, given.requests))}", flush=True)
