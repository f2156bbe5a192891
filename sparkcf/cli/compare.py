"""`sparkcf compare`."""

from typing import Any

from sparkcf.cli.call import Call
from sparkcf.cli.results import report
from sparkcf.cli.status import Failure
from sparkcf.cli.train import dry_run
from sparkcf.core.setting_groups import ModelSettings, Settings, all_declared
from sparkcf.engine.failures import step
from sparkcf.errors import unknown_name
from sparkcf.evaluation.splits import split, usual_split
from sparkcf.models.registry import entry, fit_function
from sparkcf.workflows import compare as comparison
from sparkcf.workflows.sections import comparison_sections


def compare(call: Call) -> int:
    """Train several models on one split of your ratings or events, and report which is best."""
    task = call.task
    labels = [label.strip() for label in call.get("models").split(",") if label.strip()]
    labels = list(dict.fromkeys([*labels, *([] if call.get("no_baselines") else task.compared_with)]))
    candidates = _candidates(labels, call.settings)
    shared = Settings.of(
        ModelSettings, {name: value for name, value in call.settings.items() if name in all_declared()}
    )
    for candidate in candidates:
        fit_function(candidate.name, task)
    if call.get("dry_run"):
        return dry_run(call.inputs(), {each.name: each.settings for each in candidates}, shared)
    output, inputs = call.output("comparison"), call.inputs()
    how = call.get("split") or usual_split(inputs)
    with step(call.spark, f"split the {task.name}"):
        folds = split(inputs, how, call.get("test_share"), call.get("folds"), shared.data.seed)
    results = comparison.compare(task, candidates, folds, shared)
    names = inputs.resolved_names
    rows = f'"{names.rating}"' if names.rating else "events"
    data = f'{inputs.main.name}: {rows} by "{names.user}" of "{names.item}", split: {how}.'
    verdict, sections = comparison.verdict(task.metric, results), comparison_sections(task.metric, results, data)
    report(output, "Comparison of models", verdict, sections, results)
    if "failed" in results[0]:
        raise Failure(1, f"every model failed: {results[0]['failed']}.")
    return 0


def _candidates(labels: list[str], settings: dict[str, Any]) -> list[comparison.Candidate]:
    """A setting goes to each model that has it, and `MODEL.NAME` to that model alone."""
    names = {label: label.partition(":")[0] for label in labels}
    known = {setting for name in names.values() for setting in all_declared(entry(name).settings)}
    for setting, value in settings.items():
        if setting not in (choices := set(names.values()) if isinstance(value, dict) else known):
            raise unknown_name("setting or model of this comparison", setting, choices)
    candidates = []
    for label, name in names.items():
        kind, side = entry(name).settings, label.partition(":")[2]
        mine = set(all_declared()) - {"epochs"} if entry(name).tunes_itself else all_declared(kind)
        values = {setting: value for setting, value in settings.items() if setting in mine}
        values |= settings.get(name, {}) | ({"side": side} if side else {})
        candidates.append(comparison.Candidate(label, name, Settings.of(kind, values)))
    return candidates
