"""`sparkcf compare`."""

from sparkcf.api.training import task_of
from sparkcf.cli.call import Call
from sparkcf.cli.results import report
from sparkcf.cli.status import Failure
from sparkcf.cli.train import dry_run
from sparkcf.dataset.inputs import TRAINING_ROLES
from sparkcf.evaluation import compare as comparing
from sparkcf.evaluation.reports.sections import comparison_sections
from sparkcf.evaluation.reports.verdict import verdict


def compare(call: Call) -> int:
    """Train several models on one split of your ratings or events, and report which is best."""
    task = task_of(call.flags(*TRAINING_ROLES))
    shared = comparing.shared_settings(call.settings)
    labels = comparing.labels_of(call.get("models"), task)
    output = None if call.get("dry_run") else call.output("comparison")
    inputs = call.inputs()
    candidates = comparing.candidates_for(inputs, labels, call.settings, not call.get("no_baselines"))
    if output is None:
        return dry_run(inputs, {each.name: each.settings for each in candidates}, shared)
    found = comparing.compare(inputs, candidates, shared, call.get("split"), call.get("test_share"), call.get("folds"))
    names = inputs.resolved_names
    rows = f'"{names.rating}"' if names.rating else "events"
    sections = comparison_sections(
        task.metric, found, f'{inputs.main.name}: {rows} by "{names.user}" of "{names.item}".'
    )
    report(
        output, "Comparison of models", verdict(task.metric, found.results), sections, [*found.results, *found.failures]
    )
    if not found.results:
        raise Failure(1, f"every model failed: {found.failures[0]['failed']}.")
    return 0
