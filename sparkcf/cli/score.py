"""`sparkcf recommend`, `predict` and `similar`."""

import json
from typing import Any

from pyspark.sql import DataFrame

from sparkcf.cli.call import Call
from sparkcf.core.setting_groups import ListSettings, all_declared
from sparkcf.core.settings import as_plain, build, declared
from sparkcf.engine.failures import step
from sparkcf.errors import InputError
from sparkcf.model import open_version
from sparkcf.models.registry import MODELS
from sparkcf.scoring import predict as predictions
from sparkcf.scoring import recommend as lists
from sparkcf.scoring import similar as neighbours
from sparkcf.scoring.job import Job, column_names
from sparkcf.scoring.late_rows import LateRows
from sparkcf.scoring.recommend import require_top_k
from sparkcf.scoring.rules import read_rules
from sparkcf.scoring.summary import SummaryAccumulator, describe
from sparkcf.store.output import Output
from sparkcf.store.ownership import SUMMARY
from sparkcf.store.version import ModelVersion, require_arrived

_LATE_ROWS = ("ratings", "events", "users", "items")


def recommend(call: Call) -> None:
    """Write every user's top items."""
    require_top_k(call.get("top_k"))
    settings = ranking_settings(call)
    output, job = _open(call, *_LATE_ROWS)
    with step(call.spark, "prepare lists"):
        request = job.request(call.get("top_k"), call.get("rank_by"), settings, call.get("include_seen"))
        rules = read_rules(job, *(call.table(role, job.names) for role in ("for_users", "allow", "deny")))
        summary = SummaryAccumulator(job.runner)
        rows = lists.recommend(job, request, rules, summary)
    _write(output, job, rows, summary)


def predict(call: Call) -> None:
    """Write a prediction for each pair in a table."""
    call.require("pairs")
    ranking_settings(call)
    output, job = _open(call, *_LATE_ROWS)
    with step(call.spark, "prepare predictions"):
        summary = SummaryAccumulator(job.runner)
        rows = predictions.predict(job, call.table("pairs", job.names), call.get("probabilities"), summary)
    _write(output, job, rows, summary)


def score(call: Call) -> None:
    """`predict` when given --pairs, and otherwise `recommend`."""
    misplaced = ("for_users", "allow", "deny") if call.get("pairs") else ("probabilities",)
    if name := next(filter(call.get, misplaced), None):
        raise InputError(f"--{name.replace('_', '-')} {'does not go with' if call.get('pairs') else 'needs'} --pairs.")
    (predict if call.get("pairs") else recommend)(call)


def similar(call: Call) -> None:
    """Write the nearest items to each item."""
    require_top_k(call.get("top_k"))
    ranking_settings(call)
    output, job = _open(call, "items")
    top_k = call.get("top_k")
    _write(output, job, neighbours.similar(job, top_k), neighbours.similar_rows(job.recommender, top_k))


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


def _open(call: Call, *late_rows: str) -> tuple[Output, Job]:
    call.require("model", "output")
    output, (version, tables) = call.output(), open_model(call, *late_rows)
    with step(call.spark, "read the new rows"):
        return output, Job(version, LateRows(**tables), call.names)


def _write(output: Output, job: Job, rows: DataFrame, count: SummaryAccumulator | int) -> None:
    """`count` is the number of rows, or what counts them as they are computed."""
    model, version, summary = job.manifest["model"], job.manifest["version"], None
    with output.staged() as place, step(rows.sparkSession, "score and write"):
        rows.write.parquet(place.uri)
        if isinstance(count, SummaryAccumulator):
            summary = count.summary(job.manifest["data"]["example_user"], job.scorer.item_ids)
            count = summary["rows"]
        require_arrived(place, count, output.target)
        (place / SUMMARY).write(json.dumps({"model": model, "version": version, **(summary or {})}, indent=1).encode())
    if summary:
        print(describe(summary, model, version))
    print(f"Wrote {output.target}")
