"""Removing users from a model folder. No version is rewritten: each gives way to a copy that lacks them.

At every moment the served version is whole, and running it again finishes what a killed run began.
"""

import re
from dataclasses import replace

import pandas as pd

from sparkcf.backends.files import Location
from sparkcf.backends.resume import forget_trainings
from sparkcf.dataset.summary import DataSummary
from sparkcf.errors import InputError
from sparkcf.models.rbm.training import RbmWarmStart
from sparkcf.store.folder import RESUME, SCRATCH, USERS, ModelFolder
from sparkcf.store.readback import require_scores
from sparkcf.store.stored_version import read_warm_start
from sparkcf.store.version import ModelVersion, read_version, write_files, write_manifest

# A version that a user keeps has to keep its name, so its copy stands in under this one while it is replaced.
_STAND_IN = ".sparkcf-forgetting"
_SCRATCH_OF_A_RUN = re.compile(r"\d{8}T\d{6}-[0-9a-f]{8}$")


def finish_killed_run(folder: ModelFolder) -> None:
    """Puts in place each whole copy that an earlier `forget` left."""
    for name in folder.version_names():
        if name.endswith(_STAND_IN):
            if folder.was_finished(name):
                _restore_name(folder, name.removesuffix(_STAND_IN))
            folder.delete(name)
        elif folder.was_finished(name):
            manifest = folder.manifest(name)
            if "replaces" in manifest and manifest["version"] == name:
                _hand_over(folder, manifest["replaces"], name)


def drop_unfinished_trainings(folder: ModelFolder) -> None:
    """Deletes what killed or running trainings have written, which holds users too and cannot be read reliably."""
    forget_trainings(folder.root / RESUME)
    scratch = folder.root / SCRATCH
    for name in filter(_SCRATCH_OF_A_RUN.match, scratch.names()):
        (scratch / name).delete()
    if scratch.is_folder() and not scratch.names():
        scratch.delete()
    for name in folder.unfinished():
        folder.delete(name)


def remove_users(folder: ModelFolder, name: str, version: ModelVersion, users: list[str]) -> str:
    """Replaces the version by a copy without these distinct users, whom it has, and returns the copy's name."""
    if not users:
        return name
    _require_replaceable(folder, name)
    smaller = _without(folder, name, version, users)
    if folder.is_kept(name):
        _write_copy(smaller, folder.versions / f"{name}{_STAND_IN}", folder.versions / name)
        _restore_name(folder, name)
        return name
    successor = folder.successor_of(name)
    manifest = smaller.manifest.copy()
    manifest.update({"version": successor, "replaces": name})
    _write_copy(replace(smaller, manifest=manifest), folder.versions / successor, folder.versions / name)
    _hand_over(folder, name, successor)
    return successor


def _require_replaceable(folder: ModelFolder, name: str) -> None:
    place = folder.versions / name
    if place.resolved().uri != (folder.versions.resolved() / name).uri:
        raise InputError(f"{place} is a link. Put a copy in its place, or remove it, and run forget again.")
    added = [file for file in folder.added_files(name) if file.startswith(f"{USERS}/")]
    if added:
        raise InputError(f"sparkcf did not write {place / added[0]}. Move it, and run forget again.")


def _without(folder: ModelFolder, name: str, version: ModelVersion, users: list[str]) -> ModelVersion:
    manifest = version.manifest
    leaving = folder.root.spark.createDataFrame(pd.DataFrame({"user": users}))
    kept = version.users.join(leaving, "user", "left_anti")
    example = kept.select("user").head(1)
    if not example:
        raise InputError("they are all its users. Check --users, or delete the model folder.")
    count = manifest["data"]["users"] - len(users)
    data: DataSummary = {**manifest["data"], "users": count, "example_user": example[0][0]}
    warm = read_warm_start(folder, name)[1]
    # An RBM of the item side starts from a row of weights for each user, under their id.
    weights = warm.weights if warm else None
    rbm = getattr(weights, "rbm", weights)
    names_users = isinstance(rbm, RbmWarmStart) and (rbm.side or manifest["settings"].get("side")) != "user"
    return replace(version, manifest={**manifest, "data": data}, users=kept, warm=None if names_users else warm)


def _write_copy(version: ModelVersion, place: Location, permissions_from: Location) -> None:
    place.make_folder()
    place.take_permissions(permissions_from)
    written = write_files(place, version)
    require_scores(written)
    write_manifest(place, {**written.manifest, "version": version.manifest["version"]})


def _restore_name(folder: ModelFolder, name: str) -> None:
    """Replaces a kept version by its stand-in, which is served in its place meanwhile."""
    stand_in = f"{name}{_STAND_IN}"
    version = replace(read_version(folder, stand_in), warm=read_warm_start(folder, stand_in)[1])
    _hand_over(folder, name, stand_in)
    _write_copy(version, folder.versions / name, folder.versions / stand_in)
    _hand_over(folder, stand_in, name)


def _hand_over(folder: ModelFolder, version: str, successor: str) -> None:
    folder.log.rename(version, successor)
    folder.delete(version)
