"""`sparkcf train`."""

import shlex
from typing import Any

from sparkcf.api.training import checked_settings, trained
from sparkcf.cli.call import Call
from sparkcf.cli.status import GATE_STATUS, Failure
from sparkcf.core.setting_groups import Settings
from sparkcf.dataset.description import opened
from sparkcf.dataset.inputs import TRAINING_ROLES, Inputs
from sparkcf.models.memory import jvm_heaps, memory_needed, require_memory
from sparkcf.store.manifest import baseline_of, baseline_served, metric_of, validation_figures
from sparkcf.store.publish import publish


def train(call: Call) -> int:
    """Train a model, and add it to a model folder."""
    name, path = call.get("name"), call.get("output")
    settings = checked_settings(name, sources := call.flags(*TRAINING_ROLES), call.settings)
    call.require(*([] if call.get("dry_run") else ["output"]))
    if path:
        folder = call.model_folder()
    if call.get("dry_run"):
        return dry_run(call.inputs(), {name: settings}, settings)
    with trained(name, call.reader, sources, settings, folder if call.get("warm_start") else None, folder) as version:
        manifest, (figure, baseline) = version.manifest, validation_figures(version.manifest)
        if figure is not None:
            label, simple = metric_of(manifest).label, baseline_of(manifest)
            print(f"Validation {label} {figure:.4f}; the {simple} baseline's is {baseline:.4f}.")
        published = publish(folder, version, settings.gate)
    call.version = published.version
    if published.objection:
        raise Failure(GATE_STATUS, published.objection)
    if order := baseline_served(manifest):
        print(f"{path} now serves version {published.version}, whose lists are ranked by {order} and not by {name}.")
    else:
        print(f"{path} now serves {name} version {published.version}.")
    print(f"Next: sparkcf recommend --model {shlex.quote(path)} --output scores")
    return 0


def dry_run(inputs: Inputs, models: dict[str, Settings[Any]], shared: Settings[Any]) -> int:
    with opened(inputs, shared.data, in_full=True) as dataset:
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
