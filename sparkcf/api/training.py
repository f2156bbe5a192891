"""Training a model from tables, and publishing it to a model folder."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from typing import Any, cast

from pyspark.sql import DataFrame

from sparkcf import __version__
from sparkcf.api.model import Model
from sparkcf.backends import session
from sparkcf.backends.resume import Checkpoints, forget_trainings, resuming
from sparkcf.core.setting_groups import Settings
from sparkcf.core.task import EVENTS, RATINGS, Task
from sparkcf.dataset.dataset import Dataset
from sparkcf.dataset.fingerprint import digest, fingerprint
from sparkcf.dataset.inputs import TRAINING_ROLES, Inputs
from sparkcf.dataset.reading import read_dataset
from sparkcf.errors import InputError
from sparkcf.io.column_names import ColumnNames
from sparkcf.io.reader import TableLike, TableReader
from sparkcf.io.table import table_options
from sparkcf.models.registry import entry, fit_function, names_of
from sparkcf.store import warm_start as warm_starts
from sparkcf.store.folder import RESUME, ModelFolder, stamp_now
from sparkcf.store.manifest import Manifest
from sparkcf.store.version import ModelVersion
from sparkcf.training.version import fit_version

log = logging.getLogger(__name__)


def train(
    name: str,
    ratings: TableLike | None = None,
    users: TableLike | None = None,
    items: TableLike | None = None,
    *,
    events: TableLike | None = None,
    user_kernel: TableLike | None = None,
    item_kernel: TableLike | None = None,
    features: TableLike | None = None,
    user_col: str | None = None,
    item_col: str | None = None,
    rating_col: str | None = None,
    time_col: str | None = None,
    event_col: str | None = None,
    amount_col: str | None = None,
    label_col: str | None = None,
    basket_col: str | None = None,
    value_col: str | None = None,
    tables: Mapping[str, Mapping[str, Any]] | None = None,
    warm_start: str | None = None,
    **settings: Any,
) -> Model:
    """Train the model called `name` on ratings, events or both. A table is a path, or a Spark or pandas DataFrame.

    `tables` holds what a config file's `[tables.ROLE]` would, such as `{"users": {"attributes": {"zip": "skip"}}}`.
    `features` is a table of the shop's own features, or a list of them.
    `warm_start` is a model folder whose served version to start from. Raises `InputError` for bad data or settings.
    """
    sources = dict(zip(TRAINING_ROLES, (ratings, events, users, items, user_kernel, item_kernel, features)))
    grouped = checked_settings(name, sources, settings)
    names = ColumnNames(
        user_col, item_col, rating_col, time_col, event_col, amount_col, label_col, basket_col, value_col
    )
    reader = reader_for(sources, names, tables)
    folder = ModelFolder(session.location(reader.spark, str(warm_start))) if warm_start else None
    with train_version(name, reader, sources, grouped, folder) as version:
        return Model(version)


def checked_settings(name: str, sources: Mapping[str, TableLike | None], settings: Mapping[str, Any]) -> Settings[Any]:
    """Returns the settings in their groups, after refusing all that can be refused before any data is read."""
    grouped = Settings.of(entry(name).settings, settings)
    fit_function(name, task_of(sources))  # this refuses a model that cannot learn the task
    if not entry(name).takes_kernels and any(sources[role] is not None for role in ("user_kernel", "item_kernel")):
        others = " or ".join(names_of(lambda model: model.takes_kernels))
        raise InputError(f"{name} takes no kernel. Train {others}, or leave out --user-kernel and --item-kernel.")
    return grouped


def task_of(sources: Mapping[str, TableLike | None]) -> Task:
    if sources["ratings"] is None and sources["events"] is None:
        raise InputError("there is nothing to learn from. Give --ratings or --events, or both.")
    return EVENTS if sources["ratings"] is None else RATINGS


def reader_for(
    sources: Mapping[str, TableLike | None], names: ColumnNames, tables: Mapping[str, Mapping[str, Any]] | None
) -> TableReader:
    """Returns a reader in the session of the first Spark DataFrame, or else in the running one or a new one."""
    frame = next((each for each in sources.values() if hasattr(each, "sparkSession")), None)
    spark = session.start() if frame is None else session.prepare(cast(DataFrame, frame).sparkSession)
    return TableReader(spark, names, table_options(tables))


@contextmanager
def train_version(
    name: str,
    reader: TableReader,
    sources: Mapping[str, TableLike | None],
    settings: Settings[Any],
    warm_from: ModelFolder | None = None,
    resume_in: ModelFolder | None = None,
) -> Iterator[ModelVersion]:
    """Yields a newly trained version. Inside the block the data is still cached, so its users are quick to write.

    With `resume_in`, each finished phase is saved there until the block ends well, and a killed run's are read back.
    """
    began = stamp_now()
    warm = None
    if warm_from:
        settings, warm = warm_starts.warm_start(name, settings, warm_from)
    warm_version = warm_from.served() if warm_from and warm else None
    with (
        _clearing_checkpoints(resume_in, began) if resume_in else nullcontext(),
        read_dataset(Inputs.read(reader, sources), settings.data) as dataset,
    ):
        inputs = _fingerprint_of(name, dataset, settings)
        version = None
        if warm_from and warm_version:
            version = warm_starts.unchanged_version(warm_from, warm_version, inputs, settings)
        if not version:
            with resuming(_checkpoints(resume_in, inputs, warm_version) if resume_in else None):
                version = fit_version(name, reader.spark, dataset, settings, warm)
        del warm  # it holds the served model, and the gate needs the memory
        if dataset.feature_shards is not None and not version.pipeline.reranker:
            log.warning(f"the features are unused: only a reranker reads them, and this {name} model serves none.")
        manifest: Manifest = {**version.manifest, "fingerprint": inputs}
        yield replace(version, manifest=manifest, began=began, features=dataset.feature_shards)


def _fingerprint_of(name: str, dataset: Dataset, settings: Settings[Any]) -> str:
    """Returns a hash of all that a cold training depends on."""
    # A warm start lowers this setting to the share that was used, which the dataset's summary has.
    data = replace(settings.data, validation=0)
    return fingerprint(dataset, __version__, name, settings.model, data, settings.ranker, settings.lists)


def _checkpoints(folder: ModelFolder, inputs: str, warm_version: str | None) -> Checkpoints:
    """Returns the checkpoints of the training that has just these inputs and this start."""
    served = folder.served()
    guarded_like = folder.versions / served if served else None
    return Checkpoints(folder.root / RESUME, digest(inputs, warm_version or "")[:32], guarded_like)


@contextmanager
def _clearing_checkpoints(folder: ModelFolder, began: str) -> Iterator[None]:
    """Deletes the folder's checkpoints if the block ends well, or if `forget` has erased users since `began`."""
    is_finished = False
    try:
        yield
        is_finished = True
    finally:
        with suppress(Exception):  # Spark may have gone, and the next training tries again
            if is_finished or folder.has_erased_since(began):
                forget_trainings(folder.root / RESUME)
