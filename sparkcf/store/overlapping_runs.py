"""Of two trainings that overlap, the one with the newer data is served, whichever ends last."""

from sparkcf.core.clock import DAY
from sparkcf.errors import InputError
from sparkcf.store.folder import ModelFolder, time_of
from sparkcf.store.version import ModelVersion, read_version


def why_overtaken(folder: ModelFolder, served: str, new: ModelVersion) -> str | None:
    """Returns why `new` must not replace a version that another run saved meanwhile, or None if it may.

    The data that ends on a later day is the newer. Otherwise it is that of the run that began later.
    """
    try:
        manifest = folder.manifest(served)
        saved = time_of(manifest.get("version", ""))
        if saved < new.manifest["began"]:
            return None
        rival = read_version(folder, served)
    except InputError:  # a damaged version must not keep its successor out
        return None
    if manifest.get("data_digest", "") == new.manifest.get("data_digest"):
        return None
    own_clock = new.scorer.clock
    its_clock = rival.scorer.clock
    if own_clock.dated and its_clock.dated and own_clock.now // DAY != its_clock.now // DAY:
        is_stale = own_clock.now < its_clock.now
    else:
        is_stale = new.manifest["began"] < manifest.get("began", saved)
    return "while it was being trained, another run served a version with newer data" if is_stale else None
