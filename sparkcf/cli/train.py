"""`sparkcf train`."""

import shlex
from typing import Any

from sparkcf.api.training import checked_settings, train_version
from sparkcf.cli.call import Call
from sparkcf.cli.status import GATE_STATUS, Failure
from sparkcf.core.setting_groups import Settings
from sparkcf.dataset.inputs import TRAINING_ROLES, Inputs
from sparkcf.dataset.reading import read_dataset
from sparkcf.evaluation.morning.report import report_night
from sparkcf.models.memory import jvm_heaps, memory_needed, require_memory
from sparkcf.store.manifest import Manifest, baseline_of, baseline_served, metric_of, validation_figures
from sparkcf.store.publish import publish


def train(call: Call) -> int:
    """Train a model, and add it to a model folder."""
    name = call.get("name")
    path = call.get("output")
    sources = call.flags(*TRAINING_ROLES)
    settings = checked_settings(name, sources, call.settings)
    if call.get("dry_run"):
        if path:
            call.model_folder()  # to refuse one that a real training would
        return dry_run(call.inputs(), {name: settings}, settings)
    call.require("output")
    folder = call.model_folder()
    warm_from = folder if call.get("warm_start") else None
    with train_version(name, call.reader, sources, settings, warm_from, resume_in=folder) as version:
        _print_validation(version.manifest)
        published = publish(folder, version, settings.gate)
        call.version = published.version
        report_night(folder, published, version.features)
    if published.objection:
        raise Failure(GATE_STATUS, published.objection)
    if order := baseline_served(version.manifest):
        print(f"{path} now serves version {published.version}, whose lists are ranked by {order} and not by {name}.")
    else:
        print(f"{path} now serves {name} version {published.version}.")
    features = " --features ..." if published.written.pipeline.shop_features.features else ""
    print(f"Next: sparkcf recommend --model {shlex.quote(path)}{features} --output scores")
    return 0


def _print_validation(manifest: Manifest) -> None:
    figure, baseline = validation_figures(manifest)
    if figure is not None:
        label = metric_of(manifest).label
        print(f"Validation {label} {figure:.4f}; the {baseline_of(manifest)} baseline's is {baseline:.4f}.")


def dry_run(inputs: Inputs, models: dict[str, Settings[Any]], shared: Settings[Any]) -> int:
    """Reads and checks the data, and prints the memory that each model would need."""
    with read_dataset(inputs, shared.data, in_full=True) as dataset:
        dataset.task.good_from(dataset.scale, shared.lists.good_rating)
        for name, settings in models.items():
            needed = memory_needed(name, dataset, settings)
            print(
                f"Memory for {name}: about {needed.driver:.1f} GB in the Python driver and "
                f"{needed.worker:.1f} GB per executor core, beside the JVMs. "
                f"The executors cache {needed.cache:.2f} GB in all, on their disks."
            )
            if heaps := jvm_heaps(needed, dataset):
                executors = f" and {heaps.executor / 2**30:.1f} GB on each executor" if heaps.executor else ""
                print(
                    f"The JVM needs a heap of about {heaps.driver / 2**30:.1f} GB on the driver{executors}, "
                    f"and a round returns up to {needed.load.results / 2**30:.2f} GB."
                )
            require_memory(name, dataset, settings)
    print("Dry run: nothing was trained or written.")
    return 0
