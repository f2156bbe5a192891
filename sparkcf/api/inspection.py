"""What a model folder holds: its versions, and the morning reports of its latest nights."""

from dataclasses import asdict, dataclass
from typing import Any

from pyspark.sql import SparkSession

from sparkcf.backends import session
from sparkcf.backends.failures import redacted
from sparkcf.errors import InputError
from sparkcf.store.folder import ModelFolder
from sparkcf.store.manifest import baseline_served, metric_of, validation_figures
from sparkcf.store.nights import Night
from sparkcf.store.stored_version import verified_manifest


@dataclass(frozen=True)
class VersionSummary:
    version: str
    state: str
    notes: list[str]
    model: str | None = None  # this and the rest are None for a version that is unusable
    ratings: int | None = None
    epochs: int | None = None
    metric: str | None = None
    validation: float | None = None
    baseline: float | None = None


@dataclass(frozen=True)
class Inspection:
    versions: list[VersionSummary]
    nights: list[Night]


def inspect(model: str, *, spark: SparkSession | None = None) -> dict[str, Any]:
    """Returns what `sparkcf inspect` writes to results.json: the folder's `versions` and `nights`, oldest first."""
    spark = session.prepare(spark) if spark else session.start()
    return asdict(inspect_folder(ModelFolder(session.location(spark, str(model)))))


def inspect_folder(folder: ModelFolder) -> Inspection:
    names = folder.version_names()
    served = folder.served() if names else folder.require_served()
    return Inspection([_summary(folder, name, name == served) for name in names], folder.nights.nights())


def _summary(folder: ModelFolder, name: str, is_served: bool) -> VersionSummary:
    try:
        manifest = verified_manifest(folder, name)
    except InputError as error:
        note = redacted(f"{name}: {error}")
        return VersionSummary(name, "served, unusable" if is_served else "unusable", [note])
    state = "served" if is_served else "held back" if manifest.get("held_back") else "kept"
    notes = []
    if state == "held back":
        notes.append(f"{name} was held back: {manifest['held_back']}.")
    if order := baseline_served(manifest):
        notes.append(f"{name} ranks its lists by {order}, and not by {manifest['model']}.")
    validation, baseline = validation_figures(manifest)
    return VersionSummary(
        version=name,
        state=state,
        notes=notes,
        model=manifest["model"],
        ratings=manifest["data"]["ratings"],
        epochs=len(manifest["history"]),
        metric=metric_of(manifest).label,
        validation=validation,
        baseline=baseline,
    )
