"""Training and predicting on pandas tables in one process: the same code as on Spark, for small experiments."""

import time
from collections.abc import Iterator, Mapping, Sequence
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
from sparkcf.dataset.shop_features.cuts import with_features
from sparkcf.dataset.shop_features.feature import PAIR
from sparkcf.dataset.shop_features.rows import FeatureSchema, rows_of_shard
from sparkcf.dataset.summary import DataSummary
from sparkcf.features.attributes import AttributeSchema
from sparkcf.features.kernels import NO_KERNEL, KernelRoot, kernel_root
from sparkcf.io.option_types import AttributeKind
from sparkcf.models.lineage import WarmStart
from sparkcf.models.registry import entry
from sparkcf.scoring.core.shop_features import CurrentFeatures
from sparkcf.training.steps import PipelineFit, fit_pipeline

# The optional columns of ratings and events, and what the shards call them.
_OPTIONAL_COLUMNS = {
    "timestamp": "time",
    "event": "kind",
    "quantity": "amount",
    "basket_id": "basket",
    "value": "value",
}


@dataclass(frozen=True)
class Frames:
    """pandas tables, put in the shape in which Spark hands tables to the shards, which parse and check them.

    Columns go by position: user, item and rating; the id and then attributes; id, id and similarity.
    After their ids, ratings may have a `timestamp`, and events that, `event`, `quantity`, `basket_id` and `value`.
    Those of features go by name: `user_id`, `item_id` or both, perhaps `timestamp`, and any others.
    """

    ratings: pd.DataFrame = field(default_factory=pd.DataFrame)
    users: pd.DataFrame | None = None
    items: pd.DataFrame | None = None
    user_kernel: pd.DataFrame | None = None
    item_kernel: pd.DataFrame | None = None
    user_kinds: Mapping[str, AttributeKind] | None = None
    events: pd.DataFrame | None = None
    features: Sequence[pd.DataFrame] = ()

    @contextmanager
    def dataset(self, settings: DataSettings) -> Iterator[Dataset]:
        tables: dict[str, pa.Table] = {}
        schemas = Schemas()
        if len(self.ratings.columns):
            tables["ratings"] = _rows(self.ratings, "user", "item", "rating")
            schemas.ratings = RatingSchema()
        if self.events is not None:
            of_events, schemas.events = _event_tables(self.events, settings)
            tables |= of_events
        if self.users is not None:
            tables["users"] = _attributes(self.users)
            schemas.users = AttributeSchema("the users table", "users", overrides=self.user_kinds or {})
        if self.items is not None:
            tables["items"] = _attributes(self.items)
            schemas.items = AttributeSchema("the items table", "items")
        count = settings.shards or 2
        user_kernel = _root(self.user_kernel, count, settings.seed)
        item_kernel = _root(self.item_kernel, count, settings.seed)
        of_features, feature_schemas = feature_tables(self.features)
        shards = LocalBackend().shard(tables | of_features, count)
        with (
            open_dataset(shards, schemas, settings, user_kernel, item_kernel) as of_log,
            with_features(of_log, shards, feature_schemas) as dataset,
        ):
            yield dataset


@dataclass(frozen=True)
class LocalModel(PipelineFit):
    summary: DataSummary
    days: DayProfile
    users: Users  # everyone, and then one blank user

    def users_with(self, features: Sequence[pd.DataFrame], moment: float | None = None) -> Users:
        """Returns the users with these features, as they are now or were at that moment."""
        tables, schemas = feature_tables(features)
        shards = LocalBackend().shard(tables, 1).map(rows_of_shard, schemas)
        current = CurrentFeatures.of(self.pipeline, shards, schemas, time.time() if moment is None else moment)
        return current.given_to(self.users, tables, self.pipeline.scorer.catalogue)

    def predict(self, pairs: pd.DataFrame) -> Floats:
        scorer = self.pipeline.scorer
        users = pairs.iloc[:, 0].astype(str).to_numpy()
        items = pairs.iloc[:, 1].astype(str).to_numpy()
        rows = Vocabulary(self.users.ids).numbers(users) % len(self.users)
        times = pairs["timestamp"].to_numpy(np.float64) if "timestamp" in pairs else None
        return scorer.reported(scorer.predict(self.users, rows, scorer.catalogue.numbers(items), times))

    def errors(self, test: pd.DataFrame) -> dict[str, float]:
        miss = self.predict(test) - test.iloc[:, 2].to_numpy()
        return {"rmse": float(np.sqrt(np.mean(miss**2))), "mae": float(np.mean(np.abs(miss)))}


def fit_locally(
    name: str, frames: Frames, warm: WarmStart | None = None, budgets: Budgets | None = None, **values: Any
) -> LocalModel:
    """Trains a model with no Spark. Experiments on ratings measure predictions, and learn no ranker unless asked."""
    defaults = {"ranker": "learnt" if frames.ratings.empty else "exposure"}
    settings = Settings.of(entry(name).settings, defaults | values)
    with frames.dataset(settings.data) as dataset:
        dataset = replace(dataset, budgets=budgets or dataset.budgets)
        trained = fit_pipeline(name, dataset, settings, warm)
        shards = dataset.with_states(trained.fit.states).shards.collect()
    scorer = trained.pipeline.scorer
    blocks = [stacked([shard.users for shard in shards]), scorer.blank_user()]
    return LocalModel(
        **vars(trained),
        summary=dataset.summary,
        days=dataset.days,
        users=stacked(list(map(scorer.with_states, blocks))),
    )


def feature_tables(frames: Sequence[pd.DataFrame]) -> tuple[dict[str, pa.Table], list[FeatureSchema]]:
    """Returns tables of features by their names in a shard, and their schemas."""
    tables = {}
    schemas = []
    for number, frame in enumerate(frames):
        sides = [side for side in ("user", "item") if f"{side}_id" in frame]
        keys = {f"{side}_id": side for side in sides}
        if "timestamp" in frame:
            keys["timestamp"] = "time"
        columns = [name for name in frame if name not in keys]
        kind = PAIR if len(sides) > 1 else sides[0]
        schema = FeatureSchema(
            "a table", number=number, kind=kind, columns=columns, is_timed="timestamp" in frame, thousands={}
        )
        names = [*keys.values(), *(f"value_{place}" for place in range(len(columns)))]
        tables[schema.key] = _named(frame[[*keys, *columns]], *names)
        schemas.append(schema)
    return tables, schemas


def _event_tables(frame: pd.DataFrame, settings: DataSettings) -> tuple[dict[str, pa.Table], EventSchema]:
    """Returns the events with the guests' rows set apart, as `Inputs` has Spark do before it shards them by user."""
    events = _rows(frame, "user", "item")
    is_guest = frame.iloc[:, 0].isna().to_numpy()
    has_baskets = "basket" in events.column_names
    tables = {"events": events.filter(~is_guest)}
    if has_baskets:
        tables["guests"] = events.set_column(0, "user", events["basket"]).filter(is_guest)
    if "time" in events.column_names and is_guest.any():
        tables["unnamed"] = events.filter(is_guest).select(["time"])
    schema = EventSchema(
        kind_column="event" if "event" in frame else None,
        weights=settings.kinds,
        has_baskets=has_baskets,
        guests=int(is_guest.sum()),
    )
    return tables, schema


def _attributes(frame: pd.DataFrame) -> pa.Table:
    text = frame.apply(lambda column: column.astype(object).map(_as_text))
    return _named(text, "id", *frame.columns[1:])


def _as_text(value: Any) -> str:
    if isinstance(value, list | np.ndarray):
        return "|".join(map(str, value))
    return "" if pd.isna(value) else str(value)


def _named(frame: pd.DataFrame, *names: str) -> pa.Table:
    """Returns the frame's first columns under these names."""
    columns = {}
    for place, name in enumerate(names):
        column = frame.iloc[:, place]
        columns[name] = pa.array(column.to_numpy(), from_pandas=column.dtype.kind == "O")
    return pa.table(columns)


def _rows(frame: pd.DataFrame, *names: str) -> pa.Table:
    """Returns the frame's first columns under these names, and any optional ones under the shards' names."""
    present = [name for name in _OPTIONAL_COLUMNS if name in frame]
    if "basket_id" in frame:
        frame = frame.assign(basket_id=frame["basket_id"].factorize()[0] + 1)  # 0 stands for none
    chosen = frame[[*frame.columns[: len(names)], *present]]
    return _named(chosen, *names, *(_OPTIONAL_COLUMNS[name] for name in present))


def _root(kernel: pd.DataFrame | None, shards: int, seed: int) -> KernelRoot:
    if kernel is None:
        return NO_KERNEL
    rows = _named(kernel, "first", "second", "similarity")
    return kernel_root(LocalBackend().shard({"kernel": rows}, shards), "the kernel", seed)
