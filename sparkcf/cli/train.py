"""`sparkcf train`."""

import logging
import shlex

from sparkcf.cli.call import Call
from sparkcf.cli.status import Failure
from sparkcf.data.inputs import Inputs
from sparkcf.engine.failures import JAVA_ERRORS, root_cause
from sparkcf.errors import InputError
from sparkcf.models.fitting import memory_needed, require_memory
from sparkcf.models.registry import entry
from sparkcf.publishing.publish import publish
from sparkcf.settings import Settings, build
from sparkcf.training import opened, trained

log = logging.getLogger(__name__)

GATE_STATUS = 3


def train(call: Call) -> int:
    """Train a model, and add it to a model folder."""
    name, path = call.get("name"), call.get("output")
    settings = build(entry(name).settings, call.settings)
    call.require("ratings", *([] if call.get("dry_run") else ["output"]))
    if name not in ("spectral", "blend") and (call.get("user_kernel") or call.get("item_kernel")):
        raise InputError(
            f"{name} takes no kernel. Train spectral or blend, or leave out --user-kernel and --item-kernel."
        )
    if path:
        folder = call.model_folder()
    if call.get("dry_run"):
        return dry_run(call.inputs(), {name: settings}, settings)
    with trained(name, call.inputs(), settings, folder if call.get("warm_start") else None) as contents:
        if (error := contents.manifest["validation_rmse"]) is not None:
            print(f"Validation RMSE {error:.4f}; the bias baseline's is {contents.manifest['baseline_rmse']:.4f}.")
        published = publish(folder, contents, settings)
    call.version = published.version
    try:
        folder.prune(settings.keep_versions)
    except (OSError, *JAVA_ERRORS) as failure:  # the new version stands, and the next run prunes again
        log.warning(f"old versions were not pruned: {root_cause(failure)}.")
    if published.objection:
        raise Failure(GATE_STATUS, published.objection)
    print(f"{path} now serves {name} version {published.version}.")
    print(f"Next: sparkcf recommend --model {shlex.quote(path)} --output scores")
    return 0


def dry_run(inputs: Inputs, models: dict[str, Settings], shared: Settings) -> int:
    with opened(inputs, shared) as dataset:
        for name, settings in models.items():
            needed = memory_needed(name, dataset, settings)
            print(
                f"Memory for {name}: about {needed['driver']:.1f} GB in the Python driver and "
                f"{needed['worker']:.1f} GB per executor core, beside the JVMs. "
                f"The executors cache {needed['cache']:.2f} GB in all."
            )
            require_memory(name, dataset, settings)
    print("Dry run: nothing was trained or written.")
    return 0
