"""Training and predicting on pandas tables in one process: the same code as on Spark, for small experiments."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from sparkcf.arrays import Floats
from sparkcf.data.attributes import AttributeRules
from sparkcf.data.dataset import Dataset, open_dataset
from sparkcf.data.kernels import NO_KERNEL, KernelRoot, kernel_root
from sparkcf.data.ratings import RatingRules
from sparkcf.data.survey import Rules
from sparkcf.data.users import Users, places, stacked
from sparkcf.engine.parcels import route_locally
from sparkcf.models.fitting import Fitted, fit_model
from sparkcf.models.registry import entry
from sparkcf.models.scorer import blank_users
from sparkcf.settings import Settings, build


@dataclass(frozen=True)
class Frames:
    """Columns go by position: user, item and rating; the id and then attributes; id, id and similarity."""

    ratings: pd.DataFrame
    users: pd.DataFrame | None = None
    items: pd.DataFrame | None = None
    user_kernel: pd.DataFrame | None = None
    item_kernel: pd.DataFrame | None = None
    user_kinds: dict[str, Any] | None = None

    @contextmanager
    def dataset(self, settings: Settings) -> Iterator[Dataset]:
        tables, rules = {"ratings": _named(self.ratings, "user", "item", "rating")}, {}
        for role, frame, kinds in (("users", self.users, self.user_kinds), ("items", self.items, None)):
            if frame is not None:
                text = frame.apply(lambda column: column.astype(object).map(_as_text))
                tables[role] = _named(text, "id", *frame.columns[1:])
                rules[role] = AttributeRules(f"the {role} table", role, overrides=kinds or {})
        kernels = (_root(kernel, settings) for kernel in (self.user_kernel, self.item_kernel))
        parcels = route_locally(tables, settings.shards or 2)
        with open_dataset(parcels, Rules(RatingRules(), **rules), settings, *kernels) as dataset:
            yield dataset


@dataclass(frozen=True)
class LocalModel:
    fitted: Fitted
    users: Users  # everyone, and then one blank user

    def predict(self, pairs: pd.DataFrame) -> Floats:
        scorer, (users, items) = self.fitted.scorer, (pairs.iloc[:, each].astype(str).to_numpy() for each in (0, 1))
        rows = places(self.users.ids, users) % len(self.users)
        return scorer.reported(scorer.predict(self.users, rows, places(scorer.item_ids, items)))

    def errors(self, test: pd.DataFrame) -> dict[str, float]:
        miss = self.predict(test) - test.iloc[:, 2].to_numpy()
        return {"rmse": float(np.sqrt(np.mean(miss**2))), "mae": float(np.mean(np.abs(miss)))}


def fit_locally(name: str, frames: Frames, warm: dict[str, Any] | None = None, **values: Any) -> LocalModel:
    settings = build(entry(name).settings, values)
    with frames.dataset(settings) as dataset:
        fitted = fit_model(name, dataset, settings, warm)
        blocks = [shard.users for shard in dataset.shards.collect()]
    nobody = blank_users(np.array([""], object), fitted.scorer)
    return LocalModel(fitted, fitted.scorer.with_states(stacked([*blocks, nobody])))


def _as_text(value: Any) -> str:
    if isinstance(value, list | np.ndarray):
        return "|".join(map(str, value))
    return "" if pd.isna(value) else str(value)


def _named(frame: pd.DataFrame, *names: str) -> pa.Table:
    return pa.table({name: frame.iloc[:, place].to_numpy() for place, name in enumerate(names)})


def _root(kernel: pd.DataFrame | None, settings: Settings) -> KernelRoot:
    if kernel is None:
        return NO_KERNEL
    parcels = route_locally({"kernel": _named(kernel, "first", "second", "similarity")}, settings.shards or 2)
    return kernel_root(parcels, "the kernel", settings.seed)
