"""Adding a version to a model folder, and serving it if it scores and passes the gate."""

import logging
import shlex
import time
from contextlib import suppress
from dataclasses import dataclass

from sparkcf.backends.failures import JAVA_ERRORS, root_cause, step
from sparkcf.core.setting_groups import GateSettings, StoreSettings
from sparkcf.core.settings import pick
from sparkcf.errors import InputError
from sparkcf.models.spectral.losses import LOSSES
from sparkcf.store.folder import PARAMETERS, ModelFolder
from sparkcf.store.gate import version_checks as gate
from sparkcf.store.gate.checks import Check
from sparkcf.store.gate.comparison import compare_versions
from sparkcf.store.manifest import GateRecord
from sparkcf.store.readback import require_scores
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
            if served:
                place.make_folder()
                place.take_permissions(folder.versions / served)
            written = write_files(place, model)
            require_scores(written)
            held_back, record = _verdict(folder, served, written, gate_settings)
        write_manifest(place, {**written.manifest, "held_back": held_back, "gate": record})
        if not (place / PARAMETERS).exists():
            raise InputError(f"{place} was removed while it was written, as `forget` does to a training. Train again.")
    except Exception:
        with suppress(OSError):  # the first failure is the one to report, and pruning clears what is left
            place.delete()
        raise
    if not held_back:
        folder.serve(version)
    try:
        folder.prune(pick(StoreSettings, model.manifest["settings"]).keep_versions, model.manifest.get("version"))
    except (OSError, InputError, *JAVA_ERRORS) as failure:  # the new version stands, and the next run prunes again
        log.warning(f"old versions were not pruned: {root_cause(failure)}.")
    if not held_back:
        return Published(version, None)
    state = f"{served} is still served" if served else "The folder serves no version yet"
    return Published(
        version,
        f"the quality gate kept version {version} from being served: {held_back}. {state}. "
        f"To serve the new one anyway: sparkcf rollback --model {shlex.quote(str(folder.root))} --version {version}",
    )


def _verdict(
    folder: ModelFolder, served: str | None, new: ModelVersion, settings: GateSettings | None
) -> tuple[str | None, GateRecord | None]:
    """Why the version is held back, and every check's result."""
    if settings is None:
        return None, None
    began = time.monotonic()
    checks = _checks(folder, served, new, settings) if served else _first_checks(new, settings)
    seconds = round(time.monotonic() - began, 2)
    for check in checks:
        if check.passed is None:
            log.debug(f"{check.setting} cannot apply: {check.finding}.")
    passed, failed = ([check for check in checks if check.passed is outcome] for outcome in (True, False))
    idle = ", ".join(check.setting for check in checks if check.passed is None)
    if served:
        log.info(
            f"Quality gate: {len(passed)} checks passed and {len(failed)} failed, in {seconds:.1f} s."
            + f" Could not apply: {idle}." * bool(idle)
        )
    record = GateRecord(served=served, seconds=seconds, checks=[check.record() for check in checks])
    return "; ".join(check.objection(settings) for check in failed) or None, record


def _first_checks(new: ModelVersion, settings: GateSettings) -> list[Check]:
    """Lists that trail the baseline are still better than none."""
    checks, baseline = (
        list(gate.of_first_version(new.manifest, settings)),
        gate.against_baseline(new.manifest, None, settings),
    )
    if baseline.passed is not False:
        return [*checks, baseline]
    if all(check.passed for check in checks):
        log.warning(f"this version is served because it is the folder's first, but {baseline.objection(settings)}.")
    return checks


def _checks(folder: ModelFolder, version: str, new: ModelVersion, settings: GateSettings) -> list[Check]:
    checks: list[Check] = []
    before, same_ids = None, True
    try:
        if {"model", "data"} <= (manifest := folder.manifest(version)).keys():
            before = manifest
            rows = [{each["task"]: each["data"]["ratings"]} for each in (new.manifest, before)]
            checks = list(gate.against_counts(new.manifest, before, (rows[0], rows[1]), settings))
        served = read_version(folder, version)
        comparison, days = compare_versions(served, new), (new.days(), served.days())
        scorers, same_ids = (new.scorer, served.scorer), comparison.has_same_ids
        checks = list(gate.against_version((new.manifest, served.manifest), scorers, days, comparison, settings))
    except InputError as error:  # a damaged version must not keep its successor out; an outage is no InputError
        log.warning(f"the gate's checks against the served model cannot apply, because {error}")
    checks.append(gate.against_baseline(new.manifest, before, settings))
    return [check.strictly(before, settings) for check in checks] if same_ids else checks
