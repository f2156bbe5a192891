"""`sparkcf recommend`, `predict`, `similar`, `audience` and `export`."""

from dataclasses import replace
from functools import partial
from typing import Any

from pyspark.sql import DataFrame

from sparkcf.cli.call import Call
from sparkcf.cli.scores_output import Counted, write_scores
from sparkcf.core.setting_groups import ListSettings, all_declared
from sparkcf.core.settings import as_plain, build, declared
from sparkcf.engine.failures import step
from sparkcf.errors import InputError
from sparkcf.model import open_version
from sparkcf.models.registry import MODELS
from sparkcf.scoring import audience as audiences
from sparkcf.scoring import export as vectors
from sparkcf.scoring import predict as predictions
from sparkcf.scoring import recommend as lists
from sparkcf.scoring import similar as neighbours
from sparkcf.scoring.caps import parse_caps
from sparkcf.scoring.job import Job, column_names
from sparkcf.scoring.late_rows import LateRows
from sparkcf.scoring.recommend import require_top_k
from sparkcf.scoring.rules import read_rules
from sparkcf.scoring.summary import SummaryAccumulator, describe
from sparkcf.store.output import Output
from sparkcf.store.table_output import TableOutput
from sparkcf.store.version import ModelVersion

_LATE_ROWS = ("ratings", "events", "users", "items")


def recommend(call: Call) -> None:
    """Write every user's top items."""
    require_top_k(call.get("top_k"))
    settings, caps = ranking_settings(call), parse_caps(call.configured.get("cap", []))
    caps |= parse_caps(call.given.get("cap", []))
    output, job = _open(call, *_LATE_ROWS)
    with step(call.spark, "prepare lists"):
        request = job.request(call.get("top_k"), call.get("rank_by"), settings, call.get("include_seen"))
        allow, deny = (call.all_tables(role, job.names) for role in ("allow", "deny"))
        rules = read_rules(job, call.table("for_users", job.names), allow, deny, caps)
        summary = SummaryAccumulator(job.runner)
        rows = lists.recommend(job, request, rules, call.get("explain"), summary)
    _write_summarised(output, job, rows, summary, "recommend", call.get("force"))


def predict(call: Call) -> None:
    """Write a prediction for each pair in a table."""
    call.require("pairs")
    ranking_settings(call)
    output, job = _open(call, *_LATE_ROWS)
    with step(call.spark, "prepare predictions"):
        summary = SummaryAccumulator(job.runner)
        rows = predictions.predict(job, call.table("pairs", job.names), call.get("probabilities"), summary)
    _write_summarised(output, job, rows, summary, "predict", call.get("force"))


def score(call: Call) -> None:
    """`predict` when given --pairs, and otherwise `recommend`."""
    misplaced = ("for_users", "allow", "deny", "cap", "explain") if call.get("pairs") else ("probabilities",)
    if name := next(filter(call.get, misplaced), None):
        raise InputError(f"--{name.replace('_', '-')} {'does not go with' if call.get('pairs') else 'needs'} --pairs.")
    (predict if call.get("pairs") else recommend)(call)


def similar(call: Call) -> None:
    """Write the nearest items to each item."""
    require_top_k(call.get("top_k"))
    ranking_settings(call)
    output, job = _open(call, "items")
    count = partial(neighbours.similar_rows, job.recommender, top_k := call.get("top_k"))
    write_scores(output, job, {"": Counted(neighbours.similar(job, top_k), count)}, "similar", call.get("force"))
    print(f"Wrote {output.target}")


def audience(call: Call) -> None:
    """Write the best users for each of some items."""
    call.require("for_items")
    require_top_k(call.get("top_k"))
    settings = ranking_settings(call)
    output, job = _open(call, *_LATE_ROWS)
    with step(call.spark, "prepare audiences"):
        request = replace(job.request(call.get("top_k"), None, settings), include_seen=call.get("include_seen"))
        items = audiences.wanted_items(job, call.table("for_items", job.names))
        rows = audiences.audience(
            job, items, request, call.table("for_users", job.names), tally := job.runner.accumulator()
        )
    write_scores(output, job, {"": Counted(rows, lambda: sum(tally.values()))}, "audience", call.get("force"))
    print(f"Wrote {sum(tally.values()):,} rows for {len(items):,} items to {output.target}")


def export(call: Call) -> None:
    """Write a vector for each user and item, for a vector index or another model."""
    settings = ranking_settings(call)
    output, job = _open(call, *_LATE_ROWS, as_table=False)
    with step(call.spark, "prepare vectors"):
        users, items = vectors.export(job, job.request(1, None, settings), tally := job.runner.accumulator())
    tables = {
        "users": Counted(users, lambda: sum(tally.values())),
        "items": Counted(items, lambda: len(job.scorer.catalogue)),
    }
    write_scores(output, job, tables, "export", force=False)
    print(f"Wrote vectors for {sum(tally.values()):,} users and {len(job.scorer.catalogue):,} items to {output.target}")


def ranking_settings(call: Call) -> dict[str, Any]:
    """A config file that also serves training may hold any model's settings, which scoring passes over."""
    for_training = {name for each in MODELS.values() for name in all_declared(each.settings)} - set(
        declared(ListSettings)
    )
    values = {
        **{name: value for name, value in call.file_settings.items() if name not in for_training},
        **call.assigned,
    }
    return {name: value for name, value in as_plain(build(ListSettings, values)).items() if name in values}


def open_model(call: Call, *roles: str) -> tuple[ModelVersion, dict[str, Any]]:
    version = open_version(call.spark, call.get("model"), call.get("version"))
    call.version, names = version.manifest["version"], column_names(version.manifest, call.names)
    return version, {role: call.table(role, names) for role in roles}


def _open(call: Call, *late_rows: str, as_table: bool = True) -> tuple[Output | TableOutput, Job]:
    call.require("model", "output")
    output, (version, tables) = call.scores_output() if as_table else call.output(), open_model(call, *late_rows)
    with step(call.spark, "read the new rows"):
        return output, Job(version, LateRows(**tables), call.names)


def _write_summarised(
    output: Output | TableOutput, job: Job, rows: DataFrame, counts: SummaryAccumulator, command: str, force: bool
) -> None:
    summarise = partial(counts.summary, job.manifest["data"]["example_user"], job.scorer.item_ids)
    write_scores(output, job, {"": Counted(rows, lambda: summarise()["rows"])}, command, force, summarise)
    print(describe(summarise(), job.manifest["model"], job.manifest["version"]), f"Wrote {output.target}", sep="\n")
