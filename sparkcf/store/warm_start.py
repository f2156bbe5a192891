"""Whether a training can continue from the served version, and with what."""

import logging
from dataclasses import replace
from typing import Any

from sparkcf.settings import Settings
from sparkcf.store.folder import ModelFolder
from sparkcf.store.version import read_warm_start

log = logging.getLogger(__name__)


def warm_start(name: str, settings: Settings, folder: ModelFolder) -> tuple[Settings, dict[str, Any] | None]:
    """Today's validation ratings must be among those that the old weights never trained on."""
    served = folder.served()
    manifest, warm = read_warm_start(folder, served) if served else ({}, {})
    if not warm or (manifest["model"], manifest["settings"].get("side")) != (name, getattr(settings, "side", None)):
        log.warning(f"{folder.root} serves no {name} model that can be continued, so this run starts cold.")
        return settings, None
    share = min(settings.validation, manifest["data"]["validation_share"])
    if not share and settings.validation:
        log.warning("the served version trained on every rating, so none is left to validate on. This run starts cold.")
        return settings, None
    log.info(f"Starting from version {served}, and keeping its seed ({manifest['seed']}) and validation slice.")
    return replace(settings, seed=manifest["seed"], validation=share), warm
