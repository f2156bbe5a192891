"""Whether a training can continue from the served version, and with what."""

import logging
from contextlib import suppress
from dataclasses import replace
from typing import Any

from sparkcf.errors import InputError
from sparkcf.models.lineage import reason_to_start_cold, recorded
from sparkcf.settings import Settings
from sparkcf.store.folder import ModelFolder
from sparkcf.store.version import read_warm_start

log = logging.getLogger(__name__)


def warm_start(name: str, settings: Settings, folder: ModelFolder) -> tuple[Settings, dict[str, Any] | None]:
    """Today's validation ratings must be among those that the old weights never trained on."""
    served = folder.served()
    try:
        manifest, warm = read_warm_start(folder, served) if served else ({}, {})
    except InputError as error:
        log.warning(f"the served version cannot be continued, so this run starts cold: {error}")
        return settings, None
    if not warm or (manifest["model"], manifest["settings"].get("side")) != (name, getattr(settings, "side", None)):
        log.warning(f"{folder.root} serves no {name} model that can be continued, so this run starts cold.")
        return settings, None
    share = min(settings.validation, manifest["data"]["validation_share"])
    if not share and settings.validation:
        log.warning("the served version trained on every rating, so none is left to validate on. This run starts cold.")
        return settings, None
    warm["lineage"] = warm.get("lineage") or _traced_lineage(folder, str(served))
    if not warm["lineage"]:
        log.warning("the served version cannot be traced to a cold start on like data, so this run starts cold.")
        return settings, None
    log.info(f"Keeping the seed ({manifest['seed']}) and validation slice of version {served}, to start from it.")
    return replace(settings, seed=manifest["seed"], validation=share), warm


def _traced_lineage(folder: ModelFolder, served: str) -> dict[str, Any] | None:
    """For weights stored without one, which may be stale already: from the manifests, back to the last cold start."""
    newest = folder.manifest(served)
    for version in sorted((name for name in folder.version_names() if name <= served), reverse=True):
        with suppress(InputError, KeyError):
            manifest = folder.manifest(version)
            lineage, latest = (recorded(each["settings"], each["data"]) for each in (manifest, newest))
            if manifest["model"] != newest["model"] or reason_to_start_cold(lineage, latest):
                return None
            if not any(part.get("warm_start") for part in (manifest, manifest.get("rbm", {}))):
                return lineage
    return None
