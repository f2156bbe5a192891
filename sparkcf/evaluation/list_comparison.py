"""`evaluate --lists`: given lists beside each other and the simple baselines. Each table is judged on its own users."""

from dataclasses import dataclass, replace
from functools import reduce
from itertools import combinations
from typing import Any

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from sparkcf.core.metrics import NDCG
from sparkcf.core.progress import quietly
from sparkcf.core.rank_by import RankBy
from sparkcf.errors import InputError
from sparkcf.evaluation.evaluate import Evaluation, evaluate
from sparkcf.evaluation.given_lists import list_rows
from sparkcf.evaluation.held_out_table import shaped_test
from sparkcf.evaluation.intervals import Interval, interval, unpaired_interval
from sparkcf.io.table import Table
from sparkcf.ranking.request import Request
from sparkcf.scoring.job import Job


@dataclass(frozen=True)
class _Judged:
    rows: DataFrame
    users: DataFrame  # those who have a list
    user_count: int
    evaluation: Evaluation


def compare_lists(job: Job, tables: list[Table], test: Table, request: Request) -> dict[str, Any]:
    """Returns what metrics.json holds. The first table's figures stand at the top, under a model's keys."""
    names = [table.name for table in tables]
    if len(set(names)) < len(names):
        names = [f"lists {number + 1}" for number in range(len(names))]
    test = shaped_test(job, test)
    given = {names[0]: _judged(job, tables[0], test, request)}
    with quietly():
        given |= {name: _judged(job, table, test, request) for name, table in zip(names[1:], tables[1:])}
        everyone = reduce(lambda left, right: left.union(right), (each.users for each in given.values())).distinct()
        simple = _baselines(job, test, request, everyone)
        user_count = everyone.count()
        differences, notes = _between_tables(job, test, request, given)
        for name, each in given.items():
            on_its_users = simple if each.user_count == user_count else _baselines(job, test, request, each.users)
            differences[name] |= {other: _paired(each.evaluation, theirs) for other, theirs in on_its_users.items()}
    lists = {name: _figures(job, each.evaluation, differences[name]) for name, each in given.items()}
    baselines = {name: _figures(job, each, {}) for name, each in simple.items()}

    def beats_the_others(name: str) -> bool:
        gaps = [differences[name][other] for other in names if other != name]
        return all(gap and gap["low"] > 0 for gap in gaps)

    best = next(filter(beats_the_others, names), None)
    leader = best or max(names, key=lambda name: lists[name][NDCG.figure])
    baseline = max(baselines, key=lambda name: baselines[name][NDCG.figure])
    findings = [_in_words(leader, other, differences[leader][other]) for other in (*names, baseline) if other != leader]
    verdict = " ".join(findings + notes)
    return lists[names[0]] | {"lists": lists, "baselines": baselines, "best": best, "verdict": verdict}


def _judged(job: Job, table: Table, test: Table, request: Request) -> _Judged:
    rows = list_rows(job, table)
    users = rows.select(F.col("user").cast("string")).distinct()
    evaluation = evaluate(job, test, request, rows, users)
    if not evaluation.figures.lists.ranked_users:
        raise InputError(
            f"no user of {table.name} (--lists) has anything to find in {test.name}, so nobody can be judged. Check "
            "that the two have the same users, and that the test comes after the history. If items that a user has "
            "had before should count: --set repeats=true"
        )
    return _Judged(rows, users, users.count(), evaluation)


def _baselines(job: Job, test: Table, request: Request, users: DataFrame) -> dict[str, Evaluation]:
    orders = [RankBy.POPULARITY]
    if job.pipeline.trending:
        orders.append(RankBy.TRENDING)
        if request.include_seen:
            orders.append(RankBy.BUY_AGAIN)
    return {order.value: evaluate(job, test, replace(request, rank_by=order), among=users) for order in orders}


def _between_tables(
    job: Job, test: Table, request: Request, given: dict[str, _Judged]
) -> tuple[dict[str, dict[str, Interval | None]], list[str]]:
    """Returns each table's lead over each other one, and a sentence on each pair whose users differ."""
    differences: dict[str, dict[str, Interval | None]] = {name: {} for name in given}
    notes = []
    for (name, mine), (other, theirs) in combinations(given.items(), 2):
        shared = mine.users.intersect(theirs.users)
        count = shared.count()
        sizes = f"{name} has lists for {mine.user_count:,} users and {other} for {theirs.user_count:,}"
        if count == mine.user_count == theirs.user_count:
            gap = _paired(mine.evaluation, theirs.evaluation)
        elif 2 * count > min(mine.user_count, theirs.user_count):
            # Otherwise a table would win by leaving out the users who are hard to please.
            gap = _paired(*(evaluate(job, test, request, each.rows, shared) for each in (mine, theirs)))
            notes.append(f"{sizes}, so they are compared on the {count:,} that both have.")
        else:
            gap = unpaired_interval(mine.evaluation.by_group[NDCG.key], theirs.evaluation.by_group[NDCG.key])
            notes.append(f"{sizes}. They are taken for the arms of an experiment, whose users were drawn at random.")
        differences[name][other] = gap
        differences[other][name] = _reversed(gap) if gap else None
    return differences, notes


def _reversed(gap: Interval) -> Interval:
    return Interval(difference=-gap["difference"], low=-gap["high"], high=-gap["low"])


def _paired(mine: Evaluation, theirs: Evaluation) -> Interval | None:
    return interval(NDCG, mine.by_group[NDCG.key], theirs.by_group[NDCG.key])


def _figures(job: Job, evaluation: Evaluation, differences: dict[str, Interval | None]) -> dict[str, Any]:
    """Returns one set of lists' entry in metrics.json, which has nothing that measures predictions."""
    figures = evaluation.figures
    if figures.rmse is not None:
        figures = replace(figures, rmse=None, mae=None, areas={}, by_basis={}, by_history={}, calibration=[])
    shown = evaluation.shown.figures(job.scorer.item_counts, job.manifest["data"]["raters"])
    return figures.record() | shown | {"ndcg_differences": differences}


def _in_words(name: str, other: str, gap: Interval | None) -> str:
    if not gap:
        return f"Too few users have anything to find, so this test cannot tell {name} from {other}."
    span = f"{gap['difference']:+.4f} of nDCG@10 (95% interval {gap['low']:+.4f} to {gap['high']:+.4f})"
    if gap["low"] <= 0 <= gap["high"]:
        return f"This test cannot tell {name} from {other}: {span}."
    return f"{name} is {'better' if gap['low'] > 0 else 'worse'} than {other}: {span}."
