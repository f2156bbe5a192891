"""A trained model, as Python programs see it."""

import copy
from collections.abc import Mapping
from dataclasses import replace
from numbers import Integral
from typing import Any

from pyspark.sql import DataFrame, SparkSession

from sparkcf.api import bundling
from sparkcf.backends import session
from sparkcf.backends.failures import step
from sparkcf.core.setting_groups import GateSettings
from sparkcf.core.settings import pick
from sparkcf.errors import InputError, unknown_name
from sparkcf.evaluation.evaluate import evaluate
from sparkcf.evaluation.morning.report import report_night
from sparkcf.io.outputs.folder_output import FolderOutput
from sparkcf.io.reader import TableLike, TableReader
from sparkcf.io.table import table_options
from sparkcf.scoring.audience import audience, wanted_items
from sparkcf.scoring.carts import complete
from sparkcf.scoring.core.request import BY_VALUE, require_top_k
from sparkcf.scoring.export import Exported, export
from sparkcf.scoring.job import Job
from sparkcf.scoring.predict import predict
from sparkcf.scoring.recommend import recommend
from sparkcf.scoring.rules import OF_AUDIENCES, OF_SIMILAR, RULES, read_rules, read_rules_without_users
from sparkcf.scoring.rules.reserve import require_room
from sparkcf.scoring.shop_features import add_features
from sparkcf.scoring.similar import RELATIONS, for_anonymous, similar
from sparkcf.scoring.summary import ScoreCounter
from sparkcf.store.folder import ModelFolder, require_outside_versions
from sparkcf.store.publish import publish
from sparkcf.store.stored_version import open_stored_version
from sparkcf.store.version import ModelVersion, on_spark

RANK_BY = ("relevance", "rating", BY_VALUE)
_Options = Mapping[str, Mapping[str, Any]]


class Model:
    """A model from `sparkcf.train` or `sparkcf.load`. Its methods return lazy DataFrames, and cache nothing.

    `ratings`, `events`, `users` and `items` are rows that arrived after training; they are used without retraining.
    `features` is a table of the shop's own features, or a list of them, which a model that learnt from any needs.
    A table is a path, or a Spark or pandas DataFrame. A list of ids serves for a table that needs nothing else.
    `tables` has the options of each table, as in `tables={"deny": {"exact_ids": True}}`.
    """

    def __init__(
        self, contents: ModelVersion, reader: TableReader | None = None, counter: ScoreCounter | None = None
    ) -> None:
        self._version = contents
        self._spark = contents.users.sparkSession
        self._counter = counter
        self._reader = reader or TableReader(self._spark)

    @property
    def manifest(self) -> dict[str, Any]:
        """Returns the model's name, settings, data summary, validation error and history per epoch."""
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
        tables: _Options | None = None,
    ) -> DataFrame:
        """Returns every row and column of `pairs`, with `prediction` and `basis`."""
        with step(self._spark, "prepare predictions"):
            job = self._job(tables, ratings=ratings, events=events, users=users, items=items)
            return predict(job, job.reader.read(pairs, "pairs"), probabilities)

    def recommend(
        self,
        top_k: int = 10,
        *,
        rank_by: str | None = None,
        for_users: TableLike | None = None,
        include_seen: bool = False,
        explain: bool = False,
        for_baskets: TableLike | None = None,
        anonymous: bool = False,
        features: TableLike | None = None,
        ratings: TableLike | None = None,
        events: TableLike | None = None,
        users: TableLike | None = None,
        items: TableLike | None = None,
        tables: _Options | None = None,
        **settings: Any,
    ) -> DataFrame:
        """Returns user, item, `rank`, `score`, `prediction` and `basis`; with `explain`, `because` too.

        With `for_baskets` it is the basket, item, `rank`, `score` and perhaps `because`.
        With `anonymous` it is only item, `rank` and `score`.
        Rules: `allow`, `deny`, `boost` and `pin` take a table or several, `where` a condition, `max_repeats` a number,
        and `cap={"brand": 2}` allows two items of a brand in a list. `reserve="2:is_new"` keeps two places for
        the items that meet that condition; it takes a list too.
        Settings: `good_rating`, `long_tail`, `repeats`.
        """
        _require_list_options(top_k, rank_by)
        rules = {name: settings.pop(name, None) for name in RULES}
        require_room(rules["reserve"], top_k)
        _require_one_kind_of_list(for_users, for_baskets, anonymous, explain, rank_by)
        with step(self._spark, "prepare lists"):
            job = self._job(tables, ratings=ratings, events=events, users=users, items=items)
            request = job.request(top_k, rank_by, settings, include_seen)
            is_of_baskets = for_baskets is not None and job.pipeline.baskets is not None
            add_features(job, features, request, is_reranked=not (anonymous or is_of_baskets))
            if for_baskets is not None:
                return complete(job, job.reader.read(for_baskets, "for_baskets"), request, rules, bool(explain))
            if anonymous:
                return for_anonymous(job, request, read_rules_without_users(job, rules))
            return recommend(job, request, read_rules(job, rules, for_users), bool(explain))

    def audience(
        self,
        for_items: TableLike,
        top_k: int = 10,
        *,
        for_users: TableLike | None = None,
        include_seen: bool = False,
        max_per_user: int | None = None,
        ratings: TableLike | None = None,
        events: TableLike | None = None,
        users: TableLike | None = None,
        items: TableLike | None = None,
        tables: _Options | None = None,
        **settings: Any,
    ) -> DataFrame:
        """Returns the best users for each item: item, user, `rank`, `score`, `prediction` and `basis`.

        It takes the rules of `recommend`, except `pin` and `reserve`.
        """
        require_top_k(top_k)
        if max_per_user is not None and (not isinstance(max_per_user, Integral) or max_per_user < 1):
            raise InputError(f"--max-per-user is {max_per_user!r}, but must be a whole number, at least 1.")
        rules = {name: settings.pop(name, None) for name in OF_AUDIENCES}
        with step(self._spark, "prepare audiences"):
            job = self._job(tables, ratings=ratings, events=events, users=users, items=items)
            request = replace(job.request(top_k, None, settings), include_seen=include_seen)
            wanted = wanted_items(job, job.reader.read(for_items, "for_items"))
            return audience(job, wanted, request, read_rules(job, rules, for_users), max_per_user)

    def export(
        self,
        *,
        ratings: TableLike | None = None,
        events: TableLike | None = None,
        users: TableLike | None = None,
        items: TableLike | None = None,
        tables: _Options | None = None,
        **settings: Any,
    ) -> Exported:
        """Returns a pair of tables, `users` and `items`, each with the id and `vector`."""
        with step(self._spark, "prepare vectors"):
            job = self._job(tables, ratings=ratings, events=events, users=users, items=items)
            return export(job, job.request(1, None, settings))

    def similar(
        self,
        top_k: int = 10,
        *,
        relation: str = "alike",
        features: TableLike | None = None,
        for_items: TableLike | None = None,
        items: TableLike | None = None,
        tables: _Options | None = None,
        **settings: Any,
    ) -> DataFrame:
        """Returns item, `similar_item`, `rank` and `score`: the alternatives to each item, or to those in `for_items`.

        With `relation="together"` they are the items that are bought because of it.
        It takes the rules of `recommend`, except `max_repeats`. A rule's key column is a column here too.
        """
        require_top_k(top_k)
        if relation not in RELATIONS:
            raise unknown_name("relation", relation, RELATIONS)
        rules = {name: settings.pop(name, None) for name in OF_SIMILAR}
        require_room(rules["reserve"], top_k)
        with step(self._spark, "prepare similar items"):
            job = self._job(tables, items=items)
            request = job.request(top_k, None, settings)
            add_features(job, features, request, is_reranked=relation == "together" and not job.pipeline.baskets)
            wanted = None if for_items is None else wanted_items(job, job.reader.read(for_items, "for_items"))
            return similar(job, request, read_rules_without_users(job, rules), relation, wanted)

    def evaluate(
        self,
        test: TableLike,
        top_k: int = 10,
        *,
        rank_by: str | None = None,
        value_col: str | None = None,
        features: TableLike | None = None,
        ratings: TableLike | None = None,
        events: TableLike | None = None,
        users: TableLike | None = None,
        items: TableLike | None = None,
        tables: _Options | None = None,
        **settings: Any,
    ) -> dict[str, Any]:
        """Returns what `sparkcf evaluate` writes to metrics.json. `value_col` names the test's column of money."""
        _require_list_options(top_k, rank_by)
        with step(self._spark, "evaluate"):
            job = self._job(tables, value_col=value_col, ratings=ratings, events=events, users=users, items=items)
            request = job.request(top_k, rank_by, settings)
            add_features(job, features, request)
            return evaluate(job, job.reader.read(test, "test"), request).figures.record()

    def bundle(
        self,
        path: str,
        *,
        overwrite: bool = False,
        force: bool = False,
        rank_by: str | None = None,
        include_seen: bool = False,
        features: TableLike | None = None,
        ratings: TableLike | None = None,
        events: TableLike | None = None,
        users: TableLike | None = None,
        items: TableLike | None = None,
        tables: _Options | None = None,
        **settings: Any,
    ) -> None:
        """Writes the folder that `sparkcf.Recommender` opens. It takes the rules and the settings of `recommend`.

        A bundle whose lists are much shorter than the old one's is held back with `InputError`, unless `force` is true.
        """
        _require_list_options(bundling.TOP_K, rank_by)
        rules = {name: settings.pop(name, None) for name in RULES}
        target = session.location(self._spark, str(path))
        require_outside_versions("--output", target)
        output = FolderOutput(target, overwrite)
        with step(self._spark, "write the bundle"):
            job = self._job(tables, executors_rank=False, ratings=ratings, events=events, users=users, items=items)
            of_users = job.request(bundling.TOP_K, rank_by, settings, include_seen)
            of_items = job.request(bundling.TOP_K, None, settings, include_seen)
            add_features(job, features, of_items)
            bundling.write_bundle(job, of_users, of_items, rules, output, force)

    def save(self, path: str, *, gate: bool = True) -> str:
        """Adds a version to the model folder at `path`, serves it, and returns its name.

        A version that the quality gate objects to is kept but not served, and `InputError` says why; unless
        `gate` is false.
        """
        folder = ModelFolder(session.location(self._spark, str(path)))
        folder.require_trainable()
        gate_settings = pick(GateSettings, self.manifest["settings"]) if gate else None
        published = publish(folder, self._version, gate_settings)
        report_night(folder, published, self._version.features)
        if published.objection:
            raise InputError(published.objection)
        return published.version

    def _job(
        self,
        tables: _Options | None = None,
        value_col: str | None = None,
        executors_rank: bool = True,
        **late_rows: TableLike | None,
    ) -> Job:
        reader = replace(self._reader, options={**self._reader.options, **table_options(tables)})
        if value_col:
            reader = replace(reader, names=replace(reader.names, value=value_col))
        return Job(self._version, reader, self._counter, executors_rank, **late_rows)


def load(path: str, version: str | None = None, *, spark: SparkSession | None = None) -> Model:
    """Returns the served version of the model folder at `path`, or the named one."""
    return Model(open_version(session.prepare(spark) if spark else session.start(), str(path), version))


def open_version(spark: SparkSession, path: str, version: str | None) -> ModelVersion:
    """Returns the named version of the model folder at `path`, or else the served one."""
    folder = ModelFolder(session.location(spark, path))
    return on_spark(open_stored_version(folder, version))


def _require_list_options(top_k: int, rank_by: str | None) -> None:
    require_top_k(top_k)
    if rank_by is not None and rank_by not in RANK_BY:
        raise unknown_name("rank_by", rank_by, RANK_BY)


def _require_one_kind_of_list(
    for_users: object, for_baskets: object, anonymous: bool, explain: bool, rank_by: str | None
) -> None:
    """Refuses options that only users' lists have, beside those that ask for carts or for an anonymous list."""
    if for_baskets is None and not anonymous:
        return
    is_given = {
        "--for-baskets": for_baskets is not None,
        "--anonymous": anonymous,
        "--for-users": for_users is not None,
        "--explain": explain and anonymous,
        f"--rank-by {rank_by}": rank_by in ("rating", BY_VALUE) and for_baskets is not None,
    }
    given = [flag for flag in is_given if is_given[flag]]
    if len(given) > 1:
        raise InputError(f"{given[0]} does not go with {given[1]}. Leave one out.")
