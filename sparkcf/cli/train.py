"""`sparkcf train`."""

import shlex
import sys

from sparkcf.cli.call import Call
from sparkcf.data.inputs import Inputs
from sparkcf.errors import InputError
from sparkcf.models.fitting import memory_needed, require_memory
from sparkcf.models.registry import entry
from sparkcf.settings import Settings, build
from sparkcf.store.folder import ModelFolder
from sparkcf.training import opened, publish, trained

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
        folder = ModelFolder(call.spark, path)
        folder.require_trainable()
    if call.get("dry_run"):
        return dry_run(call.inputs(), {name: settings}, settings)
    with trained(name, call.inputs(), settings, folder if call.get("warm_start") else None) as contents:
        published = publish(folder, contents, settings)
    manifest, model = contents.manifest, shlex.quote(path)
    if (error := manifest["validation_rmse"]) is not None:
        print(f"Validation RMSE {error:.4f}; the bias baseline's is {manifest['baseline_rmse']:.4f}.")
    if published.objection:
        print(
            f"error: the quality gate kept version {published.version} from being served: {published.objection}. "
            f"{folder.served()} is still served. To serve the new one anyway: "
            f"sparkcf rollback --model {model} --version {published.version}",
            file=sys.stderr,
        )
        return GATE_STATUS
    print(f"{path} now serves {name} version {published.version}.")
    print(f"Next: sparkcf recommend --model {model} --output scores")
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
