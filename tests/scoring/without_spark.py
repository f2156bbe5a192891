"""Scores stored models in a process that cannot import Spark. `test_core.py` runs it, and reads what it writes.

Arguments: the folder to write to, and then model folders among the fixtures of tests/store.
"""

# ruff: noqa: E402
import sys

sys.modules.update(pyspark=None, py4j=None)  # importing either now raises

from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from sparkcf.backends.arrow_files import ArrowLocation
from sparkcf.core.task import EVENTS
from sparkcf.io.roles import TableRole
from sparkcf.scoring.core.bound_rules import BoundRules, UserTable
from sparkcf.scoring.core.cart_lists import cart_lists
from sparkcf.scoring.core.item_lists import item_lists
from sparkcf.scoring.core.model import ScoringModel
from sparkcf.scoring.core.request import make_request
from sparkcf.scoring.core.user_lists import user_lists
from sparkcf.store.folder import ModelFolder
from sparkcf.store.stored_version import open_stored_version


def late_table(fixtures, role, *names):
    table = pd.read_csv(fixtures / f"new-{role}.csv", dtype=str)
    return pa.table(table.set_axis([*names, *table.columns[len(names) :]], axis=1))


def late_tables(fixtures, task):
    tables = {"users": late_table(fixtures, "users", "id"), "items": late_table(fixtures, "items", "id")}
    if task is EVENTS:
        return tables | {"events": late_table(fixtures, "events", "user", "item", "kind")}
    return tables | {"ratings": late_table(fixtures, "ratings", "user", "item")}


def score(folder):
    """Returns tables of lists by name."""
    version = open_stored_version(ModelFolder(ArrowLocation(None, str(folder))))
    has_late_rows = folder.name != "decimal-ids"
    late = late_tables(folder.parent, version.pipeline.scorer.task) if has_late_rows else {}
    model = ScoringModel.of(version.pipeline, version.manifest, late)
    block = {"stored": version.user_rows(), **late}
    request = make_request(version.manifest, model.scorer, top_k=3)

    def of_users(block, rules):
        batches = user_lists(model, block, request, rules, explain=True)
        return pa.Table.from_batches(each.to_arrow() for each in batches).to_pandas()

    found = {"plain": of_users(block, BoundRules())}
    found["denied"] = found["plain"].query("rank == 1")[["user", "item"]]
    denying = BoundRules(per_user={"recalls": UserTable(TableRole.DENY, "recalls")})
    found["ruled"] = of_users(block | {"recalls": pa.table(found["denied"])}, denying)

    baskets = pa.table({"basket": ["a", "b"], "user": ["0", None], "items": [["1", "2"], ["3"]]})
    carts = cart_lists(model, block | {"baskets": baskets}, request, BoundRules())
    found["carts"] = pa.Table.from_batches(carts).to_pandas()

    items = np.arange(len(model.scorer.catalogue))
    found["alike"] = item_lists(model, items, pd.DataFrame(index=items), "alike", request, BoundRules()).to_pandas()
    return found


if __name__ == "__main__":
    output, *folders = map(Path, sys.argv[1:])
    for folder in folders:
        for name, table in score(folder).items():
            table.to_parquet(output / f"{folder.parent.name}-{folder.name}-{name}", index=False)
