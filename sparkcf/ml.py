"""sparkcf's two main models as Spark ML Estimators, with the parameter names of Spark's ALS."""

import json
import logging
from dataclasses import replace
from typing import Any

import numpy as np
from pyspark.ml import Estimator, Model
from pyspark.ml.param import Param, Params, TypeConverters
from pyspark.ml.param.shared import HasPredictionCol
from pyspark.ml.util import (
    DefaultParamsReadable,
    DefaultParamsReader,
    DefaultParamsWritable,
    DefaultParamsWriter,
    MLReadable,
    MLWritable,
)
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

import sparkcf
from sparkcf.backends.session import location
from sparkcf.errors import InputError, unknown_name
from sparkcf.io.column_names import ColumnNames
from sparkcf.io.expressions import column
from sparkcf.io.reader import TableReader
from sparkcf.models.rbm.settings import RbmSettings
from sparkcf.models.registry import entry
from sparkcf.models.spectral.settings import USUAL_STRENGTH, SpectralSettings
from sparkcf.ranking.vectors import Vectors
from sparkcf.scoring.audience import audience, wanted_items
from sparkcf.scoring.core.request import require_top_k
from sparkcf.scoring.rules.rule import DriverRules
from sparkcf.store.folder import ModelFolder
from sparkcf.store.spare import SpareCopy

__all__ = ["LCRBM", "SparkCFModel", "SpectralCF"]

log = logging.getLogger(__name__)

_UNUSED = "taken so that a pipeline written for ALS runs; it has no effect"
_COLD_START_STRATEGIES = ("predict", "drop", "nan")
_USUAL_REG_PARAM = 0.1  # ALS's default, which stands for ours
_FACTOR_FOR_NO_PENALTY = 1e-3  # our solvers need some


def _param(name: str, meaning: str, converter: Any = None) -> Any:
    return Param(Params._dummy(), name, meaning, converter)


def _cold_start_strategy(value: Any) -> str:
    name = str(value).lower()
    if name not in _COLD_START_STRATEGIES:
        raise unknown_name("coldStartStrategy", name, _COLD_START_STRATEGIES)
    return name


class _Columns(HasPredictionCol):
    userCol = _param("userCol", "column of user ids, integers or strings", TypeConverters.toString)
    itemCol = _param("itemCol", "column of item ids, integers or strings", TypeConverters.toString)
    coldStartStrategy = _param(
        "coldStartStrategy", "predict, drop or nan: for a user or item of which nothing is known", _cold_start_strategy
    )
    blockSize = _param("blockSize", _UNUSED)

    def __init__(self) -> None:
        super().__init__()
        self._setDefault(userCol="user", itemCol="item", coldStartStrategy="predict", blockSize=4096)

    def setParams(self, **params: Any) -> Any:
        return self._set(**params)

    def __getattr__(self, name: str) -> Any:
        """Returns Spark ML's `getRank()` and `setRank(value)`, for every parameter."""
        verb = name[:3]
        param = name[3:4].lower() + name[4:]
        if verb not in ("get", "set") or not isinstance(getattr(type(self), param, None), Param):
            raise AttributeError(name)
        if verb == "get":
            return lambda: self.getOrDefault(param)
        return lambda value: self._set(**{param: value})


class SparkCFModel(Model, _Columns, MLReadable, MLWritable):
    """`model` is the `sparkcf.Model` inside, for rules, newcomers and evaluation."""

    def __init__(self, model: Any = None) -> None:
        super().__init__()
        self.model = model
        self.features: Any = None  # for lists; they are data, so a loaded model needs them set again
        self._spare: SpareCopy | None = None

    def _transform(self, dataset: DataFrame) -> DataFrame:
        # Under safe names, so that an earlier stage's `prediction` column is no obstacle.
        safe = {name: f"_sparkcf_{name}" for name in dataset.columns if name.lower() in ("prediction", "basis")}
        # As in ALS, any unknown id is a cold start: a fold of the training log may hold both 7 and 007.
        predicted = self._named().predict(dataset.withColumnsRenamed(safe), tables={"pairs": {"exact_ids": True}})
        prediction = F.col("prediction")
        strategy = self.getOrDefault("coldStartStrategy")
        is_known = F.col("basis") != "fallback"
        if strategy == "drop":
            predicted = predicted.where(is_known)
        elif strategy == "nan":
            prediction = F.when(is_known, prediction).otherwise(float("nan"))
        kept = [column(safe.get(name, name)).alias(name) for name in dataset.columns]
        return predicted.select(*kept, prediction.alias(self.getPredictionCol()))

    def recommendForAllUsers(self, numItems: int) -> DataFrame:
        """Returns, as ALS does, the user and an array of (item, rating), best first. Seen items are left out."""
        return self._nested(self.model.recommend(numItems, features=self.features), "userCol", "itemCol")

    def recommendForUserSubset(self, dataset: DataFrame, numItems: int) -> DataFrame:
        """Returns these users' lists. An unknown user gets one too, unless `coldStartStrategy` is one of ALS's."""
        if dataset.select(column(self.getOrDefault("userCol"))).dropna().isEmpty():
            return self.recommendForAllUsers(numItems).limit(0)
        lists = self._named().recommend(numItems, for_users=dataset, features=self.features)
        if self.getOrDefault("coldStartStrategy") != "predict":
            known = self.model._version.users.select(F.col("user").alias("_sparkcf_user"))
            lists = lists.join(known, column(lists.columns[0]).cast("string") == known["_sparkcf_user"], "left_semi")
        return self._nested(lists, "userCol", "itemCol")

    def recommendForAllItems(self, numUsers: int) -> DataFrame:
        """Returns the item, and an array of (user, rating), best first. Users who have the item are left out."""
        return self.recommendForItemSubset(None, numUsers)

    def recommendForItemSubset(self, dataset: DataFrame | None, numUsers: int) -> DataFrame:
        """Returns these items' best users. Unknown items are left out, as by ALS."""
        require_top_k(numUsers)
        job = self._named()._job()
        items = np.arange(len(job.scorer.catalogue))
        if dataset is not None:
            items = wanted_items(job, job.reader.read(dataset, "for_items"), skip_unknown=True)
        request = replace(job.request(numUsers, None, {}), include_seen=False)
        return self._nested(audience(job, items, request, DriverRules()), "itemCol", "userCol")

    @property
    def userFactors(self) -> DataFrame:
        """Returns `id` and `features`. Their products with the items' retrieve good items, and are not ratings."""
        return self.model.export().users.toDF("id", "features")

    @property
    def itemFactors(self) -> DataFrame:
        return self.model.export().items.toDF("id", "features")

    @property
    def rank(self) -> int:
        """Returns the length of the factors."""
        job = self.model._job()
        return Vectors(job.pipeline, job.request(1, None, {})).of_items(slice(0, 1)).shape[1]

    def _named(self) -> Any:
        names = ColumnNames(*map(self.getOrDefault, ("userCol", "itemCol")))
        return sparkcf.Model(self.model._version, TableReader(self.model._spark, names))

    def _nested(self, lists: DataFrame, owner: str, listed: str) -> DataFrame:
        rows = lists.toDF("owner", "listed", "rank", "score", "rating", "basis").groupBy("owner")
        ranked = rows.agg(F.sort_array(F.collect_list(F.struct("rank", "listed", "rating"))).alias("ranked"))
        name = self.getOrDefault(listed)
        pairs = F.transform("ranked", lambda each: F.struct(each["listed"].alias(name), each["rating"].alias("rating")))
        return ranked.select(F.col("owner").alias(self.getOrDefault(owner)), pairs.alias("recommendations"))

    def write(self) -> Any:
        return _Writer(self)

    @classmethod
    def read(cls) -> Any:
        return _Reader(cls)  # type: ignore[arg-type]


class _Writer(DefaultParamsWriter):
    def save(self, path: str) -> None:
        """Adds a version to the folder. Nothing is deleted first, since the model may be reading from there."""
        instance: Any = self.instance
        metadata = location(self.sparkSession, path) / "metadata"
        folder = ModelFolder(location(self.sparkSession, f"{path}/model"))
        if not self.shouldOverwrite and (metadata.exists() or folder.served()):
            raise InputError(f"{path} already holds a model. Use write().overwrite().save(path) to replace it.")
        if not all(name.startswith(("part-", "_SUCCESS", ".", "_started", "_committed")) for name in metadata.names()):
            raise InputError(f"{metadata} holds files that Spark ML did not write. Save to another path.")
        if instance._spare and instance._spare.restore_if_deleted(folder):
            instance.model = sparkcf.load(str(folder.root), spark=self.sparkSession)
        else:
            instance.model.save(str(folder.root), gate=False)  # Spark ML's overwrite means just that
        metadata.delete()
        self.saveImpl(path)


class _Reader(DefaultParamsReader):
    def load(self, path: str) -> Any:
        # Spark's own reader would import whatever class the metadata names, and take the path for a pattern.
        parts = (location(self.sparkSession, path) / "metadata").data_files()
        text = b"".join(part.read() for part in parts)
        if not text:
            raise InputError(f"{path} holds no saved model. Give the path that save() was given.")
        metadata = json.loads(text)
        loaded = SparkCFModel()
        loaded._resetUid(metadata["uid"])
        DefaultParamsReader.getAndSetParams(loaded, metadata)
        loaded.model = sparkcf.load(f"{path}/model", spark=self.sparkSession)
        folder = ModelFolder(location(self.sparkSession, f"{path}/model"))
        loaded._spare = SpareCopy(folder, loaded.model._version.manifest)
        return loaded


class _Estimator(Estimator, _Columns, DefaultParamsReadable, DefaultParamsWritable):
    _name: str
    _settings: tuple[tuple[str, str], ...]  # (parameter, setting); a later one beats an earlier
    _penalty: tuple[str, float]  # the setting that regParam scales, and its default
    _usual_rank: int

    ratingCol = _param("ratingCol", "column of ratings; with implicitPrefs, of amounts", TypeConverters.toString)
    implicitPrefs = _param("implicitPrefs", "whether the rows are events, not ratings", TypeConverters.toBoolean)
    maxIter = _param("maxIter", "the most epochs, or solver iterations", TypeConverters.toInt)
    seed = _param("seed", "random seed", TypeConverters.toInt)
    rank = _param("rank", "the most factors, or the hidden units", TypeConverters.toInt)
    regParam = _param("regParam", "scales the penalty; 0.1 is the default one", TypeConverters.toFloat)
    alpha = _param("alpha", "with implicitPrefs, the confidence in a larger amount", TypeConverters.toFloat)
    nonnegative = _param("nonnegative", _UNUSED)
    numUserBlocks = _param("numUserBlocks", _UNUSED)
    numItemBlocks = _param("numItemBlocks", _UNUSED)
    checkpointInterval = _param("checkpointInterval", _UNUSED)
    intermediateStorageLevel = _param("intermediateStorageLevel", _UNUSED)
    finalStorageLevel = _param("finalStorageLevel", _UNUSED)
    settings = _param("settings", "any other sparkcf settings, as a dict")

    def __init__(
        self, *, users: DataFrame | None = None, items: DataFrame | None = None, features: Any = None, **params: Any
    ) -> None:
        """The three tables are those of `sparkcf.train`. They are data, so a saved estimator needs them set again."""
        super().__init__()
        self.users = users
        self.items = items
        self.features = features
        self._setDefault(ratingCol="rating", implicitPrefs=False, seed=0, settings={}, rank=self._usual_rank)
        self._setDefault(regParam=_USUAL_REG_PARAM, alpha=1.0, nonnegative=False, checkpointInterval=10)
        self._setDefault(numUserBlocks=10, numItemBlocks=10, maxIter=entry(self._name).settings.epochs)
        self._setDefault(intermediateStorageLevel="MEMORY_AND_DISK", finalStorageLevel="MEMORY_AND_DISK")
        if unknown := [name for name in params if not self.hasParam(name)]:
            raise InputError(
                f"{type(self).__name__} has no parameter {unknown[0]}. Other settings go in settings={{...}}."
            )
        self._set(**params)

    def setNumBlocks(self, value: int) -> Any:
        return self._set(numUserBlocks=value, numItemBlocks=value)

    def _fit(self, dataset: DataFrame) -> SparkCFModel:
        if self.getOrDefault("nonnegative"):
            log.warning("nonnegative has no effect: factors may be negative, and predictions stay on the scale.")
        columns = {"user_col": self.getOrDefault("userCol"), "item_col": self.getOrDefault("itemCol")}
        value_column = self.getOrDefault("ratingCol")
        tables: dict[str, DataFrame | None] = {"users": self.users, "items": self.items, "features": self.features}
        if self.getOrDefault("implicitPrefs"):
            tables["events"] = dataset
            if self.isSet("ratingCol") or value_column in dataset.columns:
                columns["amount_col"] = value_column
        else:
            tables["ratings"] = dataset
            columns["rating_col"] = value_column
        settings = self.getOrDefault("settings") | self._settings_of_params()
        model = sparkcf.train(self._name, **tables, **columns, **settings)  # type: ignore[arg-type]
        fitted = SparkCFModel(model)
        fitted.features = self.features
        return self._copyValues(fitted)

    def _settings_of_params(self) -> dict[str, float | str]:
        """Returns the sparkcf settings that stand for the parameters that have been set."""
        settings: dict[str, float | str] = {}
        penalty, usual = self._penalty
        if self.isSet("regParam") and penalty not in self.getOrDefault("settings"):
            factor = self.getOrDefault("regParam") / _USUAL_REG_PARAM
            settings[penalty] = usual * (factor or _FACTOR_FOR_NO_PENALTY)
        for param, setting in (("maxIter", "epochs"), ("alpha", "confidence"), *self._settings):
            if self.isSet(param):
                settings[setting] = self.getOrDefault(param)
        if self.isSet("seed"):
            settings["seed"] = self.getOrDefault("seed") % 2**63
        return settings


class LCRBM(_Estimator):
    _name = "lcrbm"
    _penalty = ("weight_decay", RbmSettings.weight_decay)
    _usual_rank = RbmSettings.hidden
    _settings = (("side", "side"), ("rank", "hidden"), ("hidden", "hidden"), ("weightDecay", "weight_decay"))

    side = _param("side", "user or item", TypeConverters.toString)
    hidden = _param("hidden", "hidden units", TypeConverters.toInt)
    weightDecay = _param("weightDecay", "pull of the weights towards 0", TypeConverters.toFloat)


class SpectralCF(_Estimator):
    _name = "spectral"
    _penalty = ("strength", USUAL_STRENGTH)
    _usual_rank = SpectralSettings.rank
    _settings = tuple((name, name) for name in ("rank", "strength", "eta", "zeta", "history"))

    strength = _param("strength", "the penalty's weight, relative to the noise", TypeConverters.toFloat)
    eta = _param("eta", "weight of the items' attribute kernel", TypeConverters.toFloat)
    zeta = _param("zeta", "weight of the users' attribute kernel", TypeConverters.toFloat)
    history = _param("history", "weight of the history kernel", TypeConverters.toFloat)
