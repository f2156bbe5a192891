"""sparkcf's two main models as Spark ML Estimators, with the parameter names of Spark's ALS."""

import json
from typing import Any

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
from sparkcf.data.columns import ColumnNames, column
from sparkcf.engine.files import Location
from sparkcf.errors import InputError
from sparkcf.store.folder import ModelFolder
from sparkcf.store.spare import SpareCopy

__all__ = ["LCRBM", "SparkCFModel", "SpectralCF"]


def _param(name: str, meaning: str, converter: Any = None) -> Any:
    return Param(Params._dummy(), name, meaning, converter)


class _Columns(HasPredictionCol):
    userCol = _param("userCol", "column of user ids, integers or strings", TypeConverters.toString)
    itemCol = _param("itemCol", "column of item ids, integers or strings", TypeConverters.toString)

    def __init__(self) -> None:
        super().__init__()
        self._setDefault(userCol="user", itemCol="item")

    def setParams(self, **params: Any) -> Any:
        return self._set(**params)

    def __getattr__(self, name: str) -> Any:
        """Spark ML's `getRank()` and `setRank(value)`, for every parameter."""
        verb, param = name[:3], name[3:4].lower() + name[4:]
        if verb not in ("get", "set") or not isinstance(getattr(type(self), param, None), Param):
            raise AttributeError(name)
        return (lambda: self.getOrDefault(param)) if verb == "get" else (lambda value: self._set(**{param: value}))


class SparkCFModel(Model, _Columns, MLReadable, MLWritable):
    """`model` is the `sparkcf.Model` inside, for rules, newcomers and evaluation."""

    def __init__(self, model: Any = None) -> None:
        super().__init__()
        self.model = model
        self._spare: SpareCopy | None = None

    def _transform(self, dataset: DataFrame) -> DataFrame:
        names = ColumnNames(self.getOrDefault("userCol"), self.getOrDefault("itemCol"))
        # Under safe names, so that an earlier stage's `prediction` column is no obstacle.
        safe = {name: f"_sparkcf_{name}" for name in dataset.columns if name.lower() in ("prediction", "basis")}
        predicted = sparkcf.Model(self.model._version, names).predict(dataset.withColumnsRenamed(safe))
        kept = [column(safe.get(name, name)).alias(name) for name in dataset.columns]
        return predicted.select(*kept, F.col("prediction").alias(self.getPredictionCol()))

    def recommendForAllUsers(self, numItems: int) -> DataFrame:
        """In ALS's shape: the user, and an array of (item, rating), best first. Seen items are left out."""
        lists = self.model.recommend(numItems).toDF("user", "item", "rank", "score", "rating", "basis")
        ranked = lists.groupBy("user").agg(
            F.sort_array(F.collect_list(F.struct("rank", "item", "rating"))).alias("ranked")
        )
        item = self.getOrDefault("itemCol")
        pairs = F.transform("ranked", lambda each: F.struct(each["item"].alias(item), each["rating"].alias("rating")))
        return ranked.select(F.col("user").alias(self.getOrDefault("userCol")), pairs.alias("recommendations"))

    def write(self) -> Any:
        return _Writer(self)

    @classmethod
    def read(cls) -> Any:
        return _Reader(cls)  # type: ignore[arg-type]


class _Writer(DefaultParamsWriter):
    def save(self, path: str) -> None:
        """Nothing is deleted first: the model may be reading from there, and its folder takes a new version."""
        instance: Any = self.instance
        metadata, folder = (
            Location(self.sparkSession, path) / "metadata",
            ModelFolder(self.sparkSession, f"{path}/model"),
        )
        if not self.shouldOverwrite and (metadata.exists() or folder.served()):
            raise InputError(f"{path} already holds a model. Use write().overwrite().save(path) to replace it.")
        if not all(name.startswith(("part-", "_SUCCESS", ".", "_started", "_committed")) for name in metadata.names()):
            raise InputError(f"{metadata} holds files that Spark ML did not write. Save to another path.")
        if instance._spare and instance._spare.restore_if_deleted(folder):
            instance.model = sparkcf.load(str(folder.root), spark=self.sparkSession)
        else:
            instance.model.save(str(folder.root))
        metadata.delete()
        self.saveImpl(path)


class _Reader(DefaultParamsReader):
    def load(self, path: str) -> Any:
        # Spark's own reader would import whatever class the metadata names, and take the path for a pattern.
        parts = (Location(self.sparkSession, path) / "metadata").data_files()
        if not (text := b"".join(part.read() for part in parts)):
            raise InputError(f"{path} holds no saved model. Give the path that save() was given.")
        metadata, loaded = json.loads(text), SparkCFModel()
        loaded._resetUid(metadata["uid"])
        DefaultParamsReader.getAndSetParams(loaded, metadata)
        loaded.model = sparkcf.load(f"{path}/model", spark=self.sparkSession)
        loaded._spare = SpareCopy(ModelFolder(self.sparkSession, f"{path}/model"), loaded.model._version.manifest)
        return loaded


class _Estimator(Estimator, _Columns, DefaultParamsReadable, DefaultParamsWritable):
    _name: str
    _settings: tuple[tuple[str, str], ...]  # (parameter, setting)

    ratingCol = _param("ratingCol", "column of ratings; with implicitPrefs, of amounts", TypeConverters.toString)
    implicitPrefs = _param("implicitPrefs", "whether the rows are events, not ratings", TypeConverters.toBoolean)
    maxIter = _param("maxIter", "the most epochs, or solver iterations", TypeConverters.toInt)
    seed = _param("seed", "random seed", TypeConverters.toInt)
    settings = _param("settings", "any other sparkcf settings, as a dict")

    def __init__(self, *, users: DataFrame | None = None, items: DataFrame | None = None, **params: Any) -> None:
        """`users` and `items` are attribute tables. They are data, so a saved estimator needs them set again."""
        super().__init__()
        self.users, self.items = users, items
        self._setDefault(ratingCol="rating", implicitPrefs=False, seed=0, settings={})
        if unknown := [name for name in params if not self.hasParam(name)]:
            raise InputError(
                f"{type(self).__name__} has no parameter {unknown[0]}. Other settings go in settings={{...}}."
            )
        self._set(**params)

    def _fit(self, dataset: DataFrame) -> SparkCFModel:
        names = (("maxIter", "epochs"), ("seed", "seed"), *self._settings)
        settings = {setting: self.getOrDefault(param) for param, setting in names if self.isSet(param)}
        columns = {f"{meaning}_col": self.getOrDefault(f"{meaning}Col") for meaning in ("user", "item", "rating")}
        tables: dict[str, Any] = {"ratings": dataset, "users": self.users, "items": self.items}
        if self.getOrDefault("implicitPrefs"):
            amount, tables["events"] = columns.pop("rating_col"), tables.pop("ratings")
            columns |= {"amount_col": amount} if self.isSet("ratingCol") or amount in dataset.columns else {}
        model = sparkcf.train(self._name, **tables, **columns, **self.getOrDefault("settings") | settings)
        return self._copyValues(SparkCFModel(model))


class LCRBM(_Estimator):
    _name = "lcrbm"
    _settings = (("side", "side"), ("hidden", "hidden"), ("weightDecay", "weight_decay"))

    side = _param("side", "user or item", TypeConverters.toString)
    hidden = _param("hidden", "hidden units", TypeConverters.toInt)
    weightDecay = _param("weightDecay", "pull of the weights towards 0", TypeConverters.toFloat)


class SpectralCF(_Estimator):
    _name = "spectral"
    _settings = tuple((name, name) for name in ("rank", "strength", "eta", "zeta", "history"))

    rank = _param("rank", "the most factors", TypeConverters.toInt)
    strength = _param("strength", "the penalty's weight, relative to the noise", TypeConverters.toFloat)
    eta = _param("eta", "weight of the items' attribute kernel", TypeConverters.toFloat)
    zeta = _param("zeta", "weight of the users' attribute kernel", TypeConverters.toFloat)
    history = _param("history", "weight of the history kernel", TypeConverters.toFloat)
