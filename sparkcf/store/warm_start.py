"""Whether a training can continue from the served version, and with what."""

import logging
from contextlib import suppress
from dataclasses import replace

from sparkcf.core.setting_groups import M, ModelSettings, Settings
from sparkcf.errors import InputError
from sparkcf.models.lineage import Lineage, WarmStart
from sparkcf.store.folder import ModelFolder
from sparkcf.store.version import read_warm_start

log = logging.getLogger(__name__)


def warm_start(name: str, settings: Settings[M], folder: ModelFolder) -> tuple[Settings[M], WarmStart | None]:
    """Today's validation ratings must be among those that the old weights never trained on."""
    served, validation = folder.served(), settings.data.validation
    try:
        manifest, warm = read_warm_start(folder, served) if served else (None, None)
    except InputError as error:
        log.warning(f"the served version cannot be continued, so this run starts cold: {error}")
        return settings, None
    if not warm or not manifest or manifest["model"] != name:
        log.warning(f"{folder.root} serves no {name} model that can be continued, so this run starts cold.")
        return settings, None
    share = min(validation, manifest["data"]["validation_share"])
    if not share and validation:
        log.warning("the served version trained on every rating, so none is left to validate on. This run starts cold.")
        return settings, None
    if not (lineage := warm.lineage or _traced_lineage(folder, str(served), type(settings.model))):
        log.warning("the served version cannot be traced to a cold start on like data, so this run starts cold.")
        return settings, None
    log.info(f"Keeping the seed ({manifest['seed']}) and validation slice of version {served}, to start from it.")
    return settings.updated(seed=manifest["seed"], validation=share), replace(warm, lineage=lineage)


def _traced_lineage(folder: ModelFolder, served: str, model: type[ModelSettings]) -> Lineage | None:
    """For weights stored without one, which may be stale already: from the manifests, back to the last cold start."""
    newest = folder.manifest(served)
    for version in sorted((name for name in folder.version_names() if name <= served), reverse=True):
        with suppress(InputError, KeyError):
            manifest = folder.manifest(version)
            lineage, latest = (Lineage.recorded(each["settings"], each["data"]) for each in (manifest, newest))
            if manifest["model"] != newest["model"] or lineage.reason_to_start_cold(latest, model):
                return None
            if not manifest["warm_start"]:
                return lineage
    return None
