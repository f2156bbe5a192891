"""`sparkcf tune`."""

import json
import shlex
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from sparkcf.api.training import checked_settings
from sparkcf.cli.call import Call
from sparkcf.cli.config import TomlValue
from sparkcf.cli.results import report
from sparkcf.cli.train import dry_run
from sparkcf.dataset.inputs import TRAINING_ROLES
from sparkcf.dataset.reading import read_dataset
from sparkcf.evaluation import tune as tuning
from sparkcf.evaluation.reports.sections import tuning_sections
from sparkcf.io.roles import TableRole
from sparkcf.io.table import TableOptions


def tune(call: Call) -> int:
    """Search a model's settings on held-out rows, and write best.toml."""
    name = call.get("name")
    fixed = {**tuning.VALIDATION, **call.settings}
    settings = checked_settings(name, call.flags(*TRAINING_ROLES), fixed)
    tuning.require_trials(call.get("trials"))
    if call.get("dry_run"):
        return dry_run(call.inputs(), {name: settings}, settings)
    output = call.output("tuning")
    inputs = call.inputs()
    with read_dataset(inputs, settings.data) as dataset:
        best, trials, baseline = tuning.tune(name, dataset, fixed, call.get("trials"))
    metric = dataset.task.metric
    first = trials[0]
    changed = ", ".join(f"{key} = {value:g}" for key, value in best.settings.items() if value != first.settings[key])
    before = "a failure" if first.failure else f"{first.validation:.4f}"
    figure = f"validation {metric.label}"
    verdict = (
        f"With {changed}, {name} reaches {figure} {best.validation:.4f}, against {before} at the start."
        if changed
        else f"No trial clearly beat the starting settings of {name}, at {figure} {before}."
    )
    if changed and metric.cost(first.validation) < metric.cost(best.validation) * (1 + tuning.LEAST_GAIN[metric]):
        verdict += " So small a difference may be chance."
    data = f"{inputs.main.name}, with {dataset.summary['validation_ratings']:,} ratings held out."
    if not inputs.ratings:
        data = f"{inputs.main.name}. Held out: {dataset.summary['holdout']}. Trials are judged on the served lists."
        verdict += f" The {dataset.task.baseline(settings.data.repeats)} baseline reaches {baseline:.4f}."
    results = {"best": best.record(metric), "trials": [trial.record(metric) for trial in trials]}
    config = {"best.toml": _config(call, {**call.settings, **best.settings}).encode()}
    report(output, f"Tuning {name}", verdict, tuning_sections(metric, best, trials, data), results, **config)
    written = shlex.quote(f"{output.target}/best.toml")
    tables = " ".join(f"{TableRole(role).flag} ..." for role in TRAINING_ROLES if call.get(role))
    print(f"Next: sparkcf train {name} --config {written} {tables} --output model")
    return 0


def _config(call: Call, settings: dict[str, TomlValue]) -> str:
    """Returns the text of a config file with these settings, and the call's columns and tables."""
    columns = {f"{meaning}-col": name for meaning, name in call.names.named().items()}
    sections: dict[str, Mapping[str, TomlValue]] = {"": columns, "[settings]": settings}
    for role, options in call.tables.items():
        # A source's options may hold a password, so they stay in the user's own file.
        given = {name: value for name, value in asdict(options).items() if value != getattr(TableOptions(), name)}
        sections[f"[tables.{role}]"] = {name: value for name, value in given.items() if name != "options"}
    blocks = [
        "\n".join([title, *(f"{key} = {_toml(value)}" for key, value in values.items())])
        for title, values in sections.items()
    ]
    return "\n\n".join(blocks).strip() + "\n"


def _toml(value: Any) -> str:
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{_toml(key)} = {_toml(member)}" for key, member in value.items()) + " }"
    return json.dumps(value, ensure_ascii=False)
