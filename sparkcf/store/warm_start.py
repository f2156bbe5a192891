"""Whether a training can continue from the served version, and with what."""

import logging
from dataclasses import replace

from sparkcf.core.setting_groups import M, Settings
from sparkcf.errors import InputError
from sparkcf.models.lineage import Lineage, WarmStart
from sparkcf.ranking.training.warm_start import PipelineStart
from sparkcf.store.folder import PARAMETERS, ModelFolder
from sparkcf.store.formats.format_1 import continued_settings
from sparkcf.store.manifest import Manifest, time_trained
from sparkcf.store.stored_version import read_warm_start, stored_pipeline
from sparkcf.store.version import ModelVersion, read_version

log = logging.getLogger(__name__)


def warm_start(name: str, settings: Settings[M], folder: ModelFolder) -> tuple[Settings[M], WarmStart | None]:
    """Returns the settings to train with, and what to start from, which is None for a cold start.

    Today's validation ratings must be among those that the old weights never trained on.
    """
    served = folder.served()
    validation = settings.data.validation
    manifest = None
    warm = None
    pipeline = None
    try:
        if served:
            manifest, warm = read_warm_start(folder, served)
            pipeline = stored_pipeline(manifest, (folder.versions / served / PARAMETERS).read())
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
    if not warm.lineage and manifest["warm_start"]:  # format 1 kept no record of how stale such weights are
        log.warning("the served version cannot be traced to a cold start on like data, so this run starts cold.")
        return settings, None
    lineage = warm.lineage or Lineage.recorded(continued_settings(manifest["settings"]), manifest["data"])
    log.info(f"Keeping the seed ({manifest['seed']}) and validation slice of version {served}, to start from it.")
    start = PipelineStart(warm.weights, lineage, warm.directions, pipeline, manifest.get("ranker"))
    return settings.updated(seed=manifest["seed"], validation=share), start


def unchanged_version(folder: ModelFolder, name: str, fingerprint: str, settings: Settings[M]) -> ModelVersion | None:
    """Returns the named version as tonight's, if it learnt from the very same. More training would only stir it."""
    stored = folder.manifest(name)
    if stored.get("fingerprint") != fingerprint or "replaces" in stored:  # `forget` has changed the second kind
        return None
    log.info(f"The tables and the settings are those of version {name}, so its model is kept as it is.")
    version = read_version(folder, name)
    _, warm = read_warm_start(folder, name)
    manifest: Manifest = {
        **version.manifest,
        "trained": time_trained(),
        "settings": settings.plain(),
        "seconds": 0.0,
        "warm_start": True,
    }
    return replace(version, manifest=manifest, warm=warm)
