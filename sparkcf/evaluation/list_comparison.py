"""`evaluate --lists`: given lists beside each other and the simple baselines, with paired intervals."""

from dataclasses import replace
from typing import Any

from sparkcf.core.metrics import NDCG
from sparkcf.core.progress import quietly
from sparkcf.core.rank_by import RankBy
from sparkcf.evaluation.compare import Interval, interval
from sparkcf.evaluation.evaluate import Evaluation, evaluate
from sparkcf.evaluation.given_lists import list_rows
from sparkcf.io.table import Table
from sparkcf.ranking.request import Request
from sparkcf.scoring.job import Job

_OF_PREDICTIONS: dict[str, object] = {"rmse": None, "mae": None, "by_basis": {}, "calibration": []}


def compare_lists(job: Job, tables: list[Table], test: Table, request: Request) -> dict[str, Any]:
    """What metrics.json holds. The first table's figures stand at the top, under the keys that a model's have."""
    names = [table.name for table in tables]
    names = names if len(set(names)) == len(names) else [f"lists {number + 1}" for number in range(len(names))]
    orders = [
        RankBy.POPULARITY,
        *[RankBy.TRENDING, *[RankBy.BUY_AGAIN] * request.include_seen] * bool(job.pipeline.trending),
    ]
    rows = [list_rows(job, table) for table in tables]
    given = {names[0]: evaluate(job, test, request, rows[0])}
    with quietly():
        given |= {name: evaluate(job, test, request, each) for name, each in zip(names[1:], rows[1:])}
        simple = {order.value: evaluate(job, test, replace(request, rank_by=order)) for order in orders}
    best, baseline = (
        max(group, key=lambda name: (given | simple)[name].figures[NDCG.figure] or 0) for group in (given, simple)
    )

    def entry(name: str, mine: Evaluation) -> dict[str, Any]:
        others = (given | simple).items() if name in given else ()
        differences = {
            other: interval(NDCG, mine.by_group[NDCG.key], each.by_group[NDCG.key])
            for other, each in others
            if other != name
        }
        figures = {key: value for key, value in mine.figures.items() if key not in ("auc", "aupr")} | _OF_PREDICTIONS
        figures |= {} if mine.figures["rmse"] is None else {"by_history": {}}
        return (
            figures
            | mine.shown.figures(job.scorer.item_counts, job.manifest["data"]["raters"])
            | {"ndcg_differences": differences}
        )

    lists, baselines = ({name: entry(name, each) for name, each in group.items()} for group in (given, simple))
    differences = lists[best]["ndcg_differences"]
    verdict = " ".join(_in_words(best, other, differences[other]) for other in (*given, baseline) if other != best)
    is_clear = all((gap := differences[other]) and gap["low"] > 0 for other in given if other != best)
    return lists[names[0]] | {
        "lists": lists,
        "baselines": baselines,
        "best": best if is_clear else None,
        "verdict": verdict,
    }


def _in_words(name: str, other: str, gap: Interval | None) -> str:
    if not gap:
        return f"No user has anything to find, so it cannot tell {name} from {other}."
    span = f"{gap['difference']:+.4f} of nDCG@10 (95% interval {gap['low']:+.4f} to {gap['high']:+.4f})"
    if gap["low"] <= 0 <= gap["high"]:
        return f"This test cannot tell {name} from {other}: {span}."
    return f"{name} is {'better' if gap['low'] > 0 else 'worse'} than {other}: {span}."
