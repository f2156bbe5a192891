"""Adding a version to a model folder, and serving it if it scores and passes the gate."""

import logging
import shlex
import time
from dataclasses import dataclass

from sparkcf.core.setting_groups import GateSettings
from sparkcf.core.task import RATINGS
from sparkcf.engine.failures import step
from sparkcf.errors import InputError
from sparkcf.models.spectral.losses import LOSSES
from sparkcf.publishing import gate
from sparkcf.publishing.comparison import compare_versions
from sparkcf.publishing.readback import require_scores
from sparkcf.store.folder import ModelFolder
from sparkcf.store.manifest import GateRecord
from sparkcf.store.version import ModelVersion, read_version, write_files, write_manifest

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Published:
    version: str
    objection: str | None  # why it is not served, and how to serve it anyway


def publish(folder: ModelFolder, model: ModelVersion, gate_settings: GateSettings | None) -> Published:
    """With no settings, no gate applies."""
    if (loss := model.manifest["settings"].get("loss", "squared")) not in LOSSES:
        log.warning(
            f"a model folder holds no code, so once loaded this model folds new ratings in by a built-in loss, not by "
            f"{loss}: the squared loss, or the logistic if yours is two-valued."
        )
    version = folder.new_version()
    place, served = folder.versions / version, folder.served()
    try:
        with step(folder.root.spark, "save the model"):
            written = write_files(place, model)
            require_scores(written)
            held_back, record = _verdict(folder, served, written, gate_settings)
        write_manifest(place, {**written.manifest, "held_back": held_back, "gate": record})
    except Exception:
        place.delete()
        raise
    if not held_back:
        folder.serve(version)
        return Published(version, None)
    return Published(
        version,
        f"the quality gate kept version {version} from being served: {held_back}. {served} is still served. "
        f"To serve the new one anyway: sparkcf rollback --model {shlex.quote(str(folder.root))} --version {version}",
    )


def _verdict(
    folder: ModelFolder, served: str | None, new: ModelVersion, settings: GateSettings | None
) -> tuple[str | None, GateRecord | None]:
    """Why the version is held back, and every check's result."""
    if settings is None:
        return None, None
    if served is None:
        if (check := gate.against_baseline(new.manifest, None, settings)).passed is False:
            log.warning(f"this version is served because it is the folder's first, but {check.objection(settings)}.")
        return None, None
    began = time.monotonic()
    checks = _checks(folder, served, new, settings)
    seconds = round(time.monotonic() - began, 2)
    for check in checks:
        if check.passed is None:
            log.debug(f"{check.setting} cannot apply: {check.finding}.")
    passed, failed = ([check for check in checks if check.passed is outcome] for outcome in (True, False))
    idle = ", ".join(check.setting for check in checks if check.passed is None)
    log.info(
        f"Quality gate: {len(passed)} checks passed and {len(failed)} failed, in {seconds:.1f} s."
        + f" Could not apply: {idle}." * bool(idle)
    )
    record = GateRecord(served=served, seconds=seconds, checks=[check.record() for check in checks])
    return "; ".join(check.objection(settings) for check in failed) or None, record


def _checks(folder: ModelFolder, version: str, new: ModelVersion, settings: GateSettings) -> list[gate.Check]:
    checks: list[gate.Check] = []
    before = None
    try:
        if {"model", "data"} <= (manifest := folder.manifest(version)).keys():
            before = manifest
            checks += gate.against_counts(new.manifest, before, settings)
        served = read_version(folder, version)
        if new.scorer.task is served.scorer.task is RATINGS:
            checks.append(gate.against_scale(new.scorer.scale, served.scorer.scale, served.manifest, settings))
        comparison = compare_versions(served, new)
        checks += gate.against_served(comparison, new.manifest, served.manifest, served.scorer, settings)
    except InputError as error:  # a damaged version must not keep its successor out; an outage is no InputError
        log.warning(f"the gate's checks against the served model cannot apply, because {error}")
    return [*checks, gate.against_baseline(new.manifest, before, settings)]
