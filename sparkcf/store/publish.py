"""Adding a version to a model folder, and serving it if it scores and passes the gate."""

import logging
import shlex
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import TypeAlias

from sparkcf.backends.failures import JAVA_ERRORS, root_cause, step
from sparkcf.backends.files import Location
from sparkcf.core.setting_groups import GateSettings, StoreSettings
from sparkcf.core.settings import pick
from sparkcf.errors import InputError
from sparkcf.models.spectral.losses import LOSSES
from sparkcf.store.folder import MANIFEST, ModelFolder
from sparkcf.store.gate import version_checks as gate
from sparkcf.store.gate.checks import Check
from sparkcf.store.gate.comparison import compare_versions
from sparkcf.store.manifest import GateRecord, Manifest
from sparkcf.store.overlapping_runs import why_overtaken
from sparkcf.store.readback import require_scores
from sparkcf.store.version import ModelVersion, read_version, write_files, write_manifest

log = logging.getLogger(__name__)

_ReadVersion: TypeAlias = Callable[[str], ModelVersion]


@dataclass(frozen=True)
class Published:
    version: str
    objection: str | None  # why it is not served, and how to serve it anyway
    written: ModelVersion  # as its files give it back
    previous: str | None  # the version that it was judged against, and replaced unless there is an objection
    read_version: _ReadVersion  # which remembers the one that the gate read, since a large version takes seconds


def publish(folder: ModelFolder, model: ModelVersion, gate_settings: GateSettings | None) -> Published:
    """Writes the model as a new version, and serves it unless the gate objects. With no settings, none applies."""
    loss = model.manifest["settings"].get("loss", "squared")
    if loss not in LOSSES:
        log.warning(
            f"a model folder holds no code, so once loaded this model folds new ratings in by a built-in loss, not by "
            f"{loss}: the squared loss, or the logistic if yours is two-valued."
        )
    folder.require_no_erasure_since(model.began)
    place = folder.versions / folder.new_version()
    read = lru_cache(maxsize=1)(partial(read_version, folder))
    try:
        with step(folder.root.spark, "save the model"):
            written = _write(folder, place, model)
            require_scores(written)
            served, held_back = _judge_and_serve(folder, read, written, gate_settings)
    except Exception:
        with suppress(OSError):  # the first failure is the one to report, and pruning clears what is left
            if not folder.was_finished(place.name) or folder.served() != place.name:
                place.delete()
        folder.require_no_erasure_since(model.began)  # `forget` deletes unfinished versions, which may be the cause
        raise
    _prune(folder, place.name, model)
    objection = _objection(folder, place.name, served, held_back) if held_back else None
    return Published(place.name, objection, written, served, read)


def _objection(folder: ModelFolder, version: str, served: str | None, held_back: str) -> str:
    state = f"{served} is still served" if served else "The folder serves no version yet"
    return (
        f"the quality gate kept version {version} from being served: {held_back}. {state}. To serve the new one "
        f"anyway: sparkcf rollback --model {shlex.quote(str(folder.root))} --version {version}"
    )


def _write(folder: ModelFolder, place: Location, model: ModelVersion) -> ModelVersion:
    """Writes the version's files, as private as the served one's, and returns it as they give it back."""
    served = folder.served()
    if served:
        place.make_folder()
        place.take_permissions(folder.versions / served)
    return write_files(place, replace(model, manifest={**model.manifest, "began": model.began}))


def _prune(folder: ModelFolder, new_name: str, model: ModelVersion) -> None:
    """Deletes old versions, but never the new one, nor one that the model was loaded from and still reads."""
    try:
        keep = pick(StoreSettings, model.manifest["settings"]).keep_versions
        folder.prune(keep, in_use=[new_name, model.manifest.get("version", new_name)])
    except (OSError, InputError, *JAVA_ERRORS) as failure:  # the new version stands, and the next run prunes again
        log.warning(f"old versions were not pruned: {root_cause(failure)}.")


def _judge_and_serve(
    folder: ModelFolder, read: _ReadVersion, new: ModelVersion, settings: GateSettings | None
) -> tuple[str | None, str | None]:
    """Returns the version that it was judged against, and why it is held back, if it is.

    If another run or a rollback changes what is served meanwhile, it is judged again.
    """
    place = folder.versions / new.manifest["version"]
    while True:
        served = folder.served()
        held_back, record = _verdict(folder, read, served, new, settings)
        if folder.served() != served:
            continue
        write_manifest(place, {**new.manifest, "held_back": held_back, "gate": record})
        folder.require_no_erasure_since(new.manifest["began"])  # a `forget` that starts later finds the manifest
        if held_back or folder.log.append_after(served, place.name):
            return served, held_back
        (place / MANIFEST).delete()


def _verdict(
    folder: ModelFolder, read: _ReadVersion, served: str | None, new: ModelVersion, settings: GateSettings | None
) -> tuple[str | None, GateRecord | None]:
    """Returns why the version is held back, if it is, and every check's result."""
    if settings is None:
        return None, None
    began = time.monotonic()
    checks = _checks(folder, read, served, new, settings) if served else _first_checks(new, settings)
    seconds = round(time.monotonic() - began, 2)
    _log_checks(checks, seconds, has_served=bool(served))
    objections = [check.objection(settings) for check in checks if check.passed is False]
    overtaken = why_overtaken(folder, served, new) if served else None
    if overtaken:
        objections.insert(0, overtaken)
    record = GateRecord(served=served, seconds=seconds, checks=[check.record() for check in checks])
    return "; ".join(objections) or None, record


def _log_checks(checks: list[Check], seconds: float, has_served: bool) -> None:
    idle = [check for check in checks if check.passed is None]
    for check in idle:
        log.debug(f"{check.setting} cannot apply: {check.finding}.")
    if not has_served:
        return
    passed = sum(check.passed is True for check in checks)
    failed = sum(check.passed is False for check in checks)
    summary = f"Quality gate: {passed} checks passed and {failed} failed, in {seconds:.1f} s."
    if idle:
        summary += f" Could not apply: {', '.join(check.setting for check in idle)}."
    log.info(summary)


def _first_checks(new: ModelVersion, settings: GateSettings) -> list[Check]:
    """Returns the checks of a folder's first version. Lists that trail the baseline are still better than none."""
    checks = list(gate.of_first_version(new.manifest, settings))
    baseline = gate.against_baseline(new.manifest, None, settings)
    if baseline.passed is not False:
        return [*checks, baseline]
    if all(check.passed for check in checks):
        log.warning(f"this version is served because it is the folder's first, but {baseline.objection(settings)}.")
    return checks


def _checks(
    folder: ModelFolder, read: _ReadVersion, version: str, new: ModelVersion, settings: GateSettings
) -> list[Check]:
    """Returns the checks against the served version; or if that is damaged, those that its manifest still allows."""
    checks: list[Check] = []
    before = None
    same_ids = True
    try:
        manifest = folder.manifest(version)
        if {"model", "data"} <= manifest.keys():
            before = manifest
            rows = (_rows_by_task(new.manifest), _rows_by_task(before))
            checks = list(gate.against_counts(new.manifest, before, rows, settings))
        served = read(version)
        comparison = compare_versions(served, new)
        days = (new.days(), served.days())
        same_ids = comparison.has_same_ids
        manifests = (new.manifest, served.manifest)
        checks = list(gate.against_version(manifests, (new.scorer, served.scorer), days, comparison, settings))
    except InputError as error:  # a damaged version must not keep its successor out; an outage is no InputError
        log.warning(f"the gate's checks against the served model cannot apply, because {error}")
    checks.append(gate.against_baseline(new.manifest, before, settings))
    return [check.strictly(before, settings) for check in checks] if same_ids else checks


def _rows_by_task(manifest: Manifest) -> dict[str, int]:
    return {manifest["task"]: manifest["data"]["ratings"]}
