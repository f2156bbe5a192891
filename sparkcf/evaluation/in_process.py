"""Training and predicting on pandas tables in one process: the same code as on Spark, for small experiments."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from sparkcf.backends.local import LocalBackend
from sparkcf.core.arrays import Floats
from sparkcf.core.budgets import Budgets
from sparkcf.core.setting_groups import DataSettings, Settings
from sparkcf.core.users import Users, stacked
from sparkcf.core.vocabulary import Vocabulary
from sparkcf.dataset.cleaning.events import EventSchema
from sparkcf.dataset.cleaning.ratings import RatingSchema
from sparkcf.dataset.dataset import Dataset, open_dataset
from sparkcf.dataset.days import DayProfile
from sparkcf.dataset.profile import Schemas
from sparkcf.dataset.summary import DataSummary
from sparkcf.features.attributes import AttributeSchema
from sparkcf.features.kernels import NO_KERNEL, KernelRoot, kernel_root
from sparkcf.models.lineage import WarmStart
from sparkcf.models.registry import entry
from sparkcf.training.steps import PipelineFit, fit_pipeline


@dataclass(frozen=True)
class Frames:
    """Columns go by position: user, item and rating; the id and then attributes; id, id and similarity.

    After their ids, ratings may have a `timestamp`, and events that, an `event`, a `quantity` and a `basket_id`.
    """

    ratings: pd.DataFrame = field(default_factory=pd.DataFrame)
    users: pd.DataFrame | None = None
    items: pd.DataFrame | None = None
    user_kernel: pd.DataFrame | None = None
    item_kernel: pd.DataFrame | None = None
    user_kinds: dict[str, Any] | None = None
    events: pd.DataFrame | None = None

    @contextmanager
    def dataset(self, settings: DataSettings) -> Iterator[Dataset]:
        tables: dict[str, pa.Table] = {}
        schemas: dict[str, Any] = {}
        if len(self.ratings.columns):
            tables["ratings"], schemas["ratings"] = _rows(self.ratings, "user", "item", "rating"), RatingSchema()
        if self.events is not None:
            events, has_user = _rows(self.events, "user", "item"), self.events.iloc[:, 0].notna().to_numpy()
            tables["events"], column = events.filter(has_user), "event" if "event" in self.events else None
            schemas["events"] = EventSchema(kind_column=column, weights=settings.kinds, guests=int((~has_user).sum()))
            if "basket" in events.column_names:
                schemas["events"] = replace(schemas["events"], has_baskets=True)
                tables["guests"] = events.set_column(0, "user", events["basket"]).filter(~has_user)
            if "time" in events.column_names and not has_user.all():
                tables["unnamed"] = events.filter(~has_user).select(["time"])
        for role, frame, kinds in (("users", self.users, self.user_kinds), ("items", self.items, None)):
            if frame is not None:
                text = frame.apply(lambda column: column.astype(object).map(_as_text))
                tables[role] = _named(text, "id", *frame.columns[1:])
                schemas[role] = AttributeSchema(f"the {role} table", role, overrides=kinds or {})
        kernels = (_root(kernel, settings) for kernel in (self.user_kernel, self.item_kernel))
        shards = LocalBackend().shard(tables, settings.shards or 2)
        with open_dataset(shards, Schemas(**schemas), settings, *kernels) as dataset:
            yield dataset


@dataclass(frozen=True)
class LocalModel(PipelineFit):
    summary: DataSummary
    days: DayProfile
    users: Users  # everyone, and then one blank user

    def predict(self, pairs: pd.DataFrame) -> Floats:
        scorer, (users, items) = (
            self.pipeline.scorer,
            (pairs.iloc[:, each].astype(str).to_numpy() for each in (0, 1)),
        )
        rows = Vocabulary(self.users.ids).numbers(users) % len(self.users)
        times = pairs["timestamp"].to_numpy(np.float64) if "timestamp" in pairs else None
        return scorer.reported(scorer.predict(self.users, rows, scorer.catalogue.numbers(items), times))

    def errors(self, test: pd.DataFrame) -> dict[str, float]:
        miss = self.predict(test) - test.iloc[:, 2].to_numpy()
        return {"rmse": float(np.sqrt(np.mean(miss**2))), "mae": float(np.mean(np.abs(miss)))}


def fit_locally(
    name: str, frames: Frames, warm: WarmStart | None = None, budgets: Budgets | None = None, **values: Any
) -> LocalModel:
    """Experiments on ratings measure predictions, so they learn no ranker unless asked."""
    settings = Settings.of(entry(name).settings, {"ranker": "learnt" if frames.ratings.empty else "exposure"} | values)
    with frames.dataset(settings.data) as dataset:
        dataset = replace(dataset, budgets=budgets or dataset.budgets)
        trained = fit_pipeline(name, dataset, settings, warm)
        shards, scorer = dataset.with_states(trained.fit.states).shards.collect(), trained.pipeline.scorer
    blocks = [stacked([shard.users for shard in shards]), scorer.blank_user()]
    return LocalModel(
        **vars(trained),
        summary=dataset.summary,
        days=dataset.days,
        users=stacked(list(map(scorer.with_states, blocks))),
    )


def _as_text(value: Any) -> str:
    if isinstance(value, list | np.ndarray):
        return "|".join(map(str, value))
    return "" if pd.isna(value) else str(value)


def _named(frame: pd.DataFrame, *names: str) -> pa.Table:
    return pa.table(
        {
            name: pa.array(frame.iloc[:, place].to_numpy(), from_pandas=frame.dtypes.iloc[place].kind == "O")
            for place, name in enumerate(names)
        }
    )


def _rows(frame: pd.DataFrame, *names: str) -> pa.Table:
    optional = {"timestamp": "time", "event": "kind", "quantity": "amount", "basket_id": "basket"}
    present = [name for name in optional if name in frame]
    if "basket_id" in frame:
        frame = frame.assign(basket_id=frame["basket_id"].factorize()[0] + 1)  # 0 stands for none
    return _named(frame[[*frame.columns[: len(names)], *present]], *names, *(optional[name] for name in present))


def _root(kernel: pd.DataFrame | None, settings: DataSettings) -> KernelRoot:
    if kernel is None:
        return NO_KERNEL
    shards = LocalBackend().shard({"kernel": _named(kernel, "first", "second", "similarity")}, settings.shards or 2)
    return kernel_root(shards, "the kernel", settings.seed)
