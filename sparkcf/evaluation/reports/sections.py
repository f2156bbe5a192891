"""The tables and plots of `evaluate`, `compare` and `tune`."""

from typing import Any

from sparkcf.core.metrics import NDCG, Metric
from sparkcf.evaluation.compare import Comparison, Result
from sparkcf.evaluation.intervals import Interval
from sparkcf.evaluation.metrics import HISTORY_LABELS
from sparkcf.evaluation.reports import plots
from sparkcf.evaluation.reports.page import Section
from sparkcf.evaluation.reports.verdict import best_lists_first
from sparkcf.evaluation.tune import Trial
from sparkcf.models.registry import entry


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


def given_lists_section(metrics: dict[str, Any]) -> Section:
    baseline = max(metrics["baselines"], key=lambda name: metrics["baselines"][name][NDCG.figure] or 0)
    shown = ("precision_at_10", "recall_at_10", "coverage", "novelty", "diversity", "users_with_a_list", "ranked_users")
    of_value = {"value": "value_at_10", "value per user": "value_per_user_at_10"} if "value_at_10" in metrics else {}
    rows = [
        [
            name,
            each[NDCG.figure],
            _interval(each["ndcg_differences"].get(baseline), False),
            *(each[key] for key in (*shown, *of_value.values())),
        ]
        for name, each in (metrics["lists"] | metrics["baselines"]).items()
    ]
    note = "Each table's top 10, judged on its own users. Brackets are 95% intervals."
    header = [
        "lists",
        "nDCG@10",
        f"against {baseline}",
        "precision",
        "recall",
        "coverage",
        "novelty",
        "diversity",
        "users",
        "judged",
        *of_value,
    ]
    return Section("Quality of the lists", note, header, rows)


def comparison_sections(metric: Metric, comparison: Comparison, data: str) -> list[Section]:
    finished = comparison.results
    failures = [[each["model"], each["failed"]] for each in comparison.failures]
    people = [[user, "\n".join(history), "\n".join(listed)] for user, history, listed in comparison.examples]
    drawn = (
        f"Drawn at random from the test's users. The lists are by {comparison.examples_by}, and a tick marks an item "
        "that is among the user's test rows."
    )
    sections = [
        Section("The test", f"{data} Split: {comparison.split.how}. Tested on {comparison.split.words}."),
        finished and _lists(best_lists_first(finished)),
        people and Section("A few users", drawn, ["user", "history", "list"], people, is_prose=True),
        finished and _details(metric, finished),
        failures and Section("Failed", "", ["model", "why"], failures),
    ]
    return [section for section in sections if isinstance(section, Section)]


def _lists(results: list[Result]) -> Section:
    simple = results[0]["simple_baseline"]
    has_value = "value_at_10" in results[0]
    rows = [
        [
            _label(each["model"]),
            each["ndcg_at_10"],
            _interval(each["ndcg_over_simple"], each["model"] == simple),
            each["precision_at_10"],
            each["recall_at_10"],
            f"{each['coverage']:.0%}",
            *([f"{each.get('value_at_10'):,.2f}"] if has_value else []),
        ]
        for each in results
    ]
    note = (
        f"The top 10 of {results[0]['ranked_users']:,} users. Precision is the share of a list that the user went on "
        "to choose, and recall the share of their choices that it held. nDCG also rewards a choice for standing high, "
        "and is 1 for a perfect list. Coverage is the share of the catalogue in some list. "
        "Brackets are 95% intervals, by a bootstrap over users."
    )
    header = ["model", "nDCG@10", f"against {simple or '-'}", "precision", "recall", "coverage"]
    if has_value:
        header.append("value")
        note += " Value is the money that the hits brought, in each model's usual order."
    return Section("Quality of the lists", note, header, rows)


def _label(model: str) -> str:
    is_simple = entry(model.partition(":")[0]).is_simple
    return f"{model} (simple)" if is_simple else model


def _details(metric: Metric, finished: list[Result]) -> Section:
    against = finished[0]["against"]
    header = ["model", "RMSE", f"against {against}", "MAE", "nDCG@10", f"against {against}", "seconds"]
    rows = [
        [
            each["model"],
            each["rmse"],
            _interval(each["rmse_difference"], each["model"] == against),
            each["mae"],
            each["ndcg_at_10"],
            _interval(each["ndcg_difference"], each["model"] == against),
            f"{each['seconds']:.1f}",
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
    return Section(f"Against {against}", "Seconds are for fitting, per fold.", header, rows, pictures)


def tuning_sections(metric: Metric, best: Trial, trials: list[Trial], data: str) -> list[Section]:
    names = list(best.settings)
    rows = [
        [
            f"{number}{' (best)' if trial is best else ''}",
            *(_in_words(trial.settings[name]) for name in names),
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


def _interval(gap: Interval | None, with_itself: bool) -> str | None:
    return None if with_itself or not gap else f"{gap['difference']:+.4f} [{gap['low']:+.4f}, {gap['high']:+.4f}]"


def _in_words(setting: float | str) -> str:
    return setting if isinstance(setting, str) else f"{setting:g}"
