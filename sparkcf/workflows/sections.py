"""The tables and plots of `evaluate`, `compare` and `tune`."""

from typing import Any

from sparkcf.core.metrics import NDCG, Metric
from sparkcf.evaluation.metrics import HISTORY_LABELS
from sparkcf.models.registry import entry
from sparkcf.workflows import plots
from sparkcf.workflows.report import Section
from sparkcf.workflows.tune import Trial


def evaluation_sections(metrics: dict[str, Any]) -> list[Section]:
    overall = [[name, value] for name, value in metrics.items() if not isinstance(value, dict | list)]
    breakdowns = [
        Section(
            title,
            header=[key, *(["users", "nDCG@10"] if metrics["rmse"] is None else ["rows", "RMSE", "MAE"])],
            rows=[[label, *part.values()] for label, part in metrics[name].items()],
        )
        for name, key, title in (("by_basis", "basis", "By basis"), ("by_history", "items", "By length of history"))
        if metrics[name]
    ]
    return [Section("Metrics", header=["metric", "value"], rows=overall), *breakdowns]


def comparison_sections(metric: Metric, results: list[dict[str, Any]], data: str) -> list[Section]:
    finished = [result for result in results if "failed" not in result]
    against = finished[0]["against"] if finished else "-"
    header = ["model", "RMSE", f"against {against}", "MAE", "nDCG@10", f"against {against}", "coverage", "seconds"]
    rows = [
        [
            *(each["model"], each["rmse"], _interval(each, "rmse_difference"), each["mae"], each["ndcg_at_10"]),
            *(_interval(each, "ndcg_difference"), f"{each['coverage']:.0%}", f"{each['seconds']:.1f}"),
        ]
        for each in finished
    ]
    if metric is NDCG:  # events have no error to show
        header, rows = header[:1] + header[4:], [row[:1] + row[4:] for row in rows]
    lengths = [label for label in HISTORY_LABELS if any(label in each["by_history"] for each in finished)]
    by_history = {
        each["model"]: (lengths, [each["by_history"][label][metric.figure] for label in lengths]) for each in finished
    }
    calibration = {
        each["model"]: (
            [part["predicted"] for part in each["calibration"]],
            [part["observed"] for part in each["calibration"]],
        )
        for each in finished
        if entry(each["model"].partition(":")[0]).has_distribution or each is finished[0]
    }
    pictures = [
        plots.learning_curves(metric, {each["model"]: each["history"] for each in finished}),
        plots.lines("By length of history", "the user's training items", f"test {metric.label}", by_history),
        plots.lines(
            "Calibration",
            "predicted chance of a good rating",
            "observed share",
            {"ideal": ([0, 1], [0, 1]), **calibration},
        ),
    ][: 2 if metric is NDCG else 3]
    note = f"{data} Brackets are 95% intervals, by a bootstrap over users. Seconds are for fitting, per fold."
    failures = [[each["model"], each["failed"]] for each in results if "failed" in each]
    return [Section("Results", note, header, rows, pictures)] + [
        Section("Failed", "", ["model", "why"], failures)
    ] * bool(failures)


def tuning_sections(metric: Metric, best: Trial, trials: list[Trial], data: str) -> list[Section]:
    names = list(best.settings)
    rows = [
        [
            f"{number}{' (best)' if trial is best else ''}",
            *(value if isinstance(value := trial.settings[name], str) else f"{value:g}" for name in names),
            f"failed: {trial.failure}" if trial.failure else trial.validation,
        ]
        for number, trial in enumerate(trials, 1)
    ]
    pictures = [plots.learning_curves(metric, {"defaults": trials[0].history, "best": best.history})]
    if {"eta", "zeta"} & set(names):
        worst_first = sorted(trials, key=lambda trial: -metric.cost(trial.validation))
        by_weights = {
            (float(each.settings.get("eta", 0)), float(each.settings.get("zeta", 0))): each.validation
            for each in worst_first
            if each.validation is not None
        }
        pictures.append(plots.weight_map(f"Best validation {metric.label} by kernel weight", by_weights, metric))
    return [Section("Trials", data, ["trial", *names, f"validation {metric.label}"], rows, pictures)]


def _interval(result: dict[str, Any], name: str) -> str | None:
    gap = result[name]
    return (
        f"{gap['difference']:+.4f} [{gap['low']:+.4f}, {gap['high']:+.4f}]"
        if gap and result["model"] != result["against"]
        else None
    )
