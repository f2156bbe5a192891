"""A trained model, as Python programs see it."""

import copy
from dataclasses import replace
from typing import Any

from pyspark.sql import DataFrame, SparkSession

from sparkcf.backends import session
from sparkcf.backends.failures import step
from sparkcf.core.setting_groups import GateSettings
from sparkcf.core.settings import pick
from sparkcf.errors import InputError, unknown_name
from sparkcf.evaluation.evaluate import evaluate
from sparkcf.io.reader import TableLike, TableReader
from sparkcf.scoring.audience import audience, wanted_items
from sparkcf.scoring.export import Exported, export
from sparkcf.scoring.job import Job
from sparkcf.scoring.predict import predict
from sparkcf.scoring.recommend import recommend, require_top_k
from sparkcf.scoring.rules import RULES, read_rules
from sparkcf.scoring.similar import similar
from sparkcf.scoring.summary import ScoreCounter
from sparkcf.store.folder import ModelFolder
from sparkcf.store.publish import publish
from sparkcf.store.version import ModelVersion, read_version

RANK_BY = ("relevance", "rating")


class Model:
    """From `sparkcf.train` or `sparkcf.load`. Its methods return lazy DataFrames, and cache nothing.

    `ratings`, `events`, `users` and `items` are rows that arrived after training; they are used without retraining.
    A table is a path, or a Spark or pandas DataFrame. A list of ids serves for a table that needs nothing else.
    """

    def __init__(
        self, contents: ModelVersion, reader: TableReader | None = None, counter: ScoreCounter | None = None
    ) -> None:
        self._version, self._spark, self._counter = contents, contents.users.sparkSession, counter
        self._reader = reader or TableReader(self._spark)

    @property
    def manifest(self) -> dict[str, Any]:
        """The model's name, settings, data summary, validation error and history per epoch."""
        return copy.deepcopy(dict(self._version.manifest))

    def predict(
        self,
        pairs: TableLike,
        *,
        probabilities: bool = False,
        ratings: TableLike | None = None,
        events: TableLike | None = None,
        users: TableLike | None = None,
        items: TableLike | None = None,
    ) -> DataFrame:
        """Every row and column of `pairs`, with `prediction` and `basis`."""
        with step(self._spark, "prepare predictions"):
            job = self._job(ratings=ratings, events=events, users=users, items=items)
            return predict(job, job.reader.read(pairs, "pairs"), probabilities)

    def recommend(
        self,
        top_k: int = 10,
        *,
        rank_by: str | None = None,
        for_users: TableLike | None = None,
        include_seen: bool = False,
        explain: bool = False,
        ratings: TableLike | None = None,
        events: TableLike | None = None,
        users: TableLike | None = None,
        items: TableLike | None = None,
        **settings: Any,
    ) -> DataFrame:
        """User, item, `rank`, `score`, `prediction` and `basis`; with `explain`, `because` too.

        Rules: `allow` and `deny` take a table or several, and `cap={"brand": 2}` allows two items of a brand in a list.
        Settings: `good_rating`, `long_tail`, `repeats`.
        """
        _require_list_options(top_k, rank_by)
        rules = {name: settings.pop(name, None) for name in RULES}
        with step(self._spark, "prepare lists"):
            job = self._job(ratings=ratings, events=events, users=users, items=items)
            request = job.request(top_k, rank_by, settings, include_seen)
            return recommend(job, request, read_rules(job, for_users, rules), bool(explain))

    def audience(
        self,
        for_items: TableLike,
        top_k: int = 10,
        *,
        for_users: TableLike | None = None,
        include_seen: bool = False,
        ratings: TableLike | None = None,
        events: TableLike | None = None,
        users: TableLike | None = None,
        items: TableLike | None = None,
        **settings: Any,
    ) -> DataFrame:
        """The best users for each item: item, user, `rank`, `score`, `prediction` and `basis`."""
        require_top_k(top_k)
        with step(self._spark, "prepare audiences"):
            job = self._job(ratings=ratings, events=events, users=users, items=items)
            request = replace(job.request(top_k, None, settings), include_seen=include_seen)
            wanted = wanted_items(job, job.reader.read(for_items, "for_items"))
            return audience(job, wanted, request, for_users)

    def export(
        self,
        *,
        ratings: TableLike | None = None,
        events: TableLike | None = None,
        users: TableLike | None = None,
        items: TableLike | None = None,
        **settings: Any,
    ) -> Exported:
        """A pair of tables, `users` and `items`, each with the id and `vector`."""
        with step(self._spark, "prepare vectors"):
            job = self._job(ratings=ratings, events=events, users=users, items=items)
            return export(job, job.request(1, None, settings))

    def similar(self, top_k: int = 10, *, items: TableLike | None = None) -> DataFrame:
        """Item, `similar_item`, `rank` and `score`."""
        require_top_k(top_k)
        with step(self._spark, "prepare similar items"):
            return similar(self._job(items=items), top_k)

    def evaluate(
        self,
        test: TableLike,
        top_k: int = 10,
        *,
        rank_by: str | None = None,
        ratings: TableLike | None = None,
        events: TableLike | None = None,
        users: TableLike | None = None,
        items: TableLike | None = None,
        **settings: Any,
    ) -> dict[str, Any]:
        """What `sparkcf evaluate` writes to metrics.json."""
        _require_list_options(top_k, rank_by)
        with step(self._spark, "evaluate"):
            job = self._job(ratings=ratings, events=events, users=users, items=items)
            return evaluate(job, job.reader.read(test, "test"), job.request(top_k, rank_by, settings)).figures

    def save(self, path: str, *, gate: bool = True) -> str:
        """Add a version to the model folder at `path`, serve it, and return its name.

        A version that the quality gate objects to is kept but not served, and `InputError` says why; unless
        `gate` is false.
        """
        folder = ModelFolder(self._spark, str(path))
        folder.require_trainable()
        published = publish(folder, self._version, pick(GateSettings, self.manifest["settings"]) if gate else None)
        if published.objection:
            raise InputError(published.objection)
        return published.version

    def _job(self, **late_rows: TableLike | None) -> Job:
        return Job(self._version, self._reader, self._counter, **late_rows)


def load(path: str, version: str | None = None, *, spark: SparkSession | None = None) -> Model:
    """The served version of the model folder at `path`, or the named one."""
    return Model(open_version(session.prepare(spark) if spark else session.start(), str(path), version))


def open_version(spark: SparkSession, path: str, version: str | None) -> ModelVersion:
    folder = ModelFolder(spark, path)
    return read_version(folder, folder.require_version(version) if version else folder.require_served())


def _require_list_options(top_k: int, rank_by: str | None) -> None:
    require_top_k(top_k)
    if rank_by is not None and rank_by not in RANK_BY:
        raise unknown_name("rank_by", rank_by, RANK_BY)
