"""`sparkcf inspect`, `rollback` and `forget`."""

from typing import Any

from sparkcf.api.forgetting import forget_users
from sparkcf.backends.session import location
from sparkcf.cli.call import Call
from sparkcf.errors import InputError
from sparkcf.evaluation.reports.page import Section
from sparkcf.store.folder import ModelFolder
from sparkcf.store.manifest import baseline_served, metric_of, validation_figures
from sparkcf.store.readback import require_scores
from sparkcf.store.stored_version import verified_manifest
from sparkcf.store.version import read_version


def inspect(call: Call) -> None:
    """List a model folder's versions, and check that each is whole."""
    call.require("model")
    folder = ModelFolder(location(call.spark, call.get("model")))
    names = folder.version_names()
    served = folder.served() if names else folder.require_served()
    rows: list[list[Any]] = []
    notes = []
    labels = set()
    for name in names:
        try:
            manifest = verified_manifest(folder, name)
        except InputError as error:
            rows.append([name, "served, unusable" if name == served else "unusable", *[None] * 5])
            notes.append(f"{name}: {error}")
            continue
        state = "served" if name == served else "held back" if manifest.get("held_back") else "kept"
        figures = [
            f"{manifest['data']['ratings']:,}",
            len(manifest["history"]),
            *validation_figures(manifest),
        ]
        labels.add(metric_of(manifest).label)
        rows.append([name, state, manifest["model"], *figures])
        if state == "held back":
            notes.append(f"{name} was held back: {manifest['held_back']}.")
        if order := baseline_served(manifest):
            notes.append(f"{name} ranks its lists by {order}, and not by {manifest['model']}.")
    metric = " or ".join(sorted(labels))
    header = ["version", "state", "model", "ratings", "epochs", f"validation {metric}", f"baseline {metric}"]
    print(Section(f"Versions in {folder.root}", header=header, rows=rows).as_text(), *notes, sep="\n")


def rollback(call: Call) -> None:
    """Serve the version that the served one replaced, or the one named by --version."""
    call.require("model")
    folder = ModelFolder(location(call.spark, call.get("model")))
    version = folder.require_version(call.get("version")) if call.get("version") else folder.previous()
    require_scores(read_version(folder, version))
    folder.log.append(version)
    call.version = version
    print(f"{folder.root} now serves version {version}.")


def forget(call: Call) -> None:
    """Remove some users' rows from every version of a model."""
    call.require("model", "users")
    removed = forget_users(call.reader, call.get("model"), call.get("users"))
    rows = [[name, f"{count:,}"] for name, count in removed.items()]
    print(Section(f"Versions in {call.get('model')}", header=["version", "users removed"], rows=rows).as_text())
