"""Measuring, logging and recording a night. It runs once the version's fate is settled, and never fails a training."""

import logging
import time
from dataclasses import replace

from sparkcf.backends.failures import redacted, root_cause, step
from sparkcf.dataset.shop_features.snapshot import FeatureShards
from sparkcf.errors import InputError
from sparkcf.evaluation.morning.measures import measured
from sparkcf.evaluation.morning.sample import collect_samples
from sparkcf.evaluation.reports.nights import in_words
from sparkcf.store.folder import ModelFolder
from sparkcf.store.nights import Night
from sparkcf.store.publish import Published

log = logging.getLogger(__name__)


def report_night(folder: ModelFolder, published: Published, features: FeatureShards | None = None) -> None:
    """Logs and records the morning report. A folder's first version replaces none, and has no report."""
    if not published.previous:
        return
    began = time.monotonic()
    night = Night(
        version=published.version,
        trained=published.written.manifest["trained"],
        held_back=bool(published.objection),
        previous=published.previous,
    )
    try:
        with step(folder.root.spark, "make the morning report"):
            night = _measured(night, published, features)
    except Exception as error:
        _warn("was not measured", error)
        night = replace(night, not_measured="measuring failed")  # the error itself might name a user
    night = replace(night, seconds=round(time.monotonic() - began, 2))
    log.info(f"Morning report, in {night.seconds:.1f} s: {in_words(night)}")
    try:
        folder.nights.append(night)
        folder.nights.prune()
    except Exception as error:
        _warn(f"could not update {folder.nights.place}", error)


def _measured(night: Night, published: Published, features: FeatureShards | None) -> Night:
    try:
        previous = published.read_version(night.previous)
    except InputError:
        return replace(night, not_measured="its files are damaged, gone or of a later release")
    return measured(night, *collect_samples(previous, published.written, features))


def _warn(what: str, error: Exception) -> None:
    log.warning(f"the morning report {what}: {redacted(root_cause(error))}. The training is not affected.")
