"""`sparkcf inspect`, `rollback` and `forget`."""

from dataclasses import asdict, replace

from sparkcf.api.forgetting import forget_users
from sparkcf.api.inspection import VersionSummary, inspect_folder
from sparkcf.backends.failures import redacted
from sparkcf.backends.session import location
from sparkcf.cli.call import Call
from sparkcf.cli.results import as_json, write_files
from sparkcf.evaluation.reports.nights import nights_plots, nights_sections, nights_verdict
from sparkcf.evaluation.reports.page import Section, page
from sparkcf.store.folder import ModelFolder
from sparkcf.store.readback import require_scores
from sparkcf.store.version import read_version


def inspect(call: Call) -> None:
    """List a model folder's versions, check that each is whole, and show how the lists did night by night."""
    call.require("model")
    folder = ModelFolder(location(call.spark, call.get("model")))
    output = call.output() if call.get("output") else None
    found = inspect_folder(folder)
    versions = _versions_section(folder, found.versions)
    notes = [note for version in found.versions for note in version.notes]
    nights = nights_sections(found.nights)
    verdict = nights_verdict(found.nights)
    print(versions.as_text(), *notes, sep="\n")
    print(*(f"\n{section.as_text()}" for section in nights), f"\n{verdict}", sep="\n")
    if output:
        plots = [nights_plots(found.nights)] if found.nights else []
        sections = [*plots, *nights, replace(versions, note=" ".join(notes))]
        content = page("Morning report", verdict, sections)
        write_files(output, {"report.html": content, "results.json": as_json(asdict(found))})


def _versions_section(folder: ModelFolder, versions: list[VersionSummary]) -> Section:
    metric = " or ".join(sorted({each.metric for each in versions if each.metric}))
    header = ["version", "state", "model", "ratings", "epochs", f"validation {metric}", f"baseline {metric}"]
    rows = []
    for each in versions:
        ratings = None if each.ratings is None else f"{each.ratings:,}"
        rows.append([each.version, each.state, each.model, ratings, each.epochs, each.validation, each.baseline])
    return Section(f"Versions in {redacted(str(folder.root))}", header=header, rows=rows)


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
