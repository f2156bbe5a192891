"""The quality gate between two models that were trained in one process."""

from sparkcf.core.metrics import NDCG
from sparkcf.core.setting_groups import GateSettings, ModelSettings, Settings
from sparkcf.store.gate import version_checks as gate
from sparkcf.store.gate.comparison import compare_on

EVENT_COLUMNS = {"amount": {"name": "quantity"}, "basket": {"name": "basket_id"}}


def manifest_of(model, name):
    metric = model.pipeline.scorer.task.metric
    return {
        "model": name,
        "task": model.pipeline.scorer.task_name,
        "data": model.summary,
        "settings": Settings.of(ModelSettings, {}).plain(),
        "ranker": model.ranker,
        "columns": EVENT_COLUMNS,
        "options": {},
        metric.validation_key: model.validation,
        metric.baseline_key: model.baseline,
    }


def all_checks(old, new, name="spectral", **settings):
    now, before = manifests = manifest_of(new, name), manifest_of(old, name)
    samples = old.users[:-1], new.users[:-1], (old.summary["raters"], new.summary["raters"])
    comparison = compare_on(old.pipeline, new.pipeline, *samples)
    scorers, days = (new.pipeline.scorer, old.pipeline.scorer), (new.days, old.days)
    checks = list(gate.against_version(manifests, scorers, days, comparison, GateSettings(**settings)))
    return checks + [gate.against_baseline(now, before, GateSettings(**settings))] * (scorers[0].task.metric is NDCG)


def checks_against(old, new):
    """By setting: false if any of its checks failed."""
    checks = sorted(all_checks(old, new), key=lambda check: check.passed is False)
    return {check.setting: check.passed for check in checks}
