"""Removing users from a model folder. No version is rewritten: each gives way to a copy that lacks them."""

from dataclasses import replace

from pyspark.sql import DataFrame

from sparkcf.backends.resume import forget_trainings
from sparkcf.dataset.summary import DataSummary
from sparkcf.errors import InputError
from sparkcf.models.rbm.training import RbmWarmStart
from sparkcf.store.folder import RESUME, SCRATCH, ModelFolder
from sparkcf.store.readback import require_scores
from sparkcf.store.version import ModelVersion, read_version, read_warm_start, write_files, write_manifest


def forget(folder: ModelFolder, users: DataFrame) -> dict[str, int]:
    """`users` has their ids as text, in `user`. Returns how many rows each version had of them, by its name now.

    At every moment the served version is whole, and running it again finishes what a killed run began.
    """
    forget_trainings(folder.root / RESUME)
    (folder.root / SCRATCH).delete()
    for name in filter(folder.was_finished, folder.version_names()):
        if earlier := folder.manifest(name).get("replaces"):
            folder.hand_over(earlier, name)
    folder.drop_unfinished()
    removed, faults = {}, []
    for name in folder.version_names():
        try:
            version = read_version(folder, name)
            count = version.users.join(users, "user", "left_semi").count()
            removed[_replace(folder, name, version, users, count) if count else name] = count
        except InputError as error:
            faults.append(f"version {name} may still hold these users, because {error}")
    if faults:
        raise InputError(faults[0])
    return removed


def _replace(folder: ModelFolder, name: str, version: ModelVersion, users: DataFrame, count: int) -> str:
    manifest, kept = version.manifest, version.users.join(users, "user", "left_anti")
    if not (example := kept.select("user").head(1)):
        raise InputError("they are all its users. Check --users, or delete the model folder.")
    data: DataSummary = {**manifest["data"], "users": manifest["data"]["users"] - count, "example_user": example[0][0]}
    warm = read_warm_start(folder, name)[1]
    # An RBM of the item side starts from a row of weights for each user, under their id.
    rbm = getattr(warm and warm.weights, "rbm", warm and warm.weights)
    names_users = isinstance(rbm, RbmWarmStart) and (rbm.side or manifest["settings"].get("side")) != "user"
    successor = replace(
        version, manifest={**manifest, "data": data, "replaces": name}, users=kept, warm=None if names_users else warm
    )
    place = folder.versions / folder.successor_of(name)
    place.make_folder()
    place.take_permissions(folder.versions / name)
    written = write_files(place, successor)
    require_scores(written)
    write_manifest(place, written.manifest)
    folder.hand_over(name, place.name)
    return place.name
