"""`sparkcf compare`."""

from sparkcf.cli.call import Call
from sparkcf.cli.results import report
from sparkcf.cli.status import Failure
from sparkcf.cli.train import dry_run
from sparkcf.engine.failures import step
from sparkcf.evaluation.splits import split
from sparkcf.workflows import compare as comparing
from sparkcf.workflows.sections import comparison_sections
from sparkcf.workflows.verdict import verdict


def compare(call: Call) -> int:
    """Train several models on one split of your ratings or events, and report which is best."""
    task, shared = call.task, comparing.shared_settings(call.settings)
    labels = comparing.labels_of(call.get("models"), task)
    output, inputs = None if call.get("dry_run") else call.output("comparison"), call.inputs()
    labels += [] if call.get("no_baselines") else comparing.baselines(inputs, shared)
    candidates = comparing.candidates_for(labels, call.settings)
    if output is None:
        return dry_run(inputs, {each.name: each.settings for each in candidates}, shared)
    with step(call.spark, f"split the {task.name}"):
        parts = split(inputs, call.get("split"), call.get("test_share"), call.get("folds"), shared.data.seed)
    found, names = comparing.compare(task, candidates, parts, shared), inputs.resolved_names
    rows = f'"{names.rating}"' if names.rating else "events"
    sections = comparison_sections(
        task.metric, found, f'{inputs.main.name}: {rows} by "{names.user}" of "{names.item}".'
    )
    report(output, "Comparison of models", verdict(task.metric, found.results), sections, found.results)
    if "failed" in found.results[0]:
        raise Failure(1, f"every model failed: {found.results[0]['failed']}.")
    return 0
